"""`--force` replaces nothing that a command reads."""

import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import sgg
from graphs import InputError
from graphs.support.files import PLACERS, write_text
from sgg.settings.model_table import MODELS
from sgg.training import detector

STUDY = "[evaluations.x]\n[variants]\na = {}"


@pytest.fixture(autouse=True)
def project(full_run, toy, toy_folder, tiny_detector, toy_vectors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(MODELS, "data", dict(MODELS.data))
    shutil.copytree(full_run, "run")
    shutil.copytree(tiny_detector, "detr")
    shutil.copy(toy.image_path[0], "a.png")
    shutil.copy(toy_vectors, "vectors.txt")
    Path("data").symlink_to(toy_folder)
    write_text(Path("study.toml"), STUDY)
    write_text(Path("predict.py"), "from sgg.models.imp import IterativeMessagePassing as Mine")
    yield
    sys.modules.pop("predict", None)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("predict run a.png --vectors vectors.txt --out {}", "vectors.txt"),
        ("predict run a.png --vectors hf:encoder --out {}", "encoder/tokens/vocab.txt"),
        ("predict run a.png --out {}", "run/backbone/config.json"),
        ("predict run a.png --out {}", "run/notes/2024/log"),
        ("predict run a.png --detector detr --out {}", "detr/config.json"),
        ("predict run a.png --classes {0} --out {0}", "names.txt"),
        ("predict run a.png --model predict:Mine --out {}", "predict.py"),
        ("export run --model predict:Mine --out .", "predict.py"),
        ("export run --out run", "run/names.json"),
        ("evaluate run data --vectors {} --report .", "report.html"),
        ("evaluate run data --counts {} --report .", "report.html"),
        ("evaluate run data --report run/old", "run/old/report.html"),
        ("find data a,b,c --run run --out {}", "run/notes.html"),
        ("robustness data run --out run", "run/report.html"),
        ("fidelity run data --out run", "run/tsne.png"),
        ("experiment study.toml --data data --vectors {} --out .", "study.csv"),
        ("perturb data {} --vectors hf:encoder", "encoder/vocab.txt"),
        ("plausibility data --model bert --write {}", "bert/config.json"),
        ("sweep data --model bert --out bert", "bert/sweep.csv"),
        ("train data --config {} --out run --backbone detr --detector detr --vectors vectors.txt", "run/run.json"),
        ("train data --detector detr --out detr", "detr/metrics.jsonl"),
        ("train {} --out other", "other/metrics.jsonl"),
    ],
)
def test_force_spares_every_input(line, victim, cli):
    if not Path(victim).exists():
        write_text(Path(victim), "dog")
    before = Path(victim).read_bytes()

    outcome = cli(*line.format(victim).split(), "--force")

    assert (outcome.status, "is an input" in outcome.err) == (2, True), outcome.err
    assert Path(victim).read_bytes() == before


def test_a_file_that_a_run_links_to_is_inside_it(cli):
    Path("run/backbone").rename("elsewhere")
    Path("run/backbone").symlink_to(Path("elsewhere").resolve())

    assert "is an input" in cli("predict", "run", "a.png", "--out", "elsewhere/config.json", "--force").err


def test_a_command_may_keep_its_own_results_in_the_run_and_replace_them(cli):
    command = "predict", "run", "a.png", "--out", "run/graphs.jsonl"

    assert [cli(*command, "--top", top).status for top in (1, 2)] == [0, 0]


def test_of_two_detectors_that_train_into_one_folder_the_first_stays(toy, monkeypatch):
    few = toy.in_split("train")[:3]
    save = detector._Pupil.save
    weights = []

    def after_the_other(pupil, out):
        monkeypatch.setattr(detector._Pupil, "save", save)
        with patch.dict(PLACERS):  # which another process would not share
            sgg.train_detector(few, out, detector="detr", epochs=1, seed=1)
        weights.append((out / "model.safetensors").read_bytes())
        save(pupil, out)

    monkeypatch.setattr(detector._Pupil, "save", after_the_other)
    with pytest.raises(InputError, match="while this command ran"):
        sgg.train_detector(few, "out", detector="detr", epochs=1)

    assert [Path("out/model.safetensors").read_bytes()] == weights
