import pytest

from graphs.text.wordings import implies, say_the_same


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("wearing", "Wears"),
        ("wearing", "is wearing a"),
        ("wearing", "dressed in"),
        ("holding", "grasps"),
        ("lying on", "lies upon"),
        ("sitting on", "perched on"),
        ("sitting on", "seated on"),
        ("parked on", "park_on"),
        ("standing next to", "stands beside"),
        ("on top of", "on the top of"),
        ("to the left of", "left of"),
    ],
)
def test_forms_and_synonyms_say_the_same(first, second):
    assert say_the_same(first, second)
    assert implies(first, second) and implies(second, first)


@pytest.mark.parametrize(
    ("narrow", "broad"),
    [("sitting on", "on"), ("sitting on top of", "sitting on"), ("standing beside", "near"), ("wearing", "has")],
)
def test_a_narrow_predicate_implies_a_broad_one_and_not_the_reverse(narrow, broad):
    assert implies(narrow, broad)
    assert not implies(broad, narrow)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("wearing", "not wearing"),
        ("wearing", "isn't wearing"),
        ("wearing", "holding"),
        ("sitting on", "not on"),
        ("not sitting on", "on"),
        ("with", "without"),
        ("of", "off"),
        ("of", "left of"),
        ("in", "in front of"),
        ("close to", "far from"),
        ("walking down", "walking up"),
        ("facing", "facing away from"),
        ("covering", "uncovering"),
        ("covering", "covered"),
        ("covering", "covered by"),
        ("pulling", "pulled by"),
        ("pulling by", "pulled by"),
        ("riding", "ridden by"),
        ("talking on", "on"),
        ("the", "a"),
    ],
)
def test_negations_opposites_and_converses_imply_nothing(first, second):
    assert not implies(first, second)
    assert not implies(second, first)
