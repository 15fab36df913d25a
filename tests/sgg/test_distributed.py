import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import sgg
from graphs import write_graphs
from sgg.runs.folder import RunFolder

WORKER = Path(__file__).with_name("distributed_worker.py")
ROOT = Path(sgg.__file__).parents[1]
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def outcomes(toy, tiny, tmp_path_factory):
    """The worker's folders after running as one process and as two, with a test split that two cannot halve."""
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    last_test = max(row for row, split in enumerate(toy.split) if split == "test")
    write_graphs(toy.select([row for row in range(len(toy)) if row != last_test]), one / "graphs.jsonl")
    python(WORKER, one, one, tiny.model_dump_json())
    python(*TORCHRUN, WORKER, one, two, tiny.model_dump_json())
    return one, two


def test_all_three_parts_stay_equal_across_ranks(outcomes):
    first, second = (torch.load(outcomes[1] / f"rank-{rank}.pt")["weights"] for rank in (0, 1))

    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_two_processes_have_the_loss_and_the_weights_of_one_on_the_joint_batch(outcomes):
    one, two = (RunFolder(folder / "fixed") for folder in outcomes)

    assert two.history()[0]["losses"] == pytest.approx(one.history()[0]["losses"], rel=1e-5)
    torch.testing.assert_close(load_file(two.weights), load_file(one.weights))


def test_evaluation_counts_each_image_exactly_once(outcomes):
    alone = torch.load(outcomes[0] / "rank-0.pt")
    first, second = (torch.load(outcomes[1] / f"rank-{rank}.pt") for rank in (0, 1))

    assert len(alone["images"]) % 2 == 1
    assert sorted(first["images"] + second["images"]) == sorted(alone["images"])
    assert first["scores"] == second["scores"] == alone["scores"]


@pytest.fixture
def train_command(toy_folder, tiny, tmp_path):
    (tmp_path / "small.toml").write_text("image_side = 64\nnode_width = 32", encoding="utf-8")
    sources = ["--backbone", tiny.backbone, "--vectors", tiny.vectors, "--config", tmp_path / "small.toml"]
    return [ROOT / "run.py", "train", toy_folder, "--augment", "graphn", "--epochs", 6, "--device", "cpu", *sources]


@pytest.mark.slow
def test_the_devices_option_trains_and_evaluates(train_command, toy_folder, tmp_path):
    python(*train_command, "--out", tmp_path / "run", "--devices", 2)

    evaluate = [ROOT / "run.py", "evaluate", tmp_path / "run", toy_folder, "--json", "--device", "cpu"]
    assert python(*evaluate, "--devices", 2) == python(*evaluate)


@pytest.mark.slow
def test_two_processes_say_each_thing_once_and_warn_of_nothing(toy, open_run, tiny, tmp_path):
    write_graphs(replace(toy, split=[""] * len(toy)), tmp_path / "graphs.jsonl")
    sources = ["--from", open_run, "--vectors", tiny.vectors, "--device", "cpu", "--devices", 2]
    command = [sys.executable, ROOT / "run.py", "train", tmp_path, "--out", tmp_path / "run", "--epochs", 1, *sources]

    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=True)

    assert (done.stderr.count("has no splits"), "find_unused_parameters" in done.stderr) == (1, False)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends neither signal to another process")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_process_resumes_to_the_weights_of_an_unbroken_one(stop, train_command, tmp_path):
    python(*train_command, "--out", tmp_path / "unbroken")
    command = [*train_command, "--out", tmp_path / "stopped", "--resume"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the child
    with subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch 2/"))
        process.send_signal(signal.Signals[stop])
        assert "Traceback" not in process.stderr.read()
    assert len(RunFolder(tmp_path / "stopped").history()) < 6

    python(*command)

    for name in ("weights.safetensors", "gan.safetensors"):
        torch.testing.assert_close(
            *(load_file(tmp_path / run / name) for run in ("stopped", "unbroken")), atol=0, rtol=0
        )


@pytest.mark.slow
def test_a_bad_image_in_the_second_process_s_share_gives_one_message(train_command, toy, toy_folder, tmp_path):
    data = shutil.copytree(toy_folder, tmp_path / "data")
    image = data / "images" / Path(toy.in_split("train", "val").image_path[1]).name
    image.write_bytes(image.read_bytes()[:3000])
    command = [sys.executable, *train_command[:2], data, *train_command[3:], "--out", tmp_path / "run", "--devices", 2]

    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)

    assert (done.returncode, done.stderr.count("unreadable image"), "Traceback" in done.stderr) == (2, 1, False)
