"""The same values give the same settings, by whichever way they come."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgg
from sgg import PRESETS, Settings
from sgg.runs.folder import Description
from sgg.settings.model_table import MODELS

models = st.sampled_from(list(MODELS))
tasks = st.sampled_from(["sgcls", "sgdet"])
others = st.fixed_dictionaries(
    {},
    optional={
        "epochs": st.integers(1, 20),
        "learning_rate": st.sampled_from([0.002, 0.05]),
        "augment": st.sampled_from(["none", "labels", "graphn"]),
        "fraction": st.just(0.5),
        "label_swaps": st.just(0.3),
        "backbone": st.just("some/backbone"),
        "detector": st.just("some/detector"),
        "gan": st.just({"bank_size": 3}),
    },
)
choices = st.fixed_dictionaries({}, optional={"model": models, "task": tasks})


@pytest.mark.parametrize("model", MODELS)
@given(task=st.fixed_dictionaries({}, optional={"task": tasks}), others=others)
def test_the_constructor_and_updated_agree(model, task, others):
    values = {"model": model, **task, **others}

    assert Settings().updated(values) == Settings(**values)


@pytest.mark.parametrize("preset", PRESETS)
@given(choices=choices, others=others)
def test_a_preset_takes_changes_alike_at_once_or_in_layers_and_can_be_stored(preset, choices, others):
    settings = PRESETS[preset].updated(choices | others)

    assert PRESETS[preset].layered({"file": choices, "options": others}) == settings
    assert PRESETS[preset].layered({"file": others, "options": choices}) == settings
    assert Settings(**settings.model_dump()) == settings
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize("first", [{"model": "egtr"}, {"task": "sgdet"}, {"model": "imp", "task": "sgdet"}])
@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
def test_a_model_or_task_that_is_left_leaves_no_trace(first, task):
    assert Settings(**first).updated({"model": "motifs", "task": task}) == Settings(model="motifs", task=task)


def test_what_a_choice_implies():
    tuning = Settings(task="sgdet")
    one_stage = Settings(model="egtr", detector="some/detector")

    assert (tuning.epochs, tuning.learning_rate, tuning.augment) == (2, 0.0002, "none")
    assert (one_stage.backbone, one_stage.epochs) == ("some/detector", 6)
    assert Settings(fraction=0.5).label_swaps == 0.5
    assert Settings(fraction=0.5, label_swaps=0.3).label_swaps == 0.3
    assert Settings().layered({"file": {"label_swaps": 0.3}, "options": {"fraction": 0.5}}).label_swaps == 0.5


def test_the_first_runs_of_egtr_keep_their_own_backbone():
    stored = json.loads((Path(__file__).parents[1] / "stored/version-1/run/run.json").read_bytes())
    stored["settings"] |= {"model": "egtr", "backbone": "local:mine", "detector": "facebook/detr-resnet-50"}

    assert Description.model_validate(stored).settings.backbone == "local:mine"


def test_a_run_json_serves_as_the_config(cli, full_run, toy_folder, tiny, tmp_path):
    sources = [part for name in ("backbone", "detector", "vectors") for part in (f"--{name}", getattr(tiny, name))]
    changes = "--epochs", 1, "--augment", "none"

    outcome = cli("train", toy_folder, "--out", tmp_path, "--config", full_run / "run.json", *changes, *sources)

    assert outcome.status == 0, outcome.err
    assert sgg.load(tmp_path).settings == sgg.load(full_run).settings.updated({"epochs": 1, "augment": "none"})
