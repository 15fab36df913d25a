import pytest

import sgg
from sgg import Settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--augment", "none"], "needs --augment labels"),
        (["--augment", "graphn"], "needs --augment labels"),
        (["--preset", "paper"], "no effect"),
        (["--model", "egtr"], "needs --augment labels"),
        (["--preset", "paper", "--augment", "labels"], "no effect"),
        (["--model", "freq"], "no effect"),
    ],
)
def test_a_swap_that_can_have_no_effect_is_refused(options, message, cli, toy_folder, tmp_path):
    outcome = cli("train", toy_folder, "--out", tmp_path / "run", "--swap", "rand", *options)

    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


def test_fraction_is_also_the_share_of_swaps(cli, toy_folder, config_file, tmp_path):
    cli("train", toy_folder, "--out", tmp_path / "run", "--config", config_file, "--swap", "rand", "--fraction", 0.5)

    assert sgg.load(tmp_path / "run").settings.label_swaps == 0.5


def test_labels_are_swapped_only_when_asked():
    asked = [{}, {"swap": "rand"}, {"fraction": 0.3}, {"fraction": 0.3, "task": "sgdet"}]

    assert [Settings(**values).perturbation for values in asked] == [None, "rand", "neigh", None]
