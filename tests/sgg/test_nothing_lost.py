"""`predict` and `train` destroy no file, and give back what they were given."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import sgg
from graphs import InputError, from_records, read_graphs, write_graphs
from graphs.core.triplets import triplet_scores
from sgg.runs.folder import RunFolder
from sgg.training.loop import Loop


@pytest.fixture
def photos(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, path in zip(("a.jpg", "b.jfif"), toy.image_path, strict=False):
        shutil.copy(path, f"photos/{name}")


@pytest.mark.parametrize(
    ("option", "target", "victim"), [("--out", "graphs.jsonl", "graphs.jsonl"), ("--draw", ".", "a.png")]
)
def test_predict_replaces_only_its_own_unedited_files(option, target, victim, photos, cli, full_run):
    command = "predict", full_run, "photos/a.jpg", option, target
    Path(victim).write_bytes(b"precious")

    assert (cli(*command).status, Path(victim).read_bytes()) == (2, b"precious")
    assert [cli(*command, *flags).status for flags in (["--force"], [])] == [0, 0]
    Path(victim).write_bytes(Path(victim).read_bytes() + b"\n")
    assert "--force" in cli(*command).err


def test_a_photo_is_never_the_graph_file(photos, cli, full_run):
    assert "--draw makes pictures" in cli("predict", full_run, "--out", "photos/a.jpg", "photos/b.jfif", "--force").err


def test_photos_that_join_a_folder_of_predictions_are_predicted(photos, cli, full_run):
    command = "predict", full_run, "photos", "--out", "photos/graphs.jsonl"
    cli(*command)
    Image.open("photos/a.jpg").save("photos/c.png")

    assert cli(*command).status == 0
    assert read_graphs("photos/graphs.jsonl").image_id == ["a", "b", "c"]


def test_given_scores_labels_and_keys_come_back_and_the_scores_weigh(photos, cli, full_run):
    objects = [
        {"label": "plate", "box": [5, 5, 90, 60], "score": 0.001, "track_id": 3},
        {"label": "Wine Glass", "box": [20, 20, 60, 90], "score": 0.95},
        {"label": "table", "box": [0, 80, 200, 150], "score": 0.9},
    ]
    stale = [{"subject": 0, "predicate": "on", "object": 1, "note": "of a relation that is not kept"}]
    line = {"id": "a", "image": "photos/a.jpg", "camera": "door", "objects": objects, "relations": stale}
    Path("in.jsonl").write_text(json.dumps(line), encoding="utf-8")

    for name, options in (("given", []), ("bare", ["--task", "sgdet"])):
        assert cli("predict", full_run, "in.jsonl", "--out", f"{name}.jsonl", *options).status == 0

    given, bare = (json.loads(Path(f"{name}.jsonl").read_bytes()) for name in ("given", "bare"))
    assert (given["objects"], given["camera"], bare["camera"]) == (objects, "door", "door")
    assert [{row["subject"], row["object"]} for row in given["relations"][:2]] == [{1, 2}] * 2
    assert "note" not in json.dumps([given, bare]) and "track_id" not in json.dumps(bare)
    columns = {
        name: [item[key] for item in objects]
        for name, key in (("boxes", "box"), ("labels", "label"), ("scores", "score"))
    }
    graph = sgg.load(full_run).predict("photos/a.jpg", **columns)
    assert graph.triplets() == read_graphs("given.jsonl")[0].triplets()
    assert triplet_scores(graph.score, graph.edge_index, graph.edge_score).diff().max() <= 0


def test_a_forced_training_replaces_a_run_whole_and_keeps_all_else(full_run, toy, tiny, tmp_path):
    folder = shutil.copytree(full_run, tmp_path / "run")
    (folder / "notes.txt").write_bytes(b"mine")

    with pytest.raises(InputError, match="is an input"):
        sgg.train(toy, folder, start_from=folder, force=True)
    sgg.train(toy, folder, tiny.updated({"epochs": 1, "augment": "none"}), force=True)

    assert (len(sgg.load(folder).folder.history()), (folder / "notes.txt").read_bytes()) == (1, b"mine")
    assert not RunFolder(folder).gan.exists()


@pytest.mark.parametrize(("owner", "step"), [(RunFolder, "create"), (Loop, "run")])
def test_two_trainings_into_one_folder_never_mix(owner, step, toy, tiny, tmp_path, monkeypatch):
    plain = getattr(owner, step)
    weights = []

    def after_the_other(*arguments, **options):
        monkeypatch.setattr(owner, step, plain)
        sgg.train(toy, tmp_path, tiny.updated({"epochs": 1, "seed": 11}), force=True)
        weights.append(RunFolder(tmp_path).weights.read_bytes())
        plain(*arguments, **options)

    monkeypatch.setattr(owner, step, after_the_other)
    with pytest.raises(InputError, match="another command"):
        sgg.train(toy, tmp_path, tiny.updated({"epochs": 1}), force=True)

    assert [RunFolder(tmp_path).weights.read_bytes()] == weights


def test_train_names_all_broken_images_at_once(toy_folder, cli, config_file, tmp_path):
    data = shutil.copytree(toy_folder, tmp_path / "data")
    absent, empty, cut = map(Path, read_graphs(data / "graphs.jsonl").in_split("train").image_path[:3])
    absent.unlink()
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:2000])

    message = cli("train", data, "--out", tmp_path / "run", "--config", config_file).err

    assert [name in message for name in ("3 broken images", absent.name, empty.name, cut.name)] == [True] * 4


def test_resume_notices_replaced_images_and_lost_weights(toy_folder, tiny, tmp_path, monkeypatch):
    dataset = read_graphs(shutil.copytree(toy_folder, tmp_path / "data") / "graphs.jsonl")
    folder, train_epoch = RunFolder(tmp_path / "run"), Loop._train_epoch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "_train_epoch", lambda loop: 1 / 0 if loop.position.history else train_epoch(loop))
        sgg.train(dataset, folder.path, tiny)
    folder.weights.unlink()
    with pytest.raises(InputError, match="--resume` finishes"):
        sgg.load(folder.path)

    sgg.train(dataset, folder.path, resume=True)

    sgg.load(folder.path).folder.weights.unlink()
    for call in (lambda: sgg.load(folder.path), lambda: sgg.train(dataset, folder.path, resume=True)):
        with pytest.raises(InputError, match="restore it, or train again"):
            call()
    Image.open(path := dataset.in_split("train").image_path[0]).rotate(180).save(path)
    with pytest.raises(InputError, match="some were replaced"):
        sgg.train(dataset, folder.path, resume=True)


def test_directions_are_learned_whatever_their_names_and_flips_are_not_inherited(toy, tiny, tmp_path):
    def line(number):
        boxes = [[10 + number, 20, 50 + number, 60], [120, 20 + number, 170, 90]]
        rows = [{"subject": 0, "predicate": "leftOf", "object": 1}, {"subject": 1, "predicate": "rightOf", "object": 0}]
        objects = [{"label": "dog", "box": box} for box in boxes]
        return {"id": number, "image": toy.image_path[number], "split": "train", "objects": objects, "relations": rows}

    graphs = from_records(map(line, range(32)))
    sgg.train(graphs, tmp_path / "flipped", tiny.updated({"flip": True, "epochs": 1}), validate=False)
    settings = RunFolder(tmp_path / "flipped").description().handed_down.updated({"epochs": 8, "learning_rate": 0.01})
    sgg.train(graphs, tmp_path / "run", settings, start_from=tmp_path / "flipped", validate=False)

    assert not sgg.Settings().flip
    assert sgg.load(tmp_path / "run").evaluate(graphs, split="train", task="predcls")["all"]["R@20"] == 100


def test_score_gives_no_table_without_the_constraint_for_predictions_made_with_it(cli, full_run, toy, tmp_path):
    write_graphs(toy.in_split("test")[:2], data := tmp_path / "graphs.jsonl")
    cli("predict", full_run, data, "--out", tmp_path / "out.jsonl")

    printed = " ".join(cli("score", data, tmp_path / "out.jsonl").out.split())

    assert "PredCls recall, standard protocol, in percent, with the graph constraint" in printed
    assert "No table without the graph constraint" in printed
    assert cli("score", data, tmp_path / "out.jsonl", "--json").json["all"]["ngR@50"] is None
