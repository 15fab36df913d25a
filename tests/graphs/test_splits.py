import pytest

from graphs.core.records import from_records
from graphs.datasets.splits import id_fraction, with_splits, with_validation
from graphs.errors import InputError


def graphs_of(splits):
    return from_records({"id": number, "split": split} for number, split in enumerate(splits))


def test_the_hash_is_sha256():
    assert id_fraction("abc") == 0xBA7816BF8F01 / 2**48


def test_hashed_splits_have_their_shares_and_survive_reordering(capsys):
    graphs = graphs_of([None] * 2000)

    splits = with_splits(graphs).split

    assert [splits.count(name) / 2000 for name in ("train", "val", "test")] == pytest.approx([0.7, 0.1, 0.2], abs=0.03)
    assert with_splits(graphs.select(range(99, -1, -1))).split == splits[99::-1]
    assert "has no splits" in capsys.readouterr().err


def test_given_splits_stay_and_half_given_ones_are_refused():
    assert with_splits(graphs_of(["test", "test"])).split == ["test", "test"]
    with pytest.raises(InputError, match="id '1': no split, though other graphs have one"):
        with_splits(graphs_of(["train", None]))


def test_validation_comes_from_training_alone():
    splits = with_validation(graphs_of(["train"] * 1000 + ["test"] * 100)).split

    assert splits[:1000].count("val") == pytest.approx(100, abs=30)
    assert splits[1000:] == ["test"] * 100
    assert with_validation(graphs_of(["train"] * 99 + ["val"])).split.count("val") == 1


def test_validation_never_takes_all_of_training():
    low = next(str(number) for number in range(99) if id_fraction(str(number)) < 0.1)

    assert with_validation(from_records([{"id": low, "split": "train"}])).split == ["train"]
