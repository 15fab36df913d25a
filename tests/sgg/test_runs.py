import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import sgg
from graphs import InputError, Vocabulary, from_records, read_graphs, write_graphs
from graphs.core.records import to_records
from graphs.core.triplets import triplet_scores
from sgg.data.inputs import MAX_OBJECTS
from sgg.prediction.stream import stream


@pytest.fixture(scope="module")
def run(full_run):
    return sgg.load(full_run)


@pytest.fixture
def copied(full_run, tmp_path):
    return shutil.copytree(full_run, tmp_path / "copied")


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_evaluate_gives_what_score_gives_on_the_output_of_predict(task, cli, full_run, toy_folder, tmp_path):
    evaluated = cli("evaluate", full_run, toy_folder, "--task", task, "--json").json

    for flags in ([], ["--unconstrained"]):
        cli("predict", full_run, toy_folder, "--task", task, "--split", "test", "--out", tmp_path / "out.jsonl", *flags)
        scored = cli("score", toy_folder, tmp_path / "out.jsonl", "--json").json
        for subset in ("all", "zero_shot", "10_shot", "100_shot"):
            keys = [key for key in scored[subset] if key.startswith("ng") == bool(flags)]
            assert [evaluated[subset][key] for key in keys] == [scored[subset][key] for key in keys]


@pytest.mark.parametrize("unconstrained", [False, True])
def test_the_relations_kept_are_the_best_of_all_in_order(unconstrained, run, toy):
    (beliefs,) = stream(run.predictor, toy.select([0]), task="sgcls")

    best = beliefs.ranked(top=9, unconstrained=unconstrained)

    offered = beliefs.predicates if unconstrained else beliefs.predicates.amax(dim=1, keepdim=True)
    every_score = beliefs.graphs.score[beliefs.pairs].prod(dim=0)[:, None] * offered
    torch.testing.assert_close(
        triplet_scores(best.score, best.edge_index, best.edge_score).float(), every_score.flatten().topk(9).values
    )


def test_a_moved_run_loads_without_its_sources_and_holds_no_path(run, copied, toy, tiny):
    moved = sgg.load(copied.rename(copied.with_name("moved")))

    assert moved.evaluate(toy, task="predcls") == run.evaluate(toy, task="predcls")
    assert moved.predictor.encoder.backbone.name.startswith(str(copied.with_name("moved")))
    assert str(Path(tiny.backbone).parent) not in (copied.with_name("moved") / "run.json").read_text(encoding="utf-8")


def test_another_class_order_gives_the_same_scores(run, toy):
    backwards = toy.in_vocabulary(Vocabulary(toy.vocabulary.objects[::-1], toy.vocabulary.predicates[::-1]))

    assert run.evaluate(backwards, task="predcls")["all"] == pytest.approx(run.evaluate(toy, task="predcls")["all"])


def test_a_label_that_the_run_never_saw_is_missed_unless_it_is_given(run, toy, capsys):
    line = next(to_records(toy.in_split("test")))
    line["objects"] = [item | {"label": "unicorn"} for item in line["objects"][:2]]
    line["relations"] = [{"subject": 0, "predicate": "on", "object": 1}]

    named, given = (run.evaluate(from_records([line]), task=task) for task in ("sgcls", "predcls"))

    assert (named["all"]["ngR@100"], named["zero_shot"]["relations"]) == (0, len(line["relations"]))
    assert given["all"]["ngR@100"] > 0
    assert "cannot say 'unicorn'" in capsys.readouterr().err


def test_one_image_gives_back_the_user_s_boxes_and_labels(run, toy):
    boxes = [[40.5, 30, 90, 95], [0, 80, 5000, 375], [3, 3, 20, 20]]

    graph = run.predict(toy.image_path[0], boxes=boxes, labels=["Person", None, "dog"])

    nodes = [node for _, node in graph.to_networkx().nodes(data=True)]
    assert [list(node["box"]) for node in nodes] == boxes
    assert [(node["label"], node["score"]) for node in nodes[::2]] == [("person", 1), ("dog", 1)]
    assert 0 < nodes[1]["score"] < 1
    with Image.open(toy.image_path[0]) as picture:
        from_memory = run.predict(picture, boxes=torch.tensor(boxes).numpy(), labels=["person", None, "dog"])
    assert torch.equal(from_memory.edge_score, graph.edge_score)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"boxes": [[0, 0, 9, 9]], "labels": []}, "1 boxes, but 0 labels"),
        ({"labels": ["dog"]}, "need their boxes"),
        ({"boxes": [], "top": 0}, "top must be at least 1"),
        ({"boxes": [[0, 0, 9]]}, r"objects\[0\]\.box"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "must be in pixels"),
        ({"boxes": [[0, 0, 9, 9]] * (MAX_OBJECTS + 1)}, "the limit is 400"),
    ],
)
def test_bad_input_for_one_image_names_its_cause(given, message, run, toy):
    with pytest.raises(InputError, match=message):
        run.predict(toy.image_path[0], **given)


@pytest.mark.parametrize("option", [{"task": "PredCls"}, {"protocol": "Strict"}, {"batch_size": 0}])
def test_options_from_python_are_checked_as_on_the_command_line(option, run, full_run, toy):
    with pytest.raises(InputError, match=next(iter(option))):
        run.evaluate(toy, **option)
    with pytest.raises(InputError, match="device is 'gpu'"):
        sgg.load(full_run, device="gpu")


def without_a_tensor(path):
    weights = load_file(path)
    del weights["object_head.bias"]
    save_file(weights, path)


def from_the_future(path):
    path.write_text(json.dumps({"format_version": 99}), encoding="utf-8")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", Path.unlink, "is not a run"),
        ("run.json", cut_short, "run.json is damaged"),
        ("run.json", from_the_future, "format_version is 99"),
        ("knowledge.safetensors", Path.unlink, "knowledge.safetensors is missing"),
        ("weights.safetensors", Path.unlink, "weights.safetensors is missing"),
        ("weights.safetensors", cut_short, "weights.safetensors is damaged"),
        ("weights.safetensors", without_a_tensor, "object_head.bias"),
        ("backbone", shutil.rmtree, "backbone is missing"),
        ("backbone/model.safetensors", cut_short, "not the files that the run"),
    ],
)
def test_an_incomplete_run_gives_one_message(name, damage, message, cli, copied, toy_folder):
    damage(copied / name)

    outcome = cli("evaluate", copied, toy_folder)

    assert (outcome.status, outcome.err.count("\n"), message in outcome.err) == (2, 1, True), outcome.err


def test_predict_takes_boxes_alone_and_draws_under_safe_names(cli, full_run, toy, tmp_path):
    boxes = [{"box": box} for box in toy[0].boxes.tolist()]
    lines = [{"id": "../a/b", "image": toy.image_path[0], "objects": boxes}, {"id": "none", "image": toy.image_path[1]}]
    write_graphs(from_records(lines), tmp_path / "in.jsonl")

    outcome = cli(
        "predict",
        full_run,
        tmp_path / "in.jsonl",
        "--out",
        tmp_path / "out.jsonl",
        "--draw",
        tmp_path / "drawn",
        "--top",
        5,
        "--threshold",
        0,
    )

    predicted = read_graphs(tmp_path / "out.jsonl")
    assert (predicted.image_path, predicted.edge_ptr.tolist()) == (toy.image_path[:2], [0, 5, 5])
    assert predicted[0].triplets()[0][1] in outcome.out
    assert len(list((tmp_path / "drawn").glob("*.png"))) == 2
    assert "has no label" in cli("predict", full_run, tmp_path / "in.jsonl", "--task", "predcls").err


def test_predict_overwrites_no_input(cli, full_run, toy_folder, toy):
    assert "is an input" in cli("predict", full_run, toy_folder, "--out", toy_folder / "graphs.jsonl").err
    assert "is an input" in cli("predict", full_run, toy_folder, "--out", full_run / "metrics.jsonl").err


def test_help_loads_no_heavy_library():
    check = "import sys, run; sys.exit(bool({'torch', 'numpy', 'matplotlib', 'pydantic'} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", check], cwd=Path(sgg.__file__).parents[1]).returncode == 0


def edit_settings(run, **changes):
    stored = json.loads((run / "run.json").read_bytes())
    stored["settings"] |= changes
    (run / "run.json").write_text(json.dumps(stored), encoding="utf-8")


@pytest.mark.parametrize("name", ["vectors", "detector", "backbone"])
@pytest.mark.parametrize("path", ["./secret.txt", "hf:./secret.txt", "../elsewhere/secret.txt"])
def test_a_run_cannot_name_a_file_outside_itself(name, path, copied, monkeypatch):
    monkeypatch.chdir(copied.parent)
    Path("secret.txt").write_bytes(b"password")
    edit_settings(copied, **{name: path})

    with pytest.raises(InputError, match=f"its {name} .* is a path outside the run"):
        sgg.load(copied)


@pytest.mark.parametrize("change", [{"node_width": 4_000_000}, {"hidden_width": 10**9}, {"object_layers": 10**9}])
def test_layers_far_larger_than_the_weights_are_never_filled(change, copied, monkeypatch):
    sizes, plain = [0], torch.nn.init.kaiming_uniform_
    monkeypatch.setattr(
        "torch.nn.init.kaiming_uniform_",
        lambda weight, **options: sizes.append(weight.numel()) or plain(weight, **options),
    )
    edit_settings(copied, **change)

    with pytest.raises(InputError, match=r"does not fit the run's settings|less than or equal to 64"):
        sgg.load(copied)
    assert max(sizes) < 10**6


def test_a_backbone_s_own_code_is_never_offered(tiny_backbone, toy, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}), "utf-8"
    )
    monkeypatch.setattr("builtins.input", lambda question: pytest.fail(question))

    with pytest.raises(InputError, match="its own Python code, which is never run"):
        sgg.train(toy, tmp_path / "run", tiny.updated({"backbone": str(folder)}))


def test_too_many_names_or_pairs_are_refused_at_once(toy, for_model, run, tmp_path, monkeypatch):
    line = next(to_records(toy.in_split("train")))
    many = [
        line | {"id": n, "objects": [item | {"label": f"{n} {row}"} for row, item in enumerate(line["objects"])]}
        for n in range(1500)
    ]
    with pytest.raises(InputError, match=r"classes, and the limit of Hiker is 3,000"):
        sgg.train(from_records(many), tmp_path / "run", for_model("hiker"))

    monkeypatch.setattr("sgg.networks.two_stage._HELD_VALUES", 100 * (1 + len(run.vocabulary.predicates)))
    with pytest.raises(InputError, match="11 objects, and the limit is 10 in one image, with this model"):
        sgg.load(run.folder.path).predict(toy.image_path[0], boxes=[[0, 0, 9, 9]] * 11)
