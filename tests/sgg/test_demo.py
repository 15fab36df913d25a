import pytest

from graphs import InputError
from sgg import demo


def test_the_demo_compares_two_runs_draws_and_says_that_its_data_is_rendered(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "DRAWINGS", 1)
    (tmp_path / "runs/demo").mkdir(parents=True)

    demo.run_demo(None, images=20, settings=tiny.updated({"epochs": 1}))

    printed = capsys.readouterr().out
    assert "relations baseline full" in " ".join(printed.split())
    assert "The data is rendered" in printed
    drawn = sorted(path.name.split("-")[0] for path in (tmp_path / "runs/demo-2/drawings").iterdir())
    assert drawn == ["perturbed", "predicted"]
    with pytest.raises(InputError, match="not an empty folder"):
        demo.run_demo(tmp_path / "runs/demo-2")


@pytest.mark.slow
def test_the_whole_demo_learns(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path / "demo")

    (row,) = (line for line in outcome.out.splitlines() if line.startswith("SGCls R@20"))
    assert min(map(float, row.split()[-2:])) > 60
