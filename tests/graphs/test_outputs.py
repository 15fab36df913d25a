"""The rule on which files a command may replace."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from PIL import Image

from graphs.errors import InputError
from graphs.support.files import RECORD, atomic_folder, require_empty_folder, write_text
from graphs.support.outputs import claimed


def write(path, text, command="draw", force=False, **options):
    with claimed([path], command=command, force=force, **options):
        write_text(path, text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_command_replaces_its_own_file_after_the_project_has_moved(tmp_path):
    write(tmp_path / "old/out/a", "first", source=[tmp_path / "old/data"])
    (tmp_path / "old").rename(tmp_path / "new")

    write(tmp_path / "new/out/../out/a", "second", source=[tmp_path / "new/data"])

    assert contents(tmp_path / "new/out").keys() == {"a", RECORD}
    assert (tmp_path / "new/out/a").read_bytes() == b"second"


@pytest.mark.parametrize("why", ["other command", "other source", "edited", "renamed", "no record", "damaged record"])
def test_any_other_file_needs_force_and_is_the_command_s_own_after_that(why, tmp_path):
    path = tmp_path / "a"
    writer = {"other command": {"command": "convert"}, "other source": {"source": [tmp_path / "data"]}}.get(why, {})
    write(tmp_path / "b" if why == "renamed" else path, "first", **writer)
    if why == "edited":
        status = path.stat()
        path.write_bytes(b"First")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif why == "renamed":
        (tmp_path / "b").rename(path)
    elif why == "no record":
        (tmp_path / RECORD).unlink()
    elif why == "damaged record":
        (tmp_path / RECORD).write_bytes(b"\xff\0{")
    before = contents(tmp_path)

    with pytest.raises(InputError, match="--force"), claimed([path], command="draw", force=False):
        pytest.fail("the work began")
    assert contents(tmp_path) == before

    write(path, "second", force=True)
    write(path, "third")
    assert path.read_bytes() == b"third"


def test_force_replaces_no_input_under_any_name(tmp_path):
    write(tmp_path / "a", "first")
    (tmp_path / "link").symlink_to(tmp_path / "a")

    with pytest.raises(InputError, match="is an input"):
        write(tmp_path / "a", "second", force=True, inputs=[tmp_path / "link"])


def test_a_file_counts_as_written_before_it_has_its_name(tmp_path):
    write(tmp_path / "a", "first")
    rename = Path.replace

    def killed_after(source, target):
        rename(source, target)
        raise KeyboardInterrupt

    for kill in (KeyboardInterrupt, killed_after):
        with patch.object(Path, "replace", autospec=True, side_effect=kill), pytest.raises(KeyboardInterrupt):
            write(tmp_path / "a", "second")

    write(tmp_path / "a", "third")
    assert (tmp_path / "a").read_bytes() == b"third"


def test_a_file_that_appears_during_the_work_stays_and_so_does_the_result(tmp_path):
    with claimed([tmp_path / "a.txt"], command="draw", force=False):
        (tmp_path / "a.txt").write_bytes(b"theirs")
        with pytest.raises(InputError, match="while this command ran"):
            write_text(tmp_path / "a.txt", "ours")

    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.txt"))] == [b"theirs", b"ours"]


def test_a_library_call_writes_where_it_is_told_and_claims_nothing(tmp_path):
    write(tmp_path / "a", "first")
    write_text(tmp_path / "a", "by a program")

    with pytest.raises(InputError, match="--force"):
        write(tmp_path / "a", "second")


def fill(folder, names=("a/weights", "run.json", "start"), **options):
    with atomic_folder(folder, last="run.json", **options) as scratch:
        for name in names:
            write_text(scratch / name, "new")


def test_force_fills_a_folder_and_deletes_nothing(tmp_path):
    for name in ("a/weights", "a/notes", "notes"):
        write_text(tmp_path / name, "old")
    before = contents(tmp_path)

    with pytest.raises(InputError, match="not an empty folder"):
        fill(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        fill(tmp_path, force=True, inputs=[tmp_path / "a/weights"])
    with pytest.raises(InputError, match="is a file"):
        fill(tmp_path, ["a/weights", "notes/1"], force=True)
    assert contents(tmp_path) == before

    fill(tmp_path, force=True)
    assert contents(tmp_path) == before | dict.fromkeys(["a/weights", "run.json", "start"], b"new")


def interrupt_filling(folder, *, after):
    rename = Path.replace

    def moved(source, target):
        rename(source, target)
        if target == folder / after:
            raise KeyboardInterrupt

    with patch.object(Path, "replace", moved), pytest.raises(KeyboardInterrupt):
        fill(folder)


@pytest.mark.parametrize("after", ["a/weights", "start"])
def test_a_half_filled_folder_is_free(after, tmp_path):
    interrupt_filling(tmp_path, after=after)
    assert (tmp_path / after).exists() and not (tmp_path / "run.json").exists()

    fill(tmp_path, ["run.json"])

    assert list(tmp_path.iterdir()) == [tmp_path / "run.json"]


@pytest.mark.parametrize(("after", "edited"), [("start", "a/weights"), ("start", "a/notes"), ("run.json", None)])
def test_a_folder_that_was_edited_since_or_filled_whole_is_not_free(after, edited, tmp_path):
    interrupt_filling(tmp_path, after=after)
    if edited:
        write_text(tmp_path / edited, "by a person")

    with pytest.raises(InputError, match="not an empty folder"):
        require_empty_folder(tmp_path)


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colour in (("first", "red"), ("other", "blue")):
        objects = [{"label": label, "box": [0, 0, 9, 9]} for label in (colour, "cup")]
        graph = {"image": "images/a.png", "objects": objects}
        graph["relations"] = [{"subject": 0, "predicate": "on", "object": 1}]
        lines = [json.dumps(graph | {"id": split, "split": split}) + "\n" for split in ("train", "test")]
        write_text(Path(name, "graphs.jsonl"), "".join(lines))
        Path(name, "images").mkdir()
        Image.new("RGB", (20, 20), colour).save(f"{name}/images/a.png")


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("convert {} out", "--top-classes=1"),
        ("convert {} out/psg.json --to psg", "--top-classes=1"),
        ("perturb {} out/graphs.jsonl --method rand", "--seed=1"),
        ("corrupt {}/images/a.png out/a.png --corruption contrast", "--severity=1"),
    ],
)
def test_a_command_runs_again_but_keeps_the_result_of_another_dataset(line, option, datasets, cli):
    assert cli(*line.format("first").split()).status == 0
    assert cli(*line.format("first").split(), option).status == 0
    before = contents(Path("out"))

    assert "--force" in cli(*line.format("other").split()).err
    assert contents(Path("out")) == before
    assert cli(*line.format("other").split(), "--force").status == 0
    assert contents(Path("out")) != before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("convert first out", "graphs.jsonl"),
        ("convert first out --to coco", "notes.txt"),
        ("inspect first --out out/a.png", "a.png"),
        ("corrupt first out --corruption fog", "notes.txt"),
        ("corrupt first out/fog.jsonl --corruption fog", "fog.jsonl"),
        ("plausibility first --out out --model ./absent", "scores.csv"),
        ("sweep first --out out --vectors ./absent.txt", "sweep.csv"),
        ("robustness first absent --out out", "report.html"),
        ("fidelity absent first --out out", "tsne.png"),
        ("experiment study.toml --data absent --out out", "study.md"),
    ],
)
def test_no_command_touches_a_person_s_file(line, name, datasets, cli):
    write_text(Path("out", name), "mine")
    shutil.copyfile(Path(__file__).parents[2] / "experiments/photos/models.toml", "study.toml")

    outcome = cli(*line.split())

    assert (outcome.status, "--force" in outcome.err, contents(Path("out"))) == (2, True, {name: b"mine"})
    if "absent" not in line:
        assert cli(*line.split(), "--force").status == 0
        assert (Path("out", name).read_bytes() == b"mine") == (name == "notes.txt")


@pytest.mark.parametrize(
    "line",
    [
        "convert first first",
        "convert first first/images/a.png",
        "perturb first first/images/a.png --method rand",
        "inspect first --out first/images/a.png",
        "corrupt first first --corruption fog",
    ],
)
def test_force_spares_a_dataset_and_its_photos(line, datasets, cli):
    before = contents(Path("first"))

    assert "is an input" in cli(*line.split(), "--force").err
    assert contents(Path("first")) == before
