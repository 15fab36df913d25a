import pytest

import sgg
from graphs import InputError
from sgg import demo


def test_the_demo_compares_five_runs_draws_and_says_that_its_data_is_rendered(
    on_owl, open_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name, value in {"DRAWINGS": 1, "PICTURED": 8, "CLASSES": ("person", "hat"), "PREDICATES": ("on",)}.items():
        monkeypatch.setattr(demo, name, value)
    (tmp_path / "runs/demo").mkdir(parents=True)

    demo.run_demo(None, images=20, settings=on_owl.updated({"epochs": 1}), starter=open_run)

    printed, out = capsys.readouterr().out, tmp_path / "runs/demo-2"
    assert "relations starter baseline full tuned graphs" in " ".join(printed.split())
    assert "tuned + 6 graphs without their pictures" in printed and "The data is rendered" in printed
    drawn = sorted(path.stem.split("-")[0] for path in (out / "drawings").iterdir())
    assert drawn == ["perturbed", "photo", "predicted", "sure"]
    baseline, full, tuned, graphs = (sgg.load(out / name) for name in ("baseline", "full", "tuned", "graphs"))
    assert (baseline.settings.lee, full.settings.lee) == (False, True)
    few, same, more = (run.counts("val").counts.sum() for run in (baseline, tuned, graphs))
    assert few == same < more
    with pytest.raises(InputError, match="not an empty folder"):
        demo.run_demo(out)


@pytest.mark.slow
def test_the_whole_demo_reads_its_photo_and_learns(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path / "demo")

    assert "officer wearing cap" in outcome.out and outcome.out.count("guitar") == 1
    (row,) = (line for line in outcome.out.splitlines() if line.startswith("SGCls R@20"))
    starter, *trained = map(float, row.split()[-5:])
    assert min(trained) > max(55, starter + 10)
