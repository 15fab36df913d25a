"""Runs from before version 4, which renamed the weights of the model `open`.

`version-3/open-run` is a child of `version-2/open-run`, with LEE. `version-3/open-interrupted` holds the files that
differed when the same training was stopped after the first of its three epochs.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import sgg
from graphs import load_dataset
from sgg.models.open.model import OpenModel
from sgg.networks.interface import RECALLS
from sgg.runs.folder import RunFolder
from sgg.runs.migrations import migrated_weights
from sgg.training.loop import Loop

STORED = Path(__file__).parent / "version-3"


@pytest.fixture(scope="module")
def graphs():
    return load_dataset(STORED / "graphs.jsonl")


@pytest.fixture
def interrupted(tmp_path):
    folder = shutil.copytree(STORED / "open-run", tmp_path / "run")
    (folder / "thresholds.json").unlink()
    return shutil.copytree(STORED / "open-interrupted", folder, dirs_exist_ok=True)


def weights_of(run, **options):
    network = sgg.load(run, device="cpu", **options).predictor.network
    return dict(network.named_parameters())


@pytest.mark.parametrize("lost", [[], ["checkpoint.safetensors"]], ids=["from the checkpoint", "from the start"])
def test_an_interrupted_run_resumes_to_the_weights_of_the_unbroken_one(interrupted, graphs, lost):
    for name in lost:
        (interrupted / name).unlink()

    sgg.train(graphs, interrupted, resume=True, device="cpu")

    assert RunFolder(interrupted).description().format_version == 3
    # Another kind of CPU rounds otherwise. A step moves a weight by up to the learning rate, 0.01.
    torch.testing.assert_close(weights_of(interrupted), weights_of(STORED / "open-run"), atol=5e-4, rtol=0)


def test_a_resumed_run_can_end_with_the_epoch_that_it_kept_under_the_old_names(interrupted, graphs, monkeypatch):
    kept = {name: weight.clone() for name, weight in weights_of(interrupted).items()}
    monkeypatch.setattr(Loop, "_validate", lambda _: {"predcls": dict.fromkeys(RECALLS, -100)})

    sgg.train(graphs, interrupted, resume=True, device="cpu")

    assert RunFolder(interrupted).is_finished()
    torch.testing.assert_close(weights_of(interrupted), kept, atol=0, rtol=0)


def test_a_child_starts_with_all_its_parent_s_weights(graphs, tmp_path, monkeypatch):
    started = {}
    monkeypatch.setattr(Loop, "run", lambda loop: started.update(loop.step.network.named_parameters()))

    sgg.train(graphs, tmp_path / "child", start_from=STORED / "open-run", device="cpu")

    torch.testing.assert_close(started, weights_of(STORED / "open-run"), atol=0, rtol=0)


def test_a_subclass_keeps_its_own_weights_beside_the_renamed_ones(tmp_path):
    class Scaled(OpenModel):
        def __init__(self, settings, knowledge):
            super().__init__(settings, knowledge)
            self.pair_scale = nn.Parameter(torch.zeros(1))

    folder = shutil.copytree(STORED / "open-run", tmp_path / "run")
    description = json.loads((folder / "run.json").read_bytes())
    description["settings"]["model"] = "mine:Scaled"
    (folder / "run.json").write_text(json.dumps(description), encoding="utf-8")
    own = {"model.pair_scale": torch.tensor([7.0])}
    save_file(load_file(STORED / "open-run/weights.safetensors") | own, folder / "weights.safetensors")

    torch.testing.assert_close(weights_of(folder, model=Scaled), weights_of(STORED / "open-run") | own, atol=0, rtol=0)


def test_a_user_s_copy_of_the_old_model_keeps_the_old_names():
    stored = load_file(STORED / "open-run/weights.safetensors")
    copy = SimpleNamespace(state_dict=lambda: stored)

    assert "model.trust" in stored
    assert migrated_weights(stored, copy).keys() == stored.keys()
