"""`predict` on folders: subfolders, going on after a stop, and several processes."""

import json
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import sgg
from graphs import read_graphs
from graphs.support.files import PLACERS
from sgg.prediction.command import job
from sgg.prediction.command.outputs import Outputs
from sgg.prediction.command.sources import Sources

RUN = Path(sgg.__file__).parents[1] / "run.py"
IDS = ["a", "b", "2023/a", "2023/may/c", "2024/d"]


@pytest.fixture(autouse=True)
def photos(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in zip([*IDS, ".thumbnails/a"], toy.image_path, strict=False):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(source).save(f"photos/{name}.jpg")


@pytest.fixture
def predict(cli, full_run, monkeypatch):
    """Gives the outcome and the ids that were predicted. `stop` interrupts it after so many."""

    def call(*options, stop=None, folder="photos"):
        done, plain = [], Outputs.show

        def show(outputs, row, graph, **options):
            if len(done) == stop:
                raise KeyboardInterrupt
            done.append(graph.image_id)
            plain(outputs, row, graph, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Outputs, "show", show)
            return cli("predict", full_run, folder, "--recursive", "--batch-size", 1, *options), done

    return call


def test_subfolders_give_each_photo_once_and_the_terminal_says_how_many_it_shows(predict, monkeypatch):
    Path("photos/2024/loop").symlink_to(Path("photos").resolve())
    monkeypatch.setattr(job, "_OPENED_TOGETHER", 2)
    monkeypatch.setattr(job, "_SECONDS_BETWEEN_NOTES", 0)

    for _ in range(2):  # its own graph file does not make the folder a dataset
        outcome, _ = predict("--out", "photos/graphs.jsonl")
        assert outcome.status == 0, outcome.err

    assert read_graphs("photos/graphs.jsonl").image_id == IDS
    assert "shows 3 of 5 graphs" in outcome.err and "predicted 4 of 5 images" in outcome.err


def test_json_is_one_object_that_also_names_what_was_left_out(predict):
    Path("photos/broken.jpg").touch()

    outcome, _ = predict("--json")

    result = json.loads(outcome.out)
    assert (outcome.status, [graph["id"] for graph in result["graphs"]]) == (2, IDS)
    assert ["broken.jpg: not an image" in fault for fault in result["left_out"]] == [True]


def test_a_stopped_command_resumes_to_the_files_of_an_unbroken_one(predict):
    predict("--out", "whole.jsonl", "--features", "whole.npz")
    files = "--out", "out.jsonl", "--features", "out.npz", "--resume"
    predict(*files, stop=2)
    (journal,) = Path().glob(".partial-*")
    journal.write_bytes(journal.read_bytes()[:-1])  # torn by the kill
    assert predict(*files, stop=2)[1] == IDS[1:3]
    assert not Path("out.jsonl").exists()

    outcome, done = predict(*files)

    assert (outcome.status, done) == (0, IDS[3:])
    assert Path("out.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()
    np.testing.assert_equal(dict(np.load("out.npz")), dict(np.load("whole.npz")))
    assert not list(Path().glob(".partial-*"))


def test_what_has_changed_is_done_again_and_an_edited_drawing_stays(predict, toy):
    files = "--out", "out.jsonl", "--draw", "photos/drawn"
    predict(*files, stop=4)
    Image.open(toy.image_path[9]).save("photos/a.jpg")
    Path("photos/drawn/2023_a.png").write_bytes(b"edited")
    assert "--force" in predict(*files, "--resume")[0].err
    Path("photos/drawn/2023_a.png").unlink()

    assert predict(*files, "--resume")[1] == ["a", "2023/a", "2024/d"]

    assert read_graphs("out.jsonl").image_id == IDS
    assert len(list(Path("photos/drawn").glob("*.png"))) == len(IDS)


def test_other_options_reuse_nothing_and_a_forgotten_resume_loses_nothing(predict):
    predict("--out", "out.jsonl", stop=3)

    for options in (["--top", 3], ["--sure"], ["--threshold", 0.5], ["--reweight", 1]):
        assert predict("--out", "out.jsonl", "--resume", *options, stop=1)[1] == IDS[:1]
    assert "--resume would take up" in predict("--out", "out.jsonl", stop=1)[0].err

    assert predict("--out", "out.jsonl", "--resume")[1] == IDS[3:]


@pytest.mark.parametrize(
    ("folder", "options"), [("photos/2024", ["--resume"]), ("photos/2023", []), ("photos", ["--top", 3])]
)
def test_another_command_on_the_output_leaves_a_stopped_one_its_graphs(folder, options, predict):
    predict("--out", "out.jsonl", stop=3)
    (journal,) = Path().glob(".partial-*")

    outcome, _ = predict("--out", "out.jsonl", *options, folder=folder)

    assert (outcome.status, journal.name in outcome.err) == (0, True)
    assert predict("--out", "out.jsonl", "--resume")[1] == IDS[3:]
    assert not list(Path().glob(".partial-*"))


def test_a_fresh_start_that_does_all_of_a_stopped_command_s_work_clears_up(predict, toy):
    predict("--out", "out.jsonl", stop=3)
    Image.open(toy.image_path[9]).save("photos/a.jpg")

    assert predict("--out", "out.jsonl")[1] == IDS
    assert not list(Path().glob(".partial-*"))


@pytest.mark.parametrize(("owner", "step"), [(Sources, "read"), (Outputs, "finish")])
def test_of_two_commands_on_one_output_the_later_one_replaces_nothing(owner, step, predict, cli, full_run, monkeypatch):
    other = "predict", full_run, "photos/2024", "--out", "out.jsonl"
    plain = getattr(owner, step)

    def after_the_other_command(*arguments, **options):
        monkeypatch.setattr(owner, step, plain)
        with patch.dict(PLACERS):  # which another process would not share
            assert cli(*other).status == 0
        return plain(*arguments, **options)

    monkeypatch.setattr(owner, step, after_the_other_command)
    outcome, _ = predict("--out", "out.jsonl", "--force")

    assert (outcome.status, "while this command ran" in outcome.err, "wrote" in outcome.err) == (2, True, False)
    assert read_graphs("out.jsonl").image_id == ["d"]
    assert [read_graphs(path).image_id for path in Path().glob("new-*.jsonl")] == ([IDS] if step == "finish" else [])


def test_the_drawings_of_earlier_commands_are_no_photos(predict, cli):
    predict("--out", "first.jsonl", "--draw", "photos/drawn", folder="photos/2024")
    assert cli("inspect", "first.jsonl", "--out", "photos/look.png").status == 0
    assert cli("corrupt", "photos/a.jpg", "photos/drawn/fog.png", "--corruption", "fog").status == 0

    outcome, done = predict()

    assert done == [*IDS, "drawn/fog"]
    assert "drawings of an earlier command, 'd.png'" in outcome.err


def test_its_own_empty_graphs_do_not_make_a_folder_a_dataset(predict):
    options = "--out", "photos/graphs.jsonl", "--sure", "--threshold", 1
    predict(*options)
    assert len(read_graphs("photos/graphs.jsonl").y) == 0
    Image.open("photos/a.jpg").save("photos/2024/e.png")

    assert predict(*options)[1] == [*IDS, "2024/e"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it reads the open files from /proc")
def test_no_file_is_renamed_or_deleted_while_it_is_open_as_windows_demands(predict, monkeypatch):
    touched, still_open = [], []

    def checked(plain):
        def call(*paths, **options):
            is_open = {link.resolve() for link in Path("/proc/self/fd").iterdir()}
            touched.extend(paths)
            still_open.extend(path for path in paths if Path(path).resolve() in is_open)
            return plain(*paths, **options)

        return call

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(Path, name, checked(getattr(Path, name)))
    files = "--out", "out.jsonl", "--features", "out.npz", "--draw", "drawn", "--resume"
    predict(*files, folder="photos/2024")
    predict(*files, stop=1, folder="photos/2023")

    assert predict(*files, folder="photos/2023")[0].status == 0
    assert {Path("out.jsonl"), Path("out.npz")} <= set(touched)
    assert still_open == []


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--resume"], "needs --out"), (["--devices", 2], "needs --out"), (["--draw", "photos"], "taken for photos")],
)
def test_a_job_that_cannot_work_is_refused(options, message, predict):
    outcome, _ = predict(*options)

    assert (outcome.status, message in outcome.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("torchrun", [False, True])
def test_two_processes_finish_what_a_killed_one_began(torchrun, predict, full_run):
    for number in range(200):
        Path(f"photos/copy-{number}.jpg").hardlink_to("photos/a.jpg")
    predict("--out", "whole.jsonl")
    command = [RUN, "predict", full_run, "photos", "--recursive", "--batch-size", "1", "--device", "cpu"]
    command += ["--out", "out.jsonl", "--resume"]
    with subprocess.Popen([sys.executable, *command]) as process:
        while process.poll() is None and not any(file.stat().st_size for file in Path().glob(".partial-*")):
            time.sleep(0.01)
        process.kill()
    assert not Path("out.jsonl").exists()
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous] * torchrun

    subprocess.run([sys.executable, *launcher, *command, *["--devices", "2"] * (not torchrun)], check=True, timeout=600)

    whole, shared = read_graphs("whole.jsonl"), read_graphs("out.jsonl")
    assert shared.image_id == whole.image_id
    np.testing.assert_allclose(shared.edge_score, whole.edge_score, rtol=1e-3)
    assert not list(Path().glob(".partial-*"))
