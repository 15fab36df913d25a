"""Figures under corruption say which runs trained on degraded copies."""

import csv
import json

import sgg

MARK = "(degraded copies)"


def flags(path, column):
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return {row[column]: row["degraded_copies"] for row in rows}


def test_robustness_marks_them_everywhere(cli, full_run, toy, toy_folder, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sgg.train(toy, "copies", tiny.updated({"epochs": 1, "degraded_share": 0.5}))
    tuning = sgg.load("copies").settings.updated({"degraded_share": 0})
    sgg.train(toy, "child", tuning, start_from="copies")
    options = "--out", "out", "--corruption", "fog", "--task", "predcls"

    outcome = cli("robustness", toy_folder, full_run, "copies", "child", *options)

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    for text in (" ".join(outcome.out.split()), page):
        assert text.count(MARK) >= 4
        assert f"{full_run} {MARK}" not in text
    assert f"copies {MARK}" in page and f"child {MARK}" in page
    assert "cannot be compared with its Table 1" in page
    assert "cannot be compared with its Table 1" in " ".join(outcome.err.split())
    assert flags(tmp_path / "out/robustness.csv", "run") == {str(full_run): "False", "copies": "True", "child": "True"}
    runs = json.loads((tmp_path / "out/robustness.json").read_bytes())["runs"]
    assert [run["degraded_copies"] for run in runs] == [False, True, True]


def test_an_experiment_marks_a_share_that_the_model_chose_itself(cli, toy_folder, on_owl, tmp_path):
    sources = "".join(f"{name} = '{getattr(on_owl, name)}'\n" for name in ("backbone", "detector", "vectors"))
    text = f"seeds = [0]\n[settings]\nepochs = 1\nruntime = 'fp32'\n{sources}"
    text += "[evaluations.x]\ntask = 'predcls'\ncorruptions = 'fog'\n"
    text += "[variants]\nclean = { degraded_share = 0 }\nusual = {}"
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")

    outcome = cli("experiment", tmp_path / "study.toml", "--data", toy_folder, "--out", tmp_path)

    for report in (outcome.out, *((tmp_path / f"study.{kind}").read_text(encoding="utf-8") for kind in ("md", "html"))):
        assert (f"clean {MARK}" in report, f"usual {MARK}" in report) == (False, True), outcome.err
    assert flags(tmp_path / "study.csv", "variant") == {"clean": "False", "usual": "True"}
