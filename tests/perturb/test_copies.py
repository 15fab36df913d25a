"""A corrupted copy stands for the photo that it was made from."""

import json
import shutil
from dataclasses import replace

import pytest

from graphs import InputError, load_dataset
from graphs.core.records import from_records
from graphs.datasets.fingerprints import Fingerprints
from graphs.rendered import render_dataset

NOISE = ("--corruption", "gaussian_noise")


@pytest.fixture
def data(tmp_path):
    return render_dataset(tmp_path / "data", images=10).parent


def bare(*paths):
    return from_records({"id": str(row), "image": str(path)} for row, path in enumerate(paths))


@pytest.mark.parametrize("to", ["jsonl", "psg", "coco", "label-studio"])
def test_a_source_is_known_after_a_second_corrupt_and_a_convert_with_its_file_gone(to, data, cli, tmp_path):
    originals = load_dataset(data)
    ids = originals.in_split("test").image_id
    sources = Fingerprints.of(originals.in_split("test"))
    others = Fingerprints.of(originals.in_split("train"))
    cli("corrupt", data, tmp_path / "once", *NOISE)
    cli("corrupt", tmp_path / "once", tmp_path / "twice", "--corruption", "fog")
    cli("convert", tmp_path / "twice", tmp_path / "converted", "--to", to)
    shutil.rmtree(tmp_path / "once")
    data.rename(tmp_path / "away")

    converted = load_dataset(tmp_path / "converted")
    copies = converted[[image_id in ids for image_id in converted.image_id]]

    assert sources.recognises(copies).tolist() == [True] * len(ids)
    assert not others.recognises(copies).any()
    moved = load_dataset(tmp_path / "away")
    assert Fingerprints.of(copies).recognises(bare(*moved.image_path)).tolist() == [i in ids for i in moved.image_id]


def test_either_the_file_or_the_graph_alone_remembers(data, cli, tmp_path):
    originals = load_dataset(data).in_split("test")
    cli("corrupt", data, tmp_path / "noisy", *NOISE)
    copies = load_dataset(tmp_path / "noisy").in_split("test")
    restored = replace(copies, image_path=load_dataset(data).in_split("train").image_path[: len(copies)])

    assert Fingerprints.of(originals).recognises(bare(*copies.image_path)).all()
    assert Fingerprints.of(originals).recognises(restored).all()


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_a_single_image_remembers_its_source(suffix, data, cli, tmp_path):
    first, second = load_dataset(data).image_path[:2]
    cli("corrupt", first, tmp_path / f"once.{suffix}", *NOISE)
    cli("corrupt", tmp_path / f"once.{suffix}", tmp_path / "twice.png", *NOISE)

    assert Fingerprints.of(bare(tmp_path / "twice.png")).recognises(bare(first, second)).tolist() == [True, False]


@pytest.mark.parametrize("value", ["AAAA", "not base 64", 7])
def test_a_damaged_source_is_refused_by_its_place(value):
    graphs = replace(from_records([{"id": "a"}]), extras=[json.dumps({"source_fingerprint": value})])

    with pytest.raises(InputError, match="id 'a': its source_fingerprint is damaged"):
        Fingerprints.of(graphs)
