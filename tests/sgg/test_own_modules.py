"""A user's modules beside ours."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sgg

ROOT = Path(sgg.__file__).parents[1]


def run_script(folder, *, beside, text):
    for name in beside:
        (folder / f"{name}.py").write_text("MINE = True", encoding="utf-8")
    (folder / "script.py").write_text(text, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, folder / "script.py"], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["generator", "graphs", "perturb"])
def test_a_module_that_hides_one_of_our_packages_is_named(name, tmp_path):
    outcome = run_script(tmp_path, beside=[name], text="import sgg")

    assert f"{name}.py hides the package `{name}`" in outcome.stderr.splitlines()[-1]


def test_the_names_that_only_the_command_line_needs_are_free(tmp_path):
    text = "import plausibility, run, sgg; print(plausibility.MINE, run.MINE)"

    assert run_script(tmp_path, beside=["plausibility", "run"], text=text).stdout.split() == ["True", "True"]


def test_a_model_in_a_module_that_ours_hides_is_told_so(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("generator.py").write_text("class Mine: pass", encoding="utf-8")

    assert "hides generator.py" in cli("train", "data", "--out", "run", "--model", "generator:Mine").err


def test_a_run_of_a_user_s_model_says_which_option_to_repeat(cli, full_run, toy_folder, tmp_path):
    file = shutil.copytree(full_run, tmp_path / "run") / "run.json"
    description = json.loads(file.read_bytes())
    description["settings"]["model"] = "my_nets:Net"
    file.write_text(json.dumps(description), encoding="utf-8")

    assert "repeat --model my_nets:Net" in cli("evaluate", file.parent, toy_folder).err
