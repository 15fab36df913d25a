"""Plain claims, the claims that can be derived, the evidence about them, and their measures."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from graphs import from_records
from graphs.text.wordings import meaning_of
from sgg.data.pairs import all_pairs
from sgg.evaluation.claims import Verdicts
from sgg.judge.claims import Claims, reading_of
from sgg.judge.evidence import Evidence, Objects
from sgg.judge.lexicon import Lexicon
from sgg.judge.scene import Scene, _scaled_log
from sgg.training.judging import derived


def graph_of(objects, relations=()):
    boxes = [{"label": label, "box": box} for label, box in objects]
    claims = [{"subject": subject, "predicate": name, "object": target} for subject, name, target in relations]
    return {"width": 100, "height": 100, "objects": boxes, "relations": claims}


def graphs_of(*records):
    return from_records(record | {"id": str(number)} for number, record in enumerate(records))


STREET = [
    ("man", [10, 20, 30, 80]),
    ("hat", [15, 15, 25, 25]),
    ("man", [70, 20, 90, 80]),
    ("bench", [5, 60, 35, 90]),
]


def derived_by(rule, relations, objects=STREET):
    graphs = graphs_of(graph_of(objects, relations))
    stated, _ = Claims.of(graphs)
    claims, holds = derived.derived_claims(derived.Facts(graphs, stated, torch.Generator()), stated, [rule])
    rows = zip(*claims.ends.tolist(), claims.meaning_rows.tolist(), holds.tolist(), strict=True)
    return {(subject, claims.meanings[kind], target): is_true for subject, target, kind, is_true in rows}


def expected(*claims):
    return {(subject, meaning_of(name), target): is_true for subject, name, target, is_true in claims}


@pytest.mark.parametrize(
    ("predicate", "plain", "is_reversed", "is_negated"),
    [
        ("Rides", "riding", False, False),
        ("ridden by", "riding", True, False),
        ("is being carried by", "carrying", True, False),
        ("not worn by", "wearing", True, True),
        ("isn't holding", "holding", False, True),
        ("to the right of", "left of", True, False),
        ("contains", "in", True, False),
        ("covered with", "covering", True, False),
        ("not outside", "in", False, False),
        ("parked by", "parked next to", False, False),
        ("notching", "notching", False, False),
    ],
)
def test_a_predicate_is_read_as_a_plain_one(predicate, plain, is_reversed, is_negated):
    assert reading_of(predicate) == (meaning_of(plain), is_reversed, is_negated)


def test_a_lexicon_understands_what_it_has_examples_of_and_a_posture_in_a_known_place():
    first = Lexicon().extended({"lying on": 3, "below": 2, "eating": 2})
    second = first.extended({"above": 1, "eats": 1, "drinking": 1})
    asked = [meaning_of(name) for name in ("lying on", "above", "lying above", "eating", "eating above", "drinking")]

    assert [first.understands(meaning) for meaning in asked] == [True, False, False, False, False, False]
    assert [second.understands(meaning) for meaning in asked] == [True, True, True, True, False, False]
    assert second.rows(asked[:4]).tolist() == first.rows(asked[:4]).tolist()


def test_a_posture_implies_its_place():
    assert derived_by(derived.implied, [(0, "sitting on", 3), (0, "talking on", 1)]) == expected((0, "on", 3, True))


def test_converses_hold_and_opposites_do_not():
    relations = [(0, "behind", 3), (0, "wearing", 1), (0, "talking to", 2)]

    assert derived_by(derived.converses, relations) == expected((3, "in front of", 0, True))
    assert derived_by(derived.opposites, relations) == expected(
        (0, "in front of", 3, False), (3, "behind", 0, False), (1, "wearing", 0, False)
    )


def test_a_claim_of_contact_moves_to_a_rival_and_one_over_a_distance_stays():
    found = derived_by(derived.moved, [(0, "wearing", 1), (0, "looking at", 2)] * 10)

    assert found[2, meaning_of("wearing"), 1] is False
    assert {meaning for _, meaning, _ in found} == {meaning_of("wearing")}


def test_a_few_claims_do_not_show_what_needs_contact_or_never_happens():
    relations = [(0, "wearing", 1), (0, "sitting on", 3)] * 4

    assert derived_by(derived.moved, relations) == derived_by(derived.other_actions, relations) == {}


def test_nothing_is_derived_against_a_stated_claim():
    found = derived_by(derived.opposites, [(0, "behind", 3), (3, "behind", 0)])

    assert meaning_of("behind") not in {meaning for _, meaning, _ in found}


def test_left_of_follows_from_the_boxes(monkeypatch):
    monkeypatch.setattr(derived, "_PAIRS_PER_OBJECT", 1)
    row = [("cup", [10 * place, 0, 10 * place + 8, 8]) for place in range(10)]

    found = derived_by(derived.from_boxes, [], row)

    left = {(first, second): holds for (first, meaning, second), holds in found.items() if meaning.place == "left of"}
    assert len(left) >= 10
    assert all(holds == (first < second) for (first, second), holds in left.items())


@pytest.fixture
def scene():
    graphs = graphs_of(graph_of(STREET[:2]), graph_of([*STREET, ("person", [10, 20, 30, 81])]))
    pairs = all_pairs(graphs.node_ptr)
    beliefs = 0.3 * torch.rand(pairs.size(1), 3, generator=torch.Generator().manual_seed(0))
    objects = Objects(torch.zeros(7, 2), graphs.unit_boxes, torch.zeros(7, 0), torch.zeros(7, 4))
    return Scene(graphs, objects, pairs, beliefs, ("sitting on", "on", "below"))


def test_evidence_adds_up_the_beliefs_that_imply_a_claim_as_a_plain_loop_does(scene):
    belief = {tuple(pair): row for pair, row in zip(scene.pairs.T.tolist(), scene.beliefs, strict=True)}
    claims = Claims(
        (meaning_of("on"), meaning_of("above")), torch.tensor([[1, 2, 3], [0, 5, 4]]), torch.tensor([0, 0, 1])
    )

    evidence = scene.evidence(claims, Lexicon())

    wanted = torch.stack([belief[1, 0][:2].sum(), belief[2, 5][:2].sum(), belief[4, 3][2]])
    torch.testing.assert_close(evidence.beliefs[:, 0], _scaled_log(wanted))
    rivals = evidence.rivals[evidence.claim_of_rival == 1].tolist()
    assert sorted(rivals) == [3, 4]  # neither the other graph's objects, nor the second box around the man
    in_his_place = torch.stack([belief[rival, 5][:2].sum() for rival in rivals])
    torch.testing.assert_close(evidence.rival_beliefs[evidence.claim_of_rival == 1, 0], _scaled_log(in_his_place))


def test_rivals_and_boxes_follow_their_claim_through_joining_selecting_and_compacting(scene):
    claims = Claims((meaning_of("on"),), torch.tensor([[1, 2, 3], [0, 5, 4]]), torch.zeros(3, dtype=torch.long))
    evidence = scene.evidence(claims, Lexicon())

    moved = Evidence.joined([evidence, evidence]).select(torch.tensor([4])).compact()

    assert torch.equal(moved.objects.boxes[moved.ends[0]], scene.objects.boxes[[2, 5]])
    assert torch.equal(moved.objects.boxes[moved.rivals], scene.objects.boxes[evidence.rivals[:2]])
    assert len(moved.objects.boxes) == 4


def test_measures_worked_by_hand():
    probability = torch.tensor([0.95, 0.91, 0.25, 0.55, torch.nan])

    measures = Verdicts(probability, torch.tensor([True, False, False, True, True])).measures()

    calibration = 100 * (2 * (0.93 - 0.5) + 0.25 + 0.45) / 4
    wanted = {"claims": 5, "refused": 1, "AUC": 100 * 4 / 6, "accuracy": 60, "calibration_error": calibration}
    assert measures == pytest.approx(wanted, abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=30))
def test_auc_is_scikit_learn_s_also_with_ties(rows):
    levels, is_true = zip((2, True), (3, False), *rows, strict=True)

    found = Verdicts(torch.tensor(levels) / 4, torch.tensor(is_true)).auc()

    assert found == pytest.approx(100 * roc_auc_score(is_true, levels))
