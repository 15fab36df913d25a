import json
import shutil
from dataclasses import replace
from math import log
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import sgg
from graphs import InputError, from_records, write_graphs
from graphs.core.records import to_records
from sgg.data.flips import Mirror
from sgg.data.inputs import Inputs
from sgg.data.pairs import sample_pairs
from sgg.data.targets import Targets, Term
from sgg.models import Logits
from sgg.networks.interface import RECALLS
from sgg.networks.two_stage import Output
from sgg.runs.folder import RunFolder
from sgg.training import loop
from sgg.training.step import JointStep

FULL = {"augment": "graphn", "norm": "nrm", "lee": True}


def assert_same_run(first, second):
    for name in ("weights.safetensors", "gan.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), atol=0, rtol=0)
    assert RunFolder(first).history() == RunFolder(second).history()


def scene(labels, relations, image_id="1"):
    objects = [{"label": label, "box": [10, 0, 30, 5]} for label in labels]
    rows = [{"subject": subject, "predicate": name, "object": target} for subject, name, target in relations]
    return {"id": image_id, "width": 100, "height": 50, "objects": objects, "relations": rows}


def test_one_seed_gives_one_result_with_or_without_a_cache(full_run, toy, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SGG_CACHE_GB", "0.00001")  # four maps fit
    torch.manual_seed(123)
    state = torch.get_rng_state()

    sgg.train(toy, tmp_path / "same", tiny.updated(FULL))
    sgg.train(toy, tmp_path / "other", tiny.updated(FULL | {"seed": 1}))

    assert_same_run(tmp_path / "same", full_run)
    assert RunFolder(tmp_path / "other").history() != RunFolder(full_run).history()
    assert torch.equal(torch.get_rng_state(), state)


def test_the_test_split_has_no_say_in_training(full_run, toy, tiny, tmp_path):
    lines = [line for line in to_records(toy) if line["split"] != "test"]
    lines.append(scene(["aardvark", "dog"], [(0, "admiring", 1)], "new") | {"split": "test"})

    sgg.train(from_records(lines), tmp_path / "run", tiny.updated(FULL))

    assert_same_run(tmp_path / "run", full_run)


def test_each_loss_of_equation_6_reaches_only_its_part(toy, tiny, tmp_path, monkeypatch):
    reached = {}

    def probe(step, example, maps, **_):
        parts = {"F": step.network, "G": step.gan.generator, "D": step.gan.discriminators}
        terms = step.losses(example, maps)
        for name, loss in [*terms["network"].items(), *terms["generator"].items()]:
            weights = {key: [w for w in part.parameters() if w.requires_grad] for key, part in parts.items()}
            gradients = {
                k: torch.autograd.grad(loss, w, retain_graph=True, allow_unused=True) for k, w in weights.items()
            }
            reached[name] = "".join(key for key, found in gradients.items() if any(g is not None for g in found))
        raise StopIteration

    monkeypatch.setattr(JointStep, "__call__", probe)
    with pytest.raises(StopIteration):
        sgg.train(toy, tmp_path / "run", tiny.updated(FULL))

    classification = [prefix + name for prefix in ("", "fake_") for name in ("head", "objects", "predicates")]
    adversarial = {f"generator_{name}": "GD" for name in ("node", "edge", "global")}
    assert reached == dict.fromkeys(classification, "F") | adversarial | {"matching": "G"}


def test_the_generator_s_loss_does_not_train_the_discriminators(toy, tiny, tmp_path, monkeypatch):
    def norms(name):
        one_step = {"epochs": 1, "batch_size": 100, "gan": {"matching_weight": 0}}
        sgg.train(toy, tmp_path / name, tiny.updated(FULL | one_step), validate=False)
        losses = RunFolder(tmp_path / name).history()[0]["losses"]
        return [losses[f"{part}_gradient"] for part in ("network", "generator", "discriminator")]

    network, generator, discriminator = norms("plain")
    plain = sgg.training.step.generator_losses
    monkeypatch.setattr("sgg.training.step.generator_losses", lambda fake: {k: 3 * v for k, v in plain(fake).items()})

    assert norms("tripled") == pytest.approx([network, 3 * generator, discriminator], rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "targets", "expected"),
    [("mean", [1, 0, 0], 1), ("dnorm", [1, 0, 0], 3), ("dnorm", [0, 0, 0], 3), ("dnorm", [1, 1, 0], 1.5)],
)
def test_edge_losses_worked_by_hand(loss, targets, expected, full_run):
    network = sgg.load(full_run).predictor.network
    network.settings = network.settings.updated({"loss": loss})
    graphs = from_records([scene("aa", [])]).with_pairs(torch.tensor([[0, 1, 0], [1, 0, 1]]), torch.tensor(targets) - 1)
    undecided = Logits(torch.tensor([[0.0, 0, 0, 0], [0, 9, 9, 9]]), torch.zeros(3, 2))
    output = Output(torch.tensor([[0.0, 0, 0, 0], [99, 0, 0, 0]]), None, undecided, for_losses={})

    terms = network.losses(
        output,
        Inputs.of(graphs, torch.ones(1, 2), labels=torch.tensor([-1, 0]), has_photo=torch.tensor([True])),
        Targets.of(graphs, node_weight=torch.tensor([3, 1])),
    )

    losses = {name: float(total / divisor.clamp(min=1)) for name, (total, divisor) in terms.items()}
    assert losses == pytest.approx({"head": 0.75 * log(4), "objects": log(4), "predicates": expected * log(2)})


def test_a_term_is_one_mean_over_the_real_graphs_and_one_over_the_fakes():
    step = SimpleNamespace(fabric=SimpleNamespace(world_size=1))
    losses = {"own": Term(torch.tensor([1.0, 3, 10, 30]), torch.tensor([1.0, 1, 0, 4])), "plain": torch.tensor(7.0)}

    assert JointStep._means(step, losses, real_graphs=2) == {"own": 2, "fake_own": 10, "plain": 7}


def test_sampled_pairs_are_distinct_and_keep_to_their_limits():
    relations = [(0, "by", 1), (0, "on", 1), (2, "on", 2), (1, "on", 2)]
    graphs, generator = from_records([scene("aaaa", relations), scene("aa", [], "2")]), torch.Generator().manual_seed(0)

    def sample(budget=100, ratio=100):
        sampled = sample_pairs(graphs, budget=budget, background_ratio=ratio, generator=generator)
        pairs, targets = sampled.edge_index, sampled.edge_type + 1
        by_pair = dict(zip(map(tuple, pairs.T.tolist()), targets.tolist(), strict=True))
        assert len(by_pair) == len(targets)
        return by_pair

    everything = sample()
    assert len(everything) == 12 + 2
    assert {pair for pair, target in everything.items() if target} == {(0, 1), (1, 2)}
    assert {sample()[0, 1] for _ in range(20)} == {1, 2}
    assert len(sample(ratio=2)) == 2 + 4
    assert [target > 0 for target in sample(budget=2).values()] == [True, False, False, False]


def test_a_mirrored_graph_swaps_left_and_right_or_stays_as_it_is():
    swappable = scene(["left hand", "Right hand", "bright"], [(0, "to_the_left_of", 1), (1, "to_the_right_of", 0)])
    graphs = from_records([swappable, scene("ab", [(0, "turning left at", 1)], "2"), scene("a", [], "3")])
    mirror = Mirror(graphs.vocabulary.objects, graphs.vocabulary.predicates)

    mirrored, flipped = mirror(graphs, torch.tensor([True, True, False]))

    assert flipped.tolist() == [True, False, False]
    assert mirrored[0].triplets()[0] == ("Right hand", "to_the_right_of", "left hand")
    assert mirrored.boxes[:, 0].tolist() == [70] * 3 + [10] * 3
    assert mirrored[1].triplets() == graphs[1].triplets()


def fail_at(monkeypatch, owner, name, call, error):
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def counted(*arguments, **options):
        if next(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (JointStep, "__call__", 1),
        (JointStep, "__call__", 3),
        (JointStep, "__call__", 6),
        (RunFolder, "write_history", 1),
        (RunFolder, "write_history", 2),
        (loop, "save_checkpoint", 2),
    ],
)
def test_resuming_ends_with_the_weights_of_an_unbroken_run(
    owner, name, call, full_run, toy, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "STEPS_BETWEEN_CHECKPOINTS", 2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        fail_at(patch, owner, name, call, SystemExit())
        sgg.train(toy, tmp_path / "run", tiny.updated(FULL), resume=True)

    (leftover := tmp_path / "run/.partial-1.safetensors").touch()
    sgg.train(toy, tmp_path / "run", resume=True)

    assert_same_run(tmp_path / "run", full_run)
    assert not RunFolder(tmp_path / "run").checkpoint.exists()
    assert not leftover.exists()


def test_ctrl_c_in_the_first_epoch_leaves_a_usable_run(toy, tiny, tmp_path, monkeypatch, capsys):
    fail_at(monkeypatch, JointStep, "__call__", 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        sgg.train(toy, tmp_path / "run", tiny)

    assert sgg.load(tmp_path / "run").predict(toy.image_path[0], boxes=toy[0].boxes).num_edges
    assert "finished 0 of 2 epochs" in capsys.readouterr().err


def test_resuming_refuses_other_settings_and_other_graphs(full_run, toy, tiny):
    with pytest.raises(InputError, match="started with epochs = 2"):
        sgg.train(toy, full_run, tiny.updated(FULL | {"epochs": 3}), resume=True)
    with pytest.raises(InputError, match="other training or validation graphs"):
        sgg.train(replace(toy, boxes=toy.boxes + 1), full_run, resume=True)


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_last_good_weights(toy, tiny, tmp_path, monkeypatch):
    plain, kept = JointStep.losses, {}

    def poisoned(step, *arguments):
        terms = plain(step, *arguments)
        if (tmp_path / "run/metrics.jsonl").exists():
            kept.update({name: weight.clone() for name, weight in step.network.state_dict().items()})
            terms["discriminator"]["discriminator_edge"] *= torch.nan
        return terms

    monkeypatch.setattr(JointStep, "losses", poisoned)
    with pytest.raises(InputError, match=r"step 4: the term 'discriminator_edge' is nan.*weights of epoch 1"):
        sgg.train(toy, tmp_path / "run", tiny.updated(FULL))

    torch.testing.assert_close(sgg.load(tmp_path / "run", device="cpu").predictor.network.state_dict(), kept)


def test_the_epoch_that_validates_best_is_kept(toy, tiny, tmp_path, monkeypatch):
    recalls, weights = iter([10, 30, 20]), []

    def validate(self):
        weights.append({name: weight.detach().clone() for name, weight in self.step.network.named_parameters()})
        return {"predcls": dict.fromkeys(RECALLS, next(recalls))}

    monkeypatch.setattr(loop.Loop, "_validate", validate)
    sgg.train(toy, tmp_path / "run", tiny.updated({"epochs": 3}))

    kept = load_file(tmp_path / "run/weights.safetensors")
    torch.testing.assert_close({name: kept[name] for name in weights[1]}, weights[1], atol=0, rtol=0)


@pytest.mark.parametrize("augment", ["labels", "gan", "rand", "neigh", "oracle"])
def test_every_augmentation_trains_and_an_oracle_run_says_what_it_is(augment, toy, tiny, tmp_path):
    sgg.train(toy, tmp_path / "run", tiny.updated({"augment": augment, "epochs": 1}))

    assert ("fake_head" in RunFolder(tmp_path / "run").history()[0]["losses"]) == (augment != "labels")
    assert ("upper_bound" in sgg.load(tmp_path / "run").evaluate(toy)) == (augment == "oracle")


@pytest.mark.parametrize(("damage", "cause"), [(None, "no such image"), (0, "not an image"), (0.5, "unreadable image")])
def test_a_bad_image_is_named_before_anything_is_written(damage, cause, cli, toy, toy_folder, tiny, tmp_path):
    data = shutil.copytree(toy_folder, tmp_path / "data")
    image = next(data.rglob(f"{toy.in_split('val').image_id[0]}.*"))
    content = image.read_bytes()
    image.unlink() if damage is None else image.write_bytes(content[: int(damage * len(content))])

    outcome = cli("train", data, "--out", tmp_path / "run", "--backbone", tiny.backbone, "--vectors", tiny.vectors)

    assert outcome.status == 2
    assert f"{image}: {cause}" in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("epoch = 3", "no setting 'epoch'; nearest: 'epochs'"),
        ("epochs = 0", "epochs: Input should be greater than 0"),
        ("[gan]\npatch = 3", "gan: no setting 'patch'; nearest: 'patch_size'"),
        ("epochs: 3", "not valid TOML"),
        ("model = 'bert'", "the models are: open"),
    ],
)
def test_bad_settings_are_refused_by_name(config, message, cli, toy_folder, tmp_path):
    (tmp_path / "bad.toml").write_text(config, encoding="utf-8")

    outcome = cli("train", toy_folder, "--out", tmp_path / "run", "--config", tmp_path / "bad.toml")

    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_options_win_over_the_config_and_a_missing_validation_split_is_taken_from_training(cli, toy, tiny, tmp_path):
    write_graphs(toy.in_split("train"), tmp_path / "graphs.jsonl")
    (tmp_path / "small.toml").write_text("image_side = 32\nepochs = 9\n[gan]\nbank_size = 2", encoding="utf-8")
    sources = ("--backbone", tiny.backbone, "--vectors", tiny.vectors, "--config", tmp_path / "small.toml")

    outcome = cli("train", tmp_path, "--out", tmp_path / "run", "--epochs", 1, "--no-lee", *sources)

    stored = json.loads((tmp_path / "run/run.json").read_bytes())["settings"]
    assert (stored["image_side"], stored["epochs"], stored["lee"], stored["gan"]["bank_size"]) == (32, 1, False, 2)
    assert "has no val split" in outcome.err
    assert "val R@50" in outcome.err


def test_train_refuses_a_folder_that_holds_anything(full_run, toy, toy_folder, tiny):
    with pytest.raises(InputError, match="already holds a run"):
        sgg.train(toy, full_run, tiny)
    with pytest.raises(InputError, match="not an empty folder"):
        sgg.train(toy, toy_folder, tiny, resume=True)


@pytest.mark.slow
def test_the_paper_preset_completes_steps_with_the_gan(toy, toy_vectors, tmp_path):
    settings = sgg.PRESETS["paper"].updated({"vectors": str(toy_vectors), "epochs": 1, "batch_size": 2, **FULL})

    sgg.train(toy.in_split("train").select(range(4)), tmp_path / "run", settings, validate=False)

    assert RunFolder(tmp_path / "run").description().map_shape == (512, 37, 37)
    assert RunFolder(tmp_path / "run").history()[0]["losses"]["generator_gradient"] > 0


def test_the_working_directory_can_be_the_run_and_its_files_follow_the_umask(toy, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    sgg.train(toy, ".", tiny.updated({"epochs": 1}))

    assert sgg.load(".").settings.epochs == 1
    assert (tmp_path / "weights.safetensors").stat().st_mode == (tmp_path / "run.json").stat().st_mode


@pytest.mark.parametrize(
    ("change", "absent"),
    [
        ({"fake_weight": 0}, {"fake_head", "fake_objects", "fake_predicates"}),
        ({"gan": {"global_terms": False}}, {"generator_global", "discriminator_global"}),
        (
            {"gan": {"learned": False}},
            {
                f"{part}_{term}"
                for part in ("generator", "discriminator")
                for term in ("node", "edge", "global", "gradient")
            }
            | {"matching"},
        ),
        ({"gan": {"visual_conditioning": False}}, {"matching"}),
        ({"gan": {"adversarial_weight": 0}}, set()),
        ({"perturbed_boxes": "predicted", "spatial_masks": True}, set()),
    ],
)
def test_an_ablation_drops_its_terms_and_changes_the_result(change, absent, full_run, toy, tiny, tmp_path):
    sgg.train(toy, tmp_path / "run", tiny.updated(FULL | change))

    ablated, full = (RunFolder(path).history()[-1]["losses"] for path in (tmp_path / "run", full_run))

    assert set(full) - set(ablated) == absent
    assert ablated != {name: full[name] for name in ablated}


def test_a_run_as_config_trains_again_with_its_settings(cli, toy, toy_folder, tiny, tmp_path):
    sgg.train(toy, tmp_path / "first", tiny.updated({"epochs": 1, "dropout": 0.125, "lee": True}))
    command = "train", toy_folder, "--out", tmp_path / "again", "--config", tmp_path / "first", "--seed", "3"
    sources = [part for name in ("backbone", "detector", "vectors") for part in (f"--{name}", getattr(tiny, name))]

    assert "takes no --preset" in cli(*command, "--preset", "paper").err
    assert "name it with --vectors" in cli(*command).err
    assert cli(*command, *sources).status == 0
    assert sgg.load(tmp_path / "again").settings == sgg.load(tmp_path / "first").settings.updated({"seed": 3})
