import json
from pathlib import Path

import pytest

from graphs.datasets.loading import dataset_files, is_dataset, load_dataset, read_dataset
from graphs.errors import InputError


@pytest.fixture
def find(tmp_path):
    """Where `--images` finds the images that a graph file states, among some files."""

    def search(stated, files, *, below=""):
        lines = [json.dumps({"id": number, "image": image}) for number, image in enumerate(stated)]
        (tmp_path / "graphs.jsonl").write_text("\n".join(lines), encoding="utf-8")
        folder = tmp_path / "elsewhere"
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        paths = map(Path, read_dataset(tmp_path, images=folder / below).image_path)
        return [path.relative_to(folder).as_posix() if path.exists() else None for path in paths]

    return search


@pytest.mark.parametrize(
    ("stated", "files", "expected"),
    [
        (["images/1.jpg"], ["1.jpg"], ["1.jpg"]),
        (["1.jpg", "2.jpg"], ["part1/1.jpg", "part2/2.jpg"], ["part1/1.jpg", "part2/2.jpg"]),
        (["x/a/1.jpg", "x/b/1.jpg"], ["b/1.jpg", "a/1.jpg"], ["a/1.jpg", "b/1.jpg"]),
        (["a/1.jpg", "b/1.jpg"], ["a/1.png", "b/1.JPG"], ["a/1.png", "b/1.JPG"]),
        (["a/1.jpg", "b/1.jpg"], ["a/1.jpg"], ["a/1.jpg", None]),
        (["c/1.jpg", "a/1.jpg", "b/1.jpg"], ["a/1.jpg", "b/1.jpg"], [None, "a/1.jpg", "b/1.jpg"]),
        (["a/1.jpg", "b/1.jpg"], ["a/1.jpg", "a/thumbnails/1.jpg"], ["a/1.jpg", None]),
        (["1.jpg", "1.png"], ["1.png", "1.jpg"], ["1.jpg", "1.png"]),
        (["1.jpg", "1.png"], ["1.png"], [None, "1.png"]),
        (["images/1.jpg"], ["1.jpg", "thumbnails/1.jpg", "1.txt"], ["1.jpg"]),
        (["v1.2.jpg", "no suffix"], ["v1.2.png", "v1.png", "no suffix.jpg"], ["v1.2.png", "no suffix.jpg"]),
        (["caf\u00e9.jpg"], ["cafe\u0301.jpg"], ["cafe\u0301.jpg"]),
        (["1.jpg", "1.jpg"], ["1.jpg"], ["1.jpg", "1.jpg"]),
    ],
)
def test_images_are_found_in_another_folder(find, stated, files, expected):
    assert find(stated, files) == expected


def test_the_folder_of_one_split_does_not_serve_another(find, capsys):
    assert find(["train/1.jpg", "test/1.jpg"], ["test/1.jpg"], below="test") == [None, "test/1.jpg"]
    assert "lacks 1 of the 2 images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stated", "files", "cause"),
    [
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], "keep the subfolders"),
        (["1.jpg", "1.png"], ["1.gif"], "could be either"),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], "the right one"),
    ],
)
def test_a_doubtful_image_is_not_guessed(find, stated, files, cause):
    with pytest.raises(InputError, match=cause):
        find(stated, files)


def test_linked_folders_are_followed_once(find, tmp_path):
    for name in ("store", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "store" / "1.jpg").touch()
    (tmp_path / "elsewhere" / "linked").symlink_to(tmp_path / "store")
    (tmp_path / "elsewhere" / "again").symlink_to(tmp_path / "elsewhere")

    assert find(["1.jpg"], []) == ["linked/1.jpg"]


def test_an_image_folder_must_exist(find):
    with pytest.raises(InputError, match="no such folder"):
        find(["1.jpg"], [])


def test_an_unknown_folder_lists_the_files_looked_for(cli, tmp_path):
    outcome = cli("stats", tmp_path)

    assert outcome.status == 2
    assert not is_dataset(tmp_path)
    for name in ("graphs.jsonl", "VG-SGG.h5", "scene_graphs.json", "val_sceneGraphs.json", "GQA_200_Test.json"):
        assert name in outcome.err
    for name in ("annotations_train.json", "psg.json", "_annotations.coco.json"):
        assert name in outcome.err


def test_a_graph_file_wins_over_a_published_format(tmp_path):
    (tmp_path / "psg.json").touch()
    assert is_dataset(tmp_path)
    assert dataset_files(tmp_path) == [tmp_path / "psg.json"]

    (tmp_path / "graphs.jsonl").write_text('{"id": 1}', encoding="utf-8")
    assert dataset_files(tmp_path) == [tmp_path / "graphs.jsonl"]
    assert read_dataset(tmp_path).split == [""]
    assert load_dataset(tmp_path).split[0] in ("train", "val", "test")


def test_an_empty_or_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_dataset(tmp_path / "graphs.jsonl")
    (tmp_path / "graphs.jsonl").touch()
    with pytest.raises(InputError, match="holds no graph"):
        read_dataset(tmp_path)


def test_a_file_with_a_published_name_and_another_layout_names_the_format_assumed(tmp_path):
    (tmp_path / "relationships.json").write_text('{"on": 1}', encoding="utf-8")

    with pytest.raises(InputError, match=r"relationships\.json was read as Visual Genome"):
        read_dataset(tmp_path)
