"""The promises that every model keeps."""

import sys
from dataclasses import replace

import pytest
import torch

import sgg
from graphs import InputError, from_records
from graphs.core.records import to_records
from sgg.models import MODELS
from sgg.prediction.stream import stream
from sgg.training.loop import Loop

TWO_STAGE = [name for name in MODELS if name != "egtr"]
AS_PUBLISHED = {
    "refine_head": False,
    "pair_geometry": False,
    "pair_labels": False,
    "pair_rivalry": False,
    "pair_similarity": False,
    "pad_images": True,
}
EVERYTHING = {"norm": "nrm-peak", "lee": True, "spatial_masks": True, "edge_patch": 2, "frequency_bias": True}


@pytest.fixture(
    scope="module",
    params=[
        *((name, form) for name in MODELS for form in ("published", "everything")),
        *((name, "tokens") for name in TWO_STAGE),
    ],
    ids="-".join,
)
def trained(request, toy, for_model, tiny_owl, tmp_path_factory):
    """A loaded run, and the predictor that training itself ended with."""
    name, form = request.param
    folder, loops, run = tmp_path_factory.mktemp("model") / name, [], Loop.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "run", lambda loop: (loops.append(loop), run(loop)))
        changes = AS_PUBLISHED if form == "published" else EVERYTHING
        if form == "tokens":  # the default encoder, with both papers
            owl = {"backbone": str(tiny_owl), "detector": str(tiny_owl), "detections": 12}
            changes = owl | {"norm": "nrm", "lee": True, "augment": "graphn", "flip": True, "epochs": 1}
        sgg.train(toy, folder, for_model(name, **changes), validate=False)
    return sgg.load(folder), loops[0].predictor


@pytest.fixture
def run(trained):
    return trained[0]


def beliefs(predictor, graphs, task, **options):
    """Boxes, labels, their scores, and the probabilities of all pairs' predicates."""
    parts = [
        (p.graphs.boxes, p.graphs.y, p.graphs.score, p.predicates)
        for p in stream(predictor, graphs, task=task, **options)
    ]
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def test_batch_size_and_batch_mates_change_nothing(run, toy):
    for task in run.predictor.tasks:
        together, alone = (beliefs(run.predictor, toy.select(range(5)), task, batch_size=size) for size in (5, 1))

        assert len(together[3]) > 20
        torch.testing.assert_close(together[0], alone[0], atol=0.011, rtol=0)  # boxes are rounded to hundredths
        torch.testing.assert_close(together[1:], alone[1:])


def test_what_the_task_must_predict_does_not_leak_in(run, toy):
    graphs = toy.select(range(4))
    blind = {"predcls": graphs.with_relations(torch.arange(0))}
    blind["sgcls"] = replace(blind["predcls"], y=torch.zeros_like(graphs.y))
    blind["sgdet"] = graphs.with_objects(graphs.y < 0)

    for task in run.predictor.tasks:
        found, expected = (beliefs(run.predictor, given, task) for given in (blind[task], graphs))
        torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_saving_and_loading_change_nothing(trained, toy):
    loaded, in_memory = trained[0].predictor, trained[1]

    for task in loaded.tasks:
        found, expected = (beliefs(predictor, toy.select(range(3)), task) for predictor in (loaded, in_memory))
        torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_chunks_of_pairs_change_nothing(run, toy, monkeypatch):
    if run.settings.model == "egtr":
        pytest.skip("its pairs go through at once")
    whole = [beliefs(run.predictor, toy.select(range(2)), task) for task in ("sgcls", "sgdet")]

    monkeypatch.setattr(run.predictor.network, "pairs_per_chunk", 30)
    monkeypatch.setattr(run.predictor.network, "patches_per_chunk", 7)

    torch.testing.assert_close(
        [beliefs(run.predictor, toy.select(range(2)), task) for task in ("sgcls", "sgdet")], whole
    )


def test_features_have_a_row_for_each_object_and_relation(run, toy):
    few, many = (run.predict(toy.image_path[0], top=top, unconstrained=True, features=True) for top in (3, 40))

    assert (len(many.x), len(many.edge_attr)) == (many.num_nodes, many.num_edges)
    assert torch.equal(few.edge_attr, many.edge_attr[:3])
    same_pair = (many.edge_index[:, :, None] == many.edge_index[:, None]).all(dim=0)
    assert torch.cdist(many.edge_attr, many.edge_attr, p=1)[same_pair].max() == 0


def test_reweighting_and_debiasing_apply_or_are_refused(run, toy):
    graphs, task = toy.select(range(2)), run.predictor.tasks[0]
    plain = beliefs(run.predictor, graphs, task)

    for change in ({"reweight": 2}, {"debias": "tde"}, {"debias": "te"}):
        if "debias" in change and run.settings.model in ("freq", "egtr"):
            with pytest.raises(InputError, match="no context"):
                replace(run.predictor, **change)
            continue
        *objects, predicates = beliefs(replace(run.predictor, **change), graphs, task)
        torch.testing.assert_close(objects, plain[:3], atol=0, rtol=0)
        assert predicates.isfinite().all()
        assert not torch.allclose(predicates, plain[3], atol=0, rtol=0.01)


def test_reordering_the_objects_reorders_the_result(run, toy):
    if run.settings.model == "egtr":
        with pytest.raises(InputError, match="Egtr does sgdet alone"):
            run.predict(toy.image_path[0], boxes=toy[0].boxes)
        return
    graph = toy[0]
    boxes = graph.boxes + torch.arange(len(graph.boxes))[:, None] / 7  # distinct centres

    forward, backward = (run.predict(graph.image_path, boxes=given, top=10**4) for given in (boxes, boxes.flip(0)))

    def by_pair(predicted, pairs):
        return dict(zip(map(tuple, pairs.T.tolist()), predicted.edge_score.tolist(), strict=True))

    assert backward.labels() == forward.labels()[::-1]
    assert by_pair(backward, len(boxes) - 1 - backward.edge_index) == pytest.approx(
        by_pair(forward, forward.edge_index), abs=1e-5
    )


@pytest.mark.parametrize("objects", [0, 1, 2])
def test_zero_one_and_two_objects_are_predicted(run, toy, objects):
    if run.settings.model == "egtr":  # it always gives all its queries
        truth = toy.select([0]).with_objects(torch.arange(toy[0].num_nodes) < objects)
        assert (run.evaluate(truth, split=truth.split[0])["coverage"]["boxes"] is None) == (objects == 0)
        return
    predicted = run.predict(toy.image_path[0], boxes=[[5, 5, 5, 5], [-9, 3, 900, 80]][:objects])

    assert (predicted.num_nodes, predicted.num_edges) == (objects, objects * (objects - 1))
    assert predicted.edge_score.isfinite().all()


@pytest.mark.parametrize("model", MODELS)
def test_a_model_learns_a_few_graphs_by_heart(model, toy, for_model, teachable_detector, tmp_path):
    few = toy.in_split("train").select(range(2))
    wider = {"node_width": 64, "hidden_width": 32, "predicate_width": 64, "dropout": 0, "node_dropout": 0}
    pace = {"epochs": 3 if model == "hiker" else 2, "learning_rate": 0.01}
    if model == "egtr":
        pace = {"epochs": 10, "learning_rate": 0.004, "region_rate_factor": 0.7, "gradient_clip": 5, "image_side": 32}
        pace["backbone"] = str(teachable_detector)
    settings = for_model(model, augment="none", flip=False, batch_size=2, true_label_share=0.5, **wider, **pace)

    sgg.train(few.select([0, 1] * 50), tmp_path / "run", settings, validate=False)

    lowest = 75 if model == "egtr" else 90  # it has to find the boxes too
    assert sgg.load(tmp_path / "run").evaluate(few, split="train")["all"]["R@20"] >= lowest


@pytest.mark.parametrize("model", MODELS)
def test_graphs_with_no_object_one_object_or_no_relation_train(model, toy, for_model, tmp_path):
    lines = list(to_records(toy.in_split("train").select(range(5))))
    for line, objects in zip(lines, [0, 1, 2], strict=False):
        line.update(objects=line["objects"][:objects], relations=[])
    lines[3].update(relations=[{"subject": 0, "predicate": "on", "object": 0}])
    settings = for_model(model, batch_size=1, epochs=1, augment="graphn", **EVERYTHING)

    sgg.train(from_records(lines), tmp_path / "run", settings, validate=False)
    tuned = sgg.load(tmp_path / "run").settings.updated({"task": "sgdet", "epochs": 1})
    sgg.train(from_records(lines), tmp_path / "tuned", tuned, start_from=tmp_path / "run", validate=False)

    for name in ("run", "tuned"):
        assert sgg.load(tmp_path / name).evaluate(from_records(lines), split="train")["all"]["images"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("model", TWO_STAGE)
@pytest.mark.parametrize(
    ("augment", "norm"),
    [("labels", "in"), ("gan", "snr"), ("rand", "nrm"), ("neigh", "nrm-peak"), ("graphn", "none"), ("oracle", "snr")],
)
def test_a_two_stage_model_takes_every_augmentation_and_norm(model, augment, norm, toy, for_model, tmp_path):
    sgg.train(toy, tmp_path / "run", for_model(model, augment=augment, norm=norm, lee=norm != "in", epochs=1))

    run = sgg.load(tmp_path / "run")

    assert [0 <= run.evaluate(toy, task=task)["all"]["R@50"] <= 100 for task in run.predictor.tasks] == [True] * 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"augment": "gan"}, "reads neither labels"), ({"task": "sgcls"}, "one task"), ({"pad_images": True}, "padding")],
)
def test_egtr_refuses_what_it_cannot_do_before_it_starts(change, reason, toy, for_model, tiny_backbone, tmp_path):
    with pytest.raises(InputError, match=reason):
        sgg.train(toy, tmp_path / "run", for_model("egtr").updated(change))
    with pytest.raises(InputError, match="built on a DETR"):
        sgg.train(toy, tmp_path / "run", for_model("egtr", backbone=str(tiny_backbone)))

    assert not (tmp_path / "run").exists()


OWN_MODEL = """
from sgg.models.imp import IterativeMessagePassing

class Mine(IterativeMessagePassing):
    defaults, chosen_by = {"hidden_width": 6}, ("mR@20",)
"""


def test_a_user_s_model_trains_by_its_name_and_loads_only_when_named_again(
    cli, toy_folder, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(MODELS, "data", dict(MODELS.data))
    (tmp_path / "my_models.py").write_text(OWN_MODEL, encoding="utf-8")
    (tmp_path / "small.toml").write_text("image_side = 64\nepochs = 1", encoding="utf-8")
    named, sources = ("--model", "my_models:Mine"), ("--backbone", tiny.backbone, "--vectors", tiny.vectors)
    assert cli("train", toy_folder, "--out", "run", "--config", "small.toml", *named, *sources).status == 0
    mine = MODELS.pop("my_models:Mine")
    del sys.modules["my_models"]

    for command in (["evaluate", "run", toy_folder], ["train", toy_folder, "--from", "run", "--out", "child"]):
        assert "--model MODULE:CLASS" in cli(*command).err
    assert "my_models" not in sys.modules
    run = sgg.load("run", model=mine)
    assert (run.settings.hidden_width, "mR@20" in run.folder.history()[0]["validation"]["sgcls"]) == (6, True)
    assert cli("evaluate", "run", toy_folder, *named).status == 0
    assert "no subclass" in cli("evaluate", "run", toy_folder, "--model", "json:JSONDecoder").err
