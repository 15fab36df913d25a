import torch

from graphs.core.records import from_records
from graphs.core.vocabulary import UNLABELLED, Vocabulary, positions, renumber


def test_case_outer_spaces_and_accent_encoding_do_not_count():
    assert positions([" CUP", "cafe\u0301", "cafe"], ["caf\u00e9", "cup"]).tolist() == [1, 0, UNLABELLED]


def test_pasted_spaces_and_full_width_letters_do_not_count():
    assert positions(["tea\u00a0cup", "tea  cup", "ｔｅａ cup", "teacup"], ["tea cup"]).tolist() == [
        0,
        0,
        0,
        UNLABELLED,
    ]


def test_extending_keeps_the_numbers():
    extended = Vocabulary(("dog", "cup"), ("on",)).extended(Vocabulary(("Cup", "ant"), ("by",)))

    assert extended == Vocabulary(("dog", "cup", "ant"), ("on", "by"))


def test_unlabelled_stays_when_renumbered():
    assert renumber(torch.tensor([1, UNLABELLED, 0]), torch.tensor([7, 5])).tolist() == [5, UNLABELLED, 7]


def test_the_commonest_spelling_names_a_class():
    objects = [{"label": label, "box": [0, 0, 2, 2]} for label in ("tv", "TV", "TV", "Cup", "cup")]

    assert from_records([{"id": 1, "objects": objects}])[0].labels() == ["TV", "TV", "TV", "cup", "cup"]
