import csv
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pytest
import torch
from PIL import Image

import sgg
from generator.fidelity import manifold_scores
from graphs import InputError, from_records, load_dataset, write_graphs
from perturb import Corruption
from sgg.evaluation.recall import Recall
from sgg.features.backbone import Backbone
from sgg.studies.bootstrap import Bootstrap
from sgg.studies.experiments.file import Experiment
from sgg.studies.fidelity import capped_mean
from sgg.studies.trials import Trials
from sgg.training.batches.schedule import Schedule, rarity
from sgg.training.loop import Loop

EXPERIMENTS = sorted((Path(sgg.__file__).parents[1] / "experiments").glob("*/*.toml"))
HOSTILE = "=<b>$x_{$|"


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory, toy, tiny):
    folder = tmp_path_factory.mktemp("runs") / "<b>$x_{$"
    sgg.train(toy, folder, tiny)
    return folder


@pytest.fixture(scope="module")
def more_graphs(tmp_path_factory, toy):
    """The training graphs again, without their photos."""
    path, training = tmp_path_factory.mktemp("more") / "graphs.jsonl", toy.in_split("train")
    write_graphs(replace(training, image_path=[""] * len(training)), path)
    return path


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_a_corrupted_dataset_scores_as_corruption_on_the_fly_does(cli, full_run, toy, toy_folder, tmp_path):
    damage = ["--corruption", "gaussian_noise", "--severity", 3, "--seed", 7]
    assert cli("corrupt", toy_folder, tmp_path / "noisy", *damage).status == 0
    noisy = load_dataset(tmp_path / "noisy")

    def scores(data, *options):
        return cli("evaluate", full_run, data, "--task", "predcls", "--json", *options).json

    direct = scores(toy_folder, *damage)

    assert direct.pop("corruption") == {"name": "gaussian_noise", "severity": 3, "seed": 7}
    assert scores(tmp_path / "noisy") == direct
    assert scores(toy_folder, "--images", tmp_path / "noisy/images") == direct
    assert noisy.in_split("train", "val").image_path == toy.in_split("train", "val").image_path
    first = toy.in_split("test")[0]
    assert Image.open(first.image_path).tobytes() != Image.open(noisy.in_split("test").image_path[0]).tobytes()
    cli("corrupt", first.image_path, tmp_path / "one.webp", *damage)
    assert Image.open(tmp_path / "one.webp").tobytes() == Image.open(noisy.in_split("test").image_path[0]).tobytes()


def test_corrupted_images_keep_the_names_by_which_images_finds_them(cli, tmp_path):
    names = ["a/IMG 1 (2).jpg", "b/IMG 1 (2).jpg", "b/IMG 1 (2).jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (9, 9)).save(tmp_path / name)
    lines = [{"id": row, "image": str(tmp_path / name), "split": "test"} for row, name in enumerate(names)]
    write_graphs(from_records(lines), tmp_path / "in.jsonl")

    cli("corrupt", tmp_path / "in.jsonl", tmp_path / "out.jsonl", "--corruption", "snow")

    written = load_dataset(tmp_path / "out.jsonl").image_path
    assert len(set(written)) == 3
    assert load_dataset(tmp_path / "in.jsonl", images=tmp_path / "out-images").image_path[:2] == written[:2]


def test_variants_whose_local_files_differ_only_in_content_get_runs_of_their_own(cli, toy_folder, tiny, tmp_path):
    text = f"seeds = [0]\n[evaluations.x]\n[settings]\nepochs = 1\nimage_side = 32\nbackbone = '{tiny.backbone}'\n"
    for name, digit in (("a", "0."), ("b", "1.")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "v.txt").write_text(Path(tiny.vectors).read_text("utf-8").replace("0.", digit), "utf-8")
        text += f"[variants.{name}]\nvectors = '{tmp_path / name / 'v.txt'}'\n"
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")

    assert (
        cli("experiment", tmp_path / "study.toml", "--data", toy_folder, "--out", tmp_path).err.count("Training") == 2
    )


def test_the_variant_that_fills_the_cache_is_not_charged_for_it(cli, toy_folder, tiny, tmp_path, monkeypatch):
    clock, backbone, run = [0], Backbone.__call__, Loop.run  # a pass takes an hour, and a loop two minutes
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("time.perf_counter", lambda: sum(clock))
    monkeypatch.setattr(Backbone, "__call__", lambda self, pixels, on: clock.append(3600) or backbone(self, pixels, on))
    monkeypatch.setattr(Loop, "run", lambda self: clock.append(120) or run(self))
    text = f"seeds = [0]\n[evaluations.x]\n[settings]\nepochs = 1\nimage_side = 32\nbackbone = '{tiny.backbone}'\n"
    (tmp_path / "study.toml").write_text(text + "[variants]\nfirst = {}\nnext = { lee = true }", encoding="utf-8")

    cli("experiment", tmp_path / "study.toml", "--data", toy_folder, "--out", tmp_path, "--vectors", tiny.vectors)

    report = (tmp_path / "study.md").read_text("utf-8")
    assert 3600 in clock
    assert "| first | 1 | 2.0 |" in report
    assert "| next | 1 | 2.0 |" in report


@pytest.mark.parametrize(("options", "report"), [([], "study"), (["--folds", 2], "study-2-folds")])
def test_a_variant_that_diverges_costs_the_others_nothing(options, report, cli, toy_folder, config_file, tmp_path):
    text = "seeds = [0]\n[evaluations.x]\n[variants]\nhot = { learning_rate = 1e12 }\nplain = {}\n"
    (tmp_path / "study.toml").write_text(text + "'重' = { reweight = 1, baseline = 'plain' }", encoding="utf-8")
    command = ["experiment", tmp_path / "study.toml", "--data", toy_folder, "--out", tmp_path, "--config", config_file]

    outcome = cli(*command, *options)

    assert (outcome.status, "variant 'hot' has no figures" in outcome.err) == (2, True), outcome.err
    rows = rows_of(tmp_path / f"{report}.csv")
    assert [(row["variant"], bool(row["difference"])) for row in rows] == [("plain", False), ("重", True)]
    assert "| hot (diverged) |" in (tmp_path / f"{report}.md").read_text(encoding="utf-8")


def test_a_selection_leaves_the_whole_report_alone(cli, toy_folder, config_file, tmp_path):
    text = "seeds = [0]\n[evaluations.x]\n[variants]\na = {}\nb = { reweight = 1 }"
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")
    command = ["experiment", tmp_path / "study.toml", "--data", toy_folder, "--out", tmp_path, "--config", config_file]
    cli(*command)

    outcome = cli(*command, "--only", "b")

    assert [len(rows_of(tmp_path / name)) for name in ("study.csv", "study-selected.csv")] == [2, 1]
    assert "give the baseline an --only too" in outcome.err


def test_a_variant_on_fewer_datasets_gets_as_many_updates(cli, toy_folder, more_graphs, config_file, tmp_path):
    text = "seeds = [0]\n[evaluations.x]\n[variants]\nalone = { datasets = 1, updates_of = 'both' }\nboth = {}"
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")
    options = "--data", toy_folder, "--data", more_graphs, "--config", config_file, "--out", tmp_path

    assert cli("experiment", tmp_path / "study.toml", *options).status == 0

    alone, both = (sgg.load(next(tmp_path.glob(f"runs/{name}-*/"))) for name in ("alone", "both"))
    assert 2 * alone.knowledge.train_counts.counts.sum() == both.knowledge.train_counts.counts.sum()
    assert (alone.settings.epochs, both.settings.epochs) == (5, 2)  # of 3 and of 7 steps


def test_fakes_that_crowd_together_do_not_outscore_real_features_when_capped():
    real = torch.randn(2, 300, 16, generator=torch.Generator().manual_seed(0))
    alike, crowded = manifold_scores(real[0], real[1]), manifold_scores(real[0], real[1] / 4)

    assert sum(crowded.values()) > sum(alike.values())
    assert capped_mean(crowded) < capped_mean(alike)


def test_egtr_s_own_defaults_give_way_to_an_experiment_s_settings(tmp_path):
    text = "[evaluations.x]\n[settings]\nepochs = 3\ndetector = 'mine'\n[variants]\na = { model = 'egtr' }\nb = {}"
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")

    egtr, motifs = (variant.settings for variant in Experiment.read(tmp_path / "study.toml").variants.values())

    assert (egtr.epochs, egtr.backbone, egtr.task, motifs.detector) == (3, "mine", "sgdet", "mine")


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.png", ["--corruption", "rust"], "gaussian_noise, shot_noise"),
        ("a.png", ["--corruption", "fog", "--severity", 6], "--severity"),
        ("a.jpg", ["--corruption", "fog"], "lossy"),
    ],
)
def test_corrupt_refuses_with_the_cause(out, options, message, cli, toy, tmp_path):
    outcome = cli("corrupt", toy.image_path[0], tmp_path / out, *options)

    assert (outcome.status, message in outcome.err, list(tmp_path.iterdir())) == (2, True, []), outcome.err


def test_robustness_equals_evaluate_shares_passes_and_goes_on(
    cli, plain_run, full_run, toy, toy_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("SGG_CACHE_GB", "0")
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "empty"))
    passes, backbone, one_pass = [], Backbone.__call__, Trials._one_pass
    monkeypatch.setattr(
        Backbone, "__call__", lambda self, pixels, on: passes.append(len(pixels)) or backbone(self, pixels, on)
    )
    command = ["robustness", toy_folder, plain_run, full_run, "--out", tmp_path, "--json"]
    command += ["--corruption", "fog", "--corruption", "pixelate", "--curve", "fog"]

    def until_pixelate(self, trials, corruption, title):
        if "pixelate" in title:
            raise InputError("stopped")
        one_pass(self, trials, corruption, title)

    with monkeypatch.context() as patch:
        patch.setattr(Trials, "_one_pass", until_pixelate)
        assert cli(*command).status == 2
    first, second = cli(*command).json["runs"]

    assert sum(passes) == 7 * len(toy.in_split("test")) + 2 * 3  # clean, 5 fogs and pixelate; and the figure's
    run = sgg.load(full_run)
    assert second["clean"]["sgcls"] == run.evaluate(toy)["all"]
    each = [run.evaluate(toy, task="predcls", corruption=Corruption(name))["all"] for name in ("fog", "pixelate")]
    assert second["by_corruption"]["fog"]["5"]["predcls"] == each[0]
    assert second["corrupted"]["predcls"] == pytest.approx({key: fmean(one[key] for one in each) for key in each[0]})
    for key in ("R@50", "mR@50"):
        gain, levels = second["gain"]["predcls"][key], [entry["corrupted"]["predcls"][key] for entry in (first, second)]
        assert [gain["points"], gain["relative"]] == pytest.approx(
            [levels[1] - levels[0], 100 * (levels[1] / levels[0] - 1)]
        )
        assert gain["interval"][0] <= gain["points"] <= gain["interval"][1]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("<b>" in page, "&lt;b&gt;$x" in page, page.count("data:image/png")) == (False, True, 2)
    assert len(rows_of(tmp_path / "robustness.csv")) == 2 * 2 * (2 + 6)


def test_a_changed_run_or_image_is_never_given_stored_matches(cli, toy, tiny, tmp_path):
    command = ["robustness", tmp_path / "data", tmp_path / "run", "--out", tmp_path / "out", "--corruption", "fog"]
    cli("corrupt", Path(toy.source), tmp_path / "data", "--corruption", "contrast", "--severity", 1)
    sgg.train(toy, tmp_path / "run", tiny.updated({"epochs": 1}))
    counts = [cli(*command).err.count("pass "), cli(*command).err.count("pass ")]
    (tmp_path / "run").rename(tmp_path / "earlier")
    sgg.train(toy, tmp_path / "run", tiny.updated({"epochs": 1, "seed": 1}))
    counts.append(cli(*command).err.count("pass "))
    path = next((tmp_path / "data/images").iterdir())
    Image.open(path).rotate(180).save(path)

    assert [*counts, cli(*command).err.count("pass ")] == [2, 0, 2, 2]


@pytest.mark.parametrize("key", ["R@50", "mR@50"])
def test_a_bootstrap_draw_equals_the_scorer_on_the_images_drawn(key, toy):
    recall, generator = Recall(toy), torch.Generator().manual_seed(0)
    recall.ranks = torch.randint(100, recall.ranks.shape, generator=generator)
    drawn = torch.randint(len(toy), (9,), generator=generator)
    again = Recall(toy.select(drawn))
    again.ranks = torch.cat([recall.ranks[:, toy.edge_graph == row] for row in drawn], dim=1)

    bootstrap = Bootstrap(toy, toy.edge_type >= 0, mean_recall=key == "mR@50")

    weights = torch.bincount(drawn, minlength=len(toy))[None].double()
    assert bootstrap.recall(recall.ranks[0] < 50, weights).item() == pytest.approx(again.overall()[key])


def test_the_interval_is_paired_has_the_normal_width_and_widens_with_seeds():
    box, relation = {"label": "a", "box": [0, 0, 9, 9]}, {"subject": 0, "predicate": "on", "object": 1}
    truth = from_records([{"id": row, "objects": [box, box], "relations": [relation]} for row in range(400)])
    bootstrap, half, none = (
        Bootstrap(truth, truth.edge_type >= 0, mean_recall=False),
        torch.arange(400.0) % 2,
        torch.zeros(400),
    )

    assert bootstrap.difference({0: half, 1: none}, {0: half, 1: none}) == (0, 0, 0)
    assert bootstrap.difference({0: half}, {0: none}) == pytest.approx((50, 50 - 4.9, 50 + 4.9), abs=0.5)
    assert bootstrap.difference({0: none, 1: none + 1}, {0: none}) == pytest.approx((50, 0, 100))


def line(number, *triplets):
    objects = [{"label": label, "box": [0, 0, 9, 9]} for label in "abc"]
    relations = [{"subject": 0, "predicate": predicate, "object": target} for predicate, target in triplets]
    return {"id": number, "objects": objects, "relations": relations}


@pytest.mark.parametrize(("power", "share"), [(1, 1 / 2), (0.5, 1 / 5)])
def test_resampling_draws_by_a_power_of_rarity(power, share):
    graphs = from_records([line(number, ("on" if number else "in", 1)) for number in range(17)])
    settings = sgg.Settings(resample="predicates", resample_power=power)

    drawn = torch.cat(Schedule(graphs, settings, torch.full((17,), 200)).batches(0))

    assert (drawn == 0).double().mean() == pytest.approx(share, abs=0.03)


def test_resampling_weighs_a_graph_by_its_rare_relations():
    graphs = from_records([line(1, ("on", 1), ("in", 1)), line(2), line(3, ("on", 1), ("on", 2))])

    assert rarity(graphs, "predicates").tolist() == pytest.approx([(1 / 3 + 1) / 2, 0, 1 / 3])
    assert rarity(graphs, "triplets").tolist() == pytest.approx([0.75, 0, 0.75])


def test_an_experiment_trains_what_is_missing_and_reports_what_evaluate_gives(
    cli, toy, toy_folder, config_file, tmp_path, monkeypatch
):
    (tmp_path / "study.toml").write_text(
        f"""seeds = [0, 1]
[variants]
base = {{}}
'{HOSTILE}' = {{ augment = "gan", resample = "triplets", seeds = [1] }}
reweighted = {{ reweight = 2 }}
[evaluations]
zero = {{ task = "predcls", subset = "zero_shot", measure = "ngmR@20" }}
foggy = {{ corruptions = ["fog", "snow"], severity = 2 }}
detected = {{ task = "sgdet" }}
fakes = {{ measure = "fidelity" }}""",
        encoding="utf-8",
    )
    command = [
        "experiment",
        tmp_path / "study.toml",
        "--data",
        toy_folder,
        "--out",
        tmp_path / "out",
        "--config",
        config_file,
    ]
    epochs, train_epoch = [], Loop._train_epoch

    def interrupted_once(loop):
        epochs.append(1)
        if len(epochs) == 4:
            raise InputError("stopped")
        train_epoch(loop)

    monkeypatch.setattr(Loop, "_train_epoch", interrupted_once)
    assert [cli(*command).status for _ in range(3)] == [2, 0, 0]

    assert len(epochs) == 1 + 2 * 2 * 3  # three runs and their fine-tunings, of two epochs each
    cells = {(row["variant"], row["evaluation"]): row for row in rows_of(tmp_path / "out/study.csv")}
    means = {}
    for name, reweight in (("base", 0), ("reweighted", 2)):
        runs = [sgg.load(path.parent, reweight=reweight) for path in (tmp_path / "out/runs").glob("base-?-*/run.json")]
        values = [run.evaluate(toy, task="predcls")["zero_shot"]["ngmR@20"] for run in runs]
        means[name], cell = fmean(values), cells[name, "zero"]
        assert [float(cell["mean"]), float(cell["deviation"])] == pytest.approx(
            [fmean(values), stdev(values)], abs=1e-3
        )
    assert float(cell["difference"]) == pytest.approx(means["reweighted"] - means["base"], abs=1e-3)
    assert [name for name, key in cells if key == "fakes"] == [f"'{HOSTILE}"]
    assert r"| =&lt;b>\$x\_{\$\| |" in (tmp_path / "out/study.md").read_text(encoding="utf-8")
    assert "<b>" not in (tmp_path / "out/study.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[variants.b]\nalfa = 2", "variant 'b': no setting 'alfa'; nearest: 'alpha'"),
        ("[variants.b]\ngan = { widht = 2 }", "gan: no setting 'widht'; nearest: 'layout_width'"),
        ("[variants.b]\nrewieght = 2", "nearest: 'reweight'"),
        ("[variants.b]\nalpha = true", "alpha: needs a value, not true or false"),
        ("[variants.b]\nseeds = [false]", "seeds: needs a value"),
        ("[variants.b]\ngan = { adversarial_weight = false }", "gan.adversarial_weight: needs a value"),
        ("[variants.b]\ngan = { learned = false, visual_conditioning = false }", "nothing is left"),
        ("[variants.b]\nevaluations = []", "evaluations: List should have at least 1"),
        ("[variants.b]\nmodel = 'motif'", "variant 'b': there is no model 'motif'"),
        ("[variants.b]\nbaseline = 'c'", "defines no 'c'"),
        ("[variants.b]\ndatasets = 2", "variant 'b': it needs 2 datasets, and has 1"),
        ("[variants.b]\nupdates_of = 'c'", "defines no 'c'"),
        ("[variants.b]\nupdates_of = 'b'", "has an `updates_of` itself"),
        ("[variants.b]\nupdates_of = 'a'\nepochs = 3", "`epochs` or `updates_of`"),
        ("[variants.b]\nseed = 1", "seeds = "),
        ("[variants.b]\nperturbed_boxes = 'test'", "variant 'b': perturbed_boxes"),
        ("[variants.b]\nmodel = 'freq'\ndebias = 'te'", "no context"),
        ("[evaluations.y]\nmeasure = 'R@7'", "evaluations.y: no measure 'R@7'; nearest: 'R@"),
        ("[evaluations.y]\nmesure = 'R@50'", "no key 'mesure'; nearest: 'measure'"),
        ("[evaluations.y]\nseverity = 3", "a severity needs"),
        ("[evaluations.y]\nmeasure = 'fidelity'", "evaluation 'y': no variant has it"),
        ("[evaluations.y]\ncorruptions = ['mist']", "evaluations.y: there is no corruption 'mist'"),
        ("[evaluations.y]\ncorruptions = 'mist'", "evaluations.y: there is no corruption 'mist'"),
        ("[setting]", "no key 'setting'; nearest: 'settings'"),
        ("oops", "not valid TOML"),
    ],
)
def test_a_bad_experiment_is_refused_before_anything_trains(text, message, cli, toy_folder, config_file, tmp_path):
    (tmp_path / "bad.toml").write_text(f"[variants.a]\n[evaluations.x]\n{text}", encoding="utf-8")

    outcome = cli(
        "experiment", tmp_path / "bad.toml", "--data", toy_folder, "--out", tmp_path / "out", "--config", config_file
    )

    assert (outcome.status, message in outcome.err, (tmp_path / "out/runs").exists()) == (2, True, False), outcome.err


@pytest.mark.parametrize("source", ["backbone", "detector", "vectors"])
def test_a_later_variants_missing_source_is_refused_before_anything_trains(
    source, cli, toy_folder, config_file, tmp_path
):
    (tmp_path / "bad.toml").write_text(
        f"[settings]\n{config_file.read_text(encoding='utf-8')}[variants.a]\n"
        f"[variants.b]\n{source} = '{tmp_path / 'absent'}'\n[evaluations.x]\ntask = 'sgdet'\n",
        encoding="utf-8",
    )

    outcome = cli("experiment", tmp_path / "bad.toml", "--data", toy_folder, "--out", tmp_path / "out")

    assert (outcome.status, (tmp_path / "out/runs").exists()) == (2, False), outcome.err
    assert "variant 'b': " in outcome.err
    assert str(tmp_path / "absent") in outcome.err


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_shipped_experiment_is_valid_and_its_variants_differ(path):
    variants = Experiment.read(path).variants.values()

    kinds = {(its.settings, its.reweight, its.debias, its.datasets, its.baseline) for its in variants}
    assert len(kinds) == len(variants)
    assert all(variant.evaluations for variant in variants)


@pytest.mark.slow
@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_shipped_experiment_runs_at_toy_size(path, cli, toy_folder, more_graphs, config_file, tmp_path_factory):
    out = tmp_path_factory.getbasetemp() / "experiments"  # shared, as users may
    options = ["--data", toy_folder, "--out", out, "--preset", "default", "--config", config_file, "--seed", 0]
    options += ["--split", "test"] + ["--data", more_graphs] * ("datasets = 2" in path.read_text(encoding="utf-8"))

    outcome = cli("experiment", path, *options)

    assert outcome.status == 0, outcome.err
    assert {row["variant"].lstrip("'") for row in rows_of(out / f"{path.stem}-selected.csv")} == set(
        Experiment.read(path).variants
    )


def test_fidelity_gives_its_keys_pictures_and_one_result_a_seed(cli, full_run, plain_run, toy_folder, tmp_path):
    command = ["fidelity", full_run, toy_folder, "--out", tmp_path, "--split", "train", "--boxes", "--json"]

    results = cli(*command).json

    for kind in ("node", "edge", "global"):
        assert {"real_test", "real_zero_shot", "fake_test", "fake_zero_shot", "pasted_test"} < set(results[kind])
        assert list(results[kind]["fake_test"]) == ["precision", "recall", "density", "coverage"]
    assert results["node"]["real_test"]["precision"] > 0.7
    assert results["node"]["fake_test"]["recall"] > 0.7
    assert results == cli(*command).json == json.loads((tmp_path / "fidelity.json").read_bytes())
    assert {"tsne.png", "maps.png", "report.html"} < {path.name for path in tmp_path.iterdir()}
    assert "has no generator" in cli("fidelity", plain_run, toy_folder, "--out", tmp_path).err


def test_mixed_gives_each_image_one_of_the_twenty_by_its_id_and_the_seed(cli, full_run, toy, toy_folder, tmp_path):
    mixed, image = Corruption("mixed", 3), Image.open(toy.image_path[0])
    names = [[Corruption("mixed", seed=seed).of_image(str(number)).name for number in range(200)] for seed in (0, 1)]

    studied = cli("robustness", toy_folder, full_run, "--corruption", "mixed", "--out", tmp_path, "--json").json

    assert len(set(names[0])) == 20 and names[0] != names[1]
    assert mixed(image, "7").tobytes() == Corruption(mixed.of_image("7").name, 3)(image, "7").tobytes()
    assert (
        studied["runs"][0]["corrupted"]["sgcls"]
        == cli("evaluate", full_run, toy_folder, "--corruption", "mixed", "--json").json["all"]
    )
