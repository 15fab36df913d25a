"""An export gives `predict`'s graph, without torch."""

import copy
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import ExifTags, Image

import sgg
from graphs import InputError, from_records
from graphs.images import reading
from sgg.export import export
from sgg.export import predict as script
from sgg.export.tracing import AfterTower

ONLY_THREE_PACKAGES = """
import runpy, sys
class Guard:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {"onnxruntime", "numpy", "PIL", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Guard())
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ODD_NAME = "'\\exit(3)é{0}"


def printed(folder, photo):
    command = [sys.executable, "-c", ONLY_THREE_PACKAGES, folder / "predict.py", photo]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def model_in(folder, monkeypatch):
    monkeypatch.setattr(script, "__file__", str(folder / "predict.py"))
    return script.Model()


def assert_same(got, graph):
    """To rounding, which may swap near ties: so rows are matched by what they say."""

    def keyed(record):
        keys = [(item["label"], *item["box"]) for item in record["objects"]]
        rows = [
            min(range(len(wanted["objects"])), key=lambda row: distance(key, wanted["objects"][row])) for key in keys
        ]
        return rows, {
            (rows[item["subject"]], item["predicate"], rows[item["object"]]): [item["score"], item["triplet_score"]]
            for item in record["relations"]
        }

    def distance(key, item):
        return 1e6 * (key[0] != item["label"]) + np.abs(np.subtract(key[1:], item["box"])).max()

    wanted = json.loads(graph.to_json())
    (rows, relations), (_, true_relations) = keyed(got), keyed(wanted)
    assert got.keys() - {"objects", "relations"} == {"id", "image", "width", "height"}
    assert all(got[key] == wanted[key] for key in ("id", "image", "width", "height"))
    assert sorted(rows) == list(range(len(wanted["objects"])))
    for item, row in zip(got["objects"], rows, strict=True):
        assert distance((item["label"], *item["box"]), wanted["objects"][row]) < 0.02
        assert item["score"] == pytest.approx(wanted["objects"][row]["score"], rel=5e-3)
    assert relations.keys() == true_relations.keys()
    for key, scores in relations.items():
        assert scores == pytest.approx(true_relations[key], rel=1e-2)
    ranks = [item["triplet_score"] for item in got["relations"]]
    assert ranks == sorted(ranks, reverse=True)


@pytest.fixture(scope="module")
def photo(toy, tmp_path_factory):
    """Stored on its side."""
    path, tags = tmp_path_factory.mktemp("photos") / "a photo.jpg", Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    reading.read_image(toy.image_path[0]).resize((110, 200)).save(path, exif=tags)
    return path


@pytest.fixture(scope="module")
def exported(open_run, cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert cli("export", open_run, "--out", folder).status == 0
    return folder


def test_the_script_prints_predict_s_graph_without_torch(exported, open_run, photo):
    result = printed(exported, photo)

    (line,) = result.stdout.splitlines()
    graph = sgg.load(open_run).predict(photo)
    assert (result.returncode, result.stderr, graph.num_nodes, graph.num_edges) == (0, "", 12, 100)
    assert_same(json.loads(line), graph)
    assert from_records([json.loads(line)]).image_size.tolist() == [[200, 110]]


def test_chosen_names_are_baked_in_and_stay_data(open_run, toy_vectors, photo, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sgg.data.synonyms._LOOKALIKE", -1)  # so that "pup" has a synonym
    run = sgg.load(open_run, vectors=str(toy_vectors))
    names = {
        "classes": [ODD_NAME, "pup", run.vocabulary.objects[3]],
        "predicates": list(run.vocabulary.predicates[2:0:-1]),
    }
    for kind, chosen in names.items():
        (tmp_path / kind).write_text("\n".join(chosen), encoding="utf-8")

    options = [part for kind in names for part in (f"--{kind}", tmp_path / kind)]
    assert cli("export", open_run, "--out", tmp_path, "--vectors", toy_vectors, *options).status == 0

    graph, stored = run.predict(photo, **names), json.loads((tmp_path / "names.json").read_bytes())
    assert {ODD_NAME, "pup"} <= set(graph.labels())
    assert run.with_names(**names).predictor.names_to_find.synonyms.borrowed.any()
    assert_same(json.loads(printed(tmp_path, photo).stdout), graph)
    assert {kind: sorted(stored[kind]) for kind in names} == {kind: sorted(names[kind]) for kind in names}
    assert "exit(3)" not in (tmp_path / "predict.py").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("owl", "changes", "options"),
    [
        ("tiny_owlv2", {"runtime": "int8", "detections": 100}, {}),
        ("tiny_owlv2", {"norm": "snr", "lee": True}, {"reweight": 1, "debias": "tde"}),
        ("tiny_owl", {"norm": "in", "image_side": 96, "detector_side": 96}, {}),
    ],
)
def test_other_settings_give_predict_s_graph_for_any_number_of_objects(
    owl, changes, options, on_owl, toy, tmp_path, request, monkeypatch
):
    """The padding of a flatter photo hides more of the tokens."""
    owl = str(request.getfixturevalue(owl))
    sgg.train(toy, tmp_path / "run", on_owl.updated({"backbone": owl, "detector": owl, "epochs": 1, **changes}))
    run = sgg.load(tmp_path / "run", **options)
    run = run.with_names(classes=run.vocabulary.objects[:2])

    export(run, tmp_path)

    model, counts = model_in(tmp_path, monkeypatch), set()
    for row, size in enumerate([(120, 120), (201, 110), (90, 200)]):
        reading.read_image(toy.image_path[row]).resize(size).save(path := tmp_path / f"{row}.png")
        assert_same(model(path), graph := run.predict(path))
        counts.add(graph.num_nodes)
    assert len(counts) > 1 or "detections" not in changes


def test_a_run_that_learned_from_no_photo_exports(on_owl, toy, photo, tmp_path, monkeypatch):
    sgg.train(replace(toy, image_path=[""] * len(toy)), tmp_path / "run", on_owl.updated({"epochs": 1}))

    export(run := sgg.load(tmp_path / "run"), tmp_path)

    assert_same(model_in(tmp_path, monkeypatch)(photo), run.predict(photo))


def test_the_script_asks_for_exact_sums_just_where_they_overflow(on_owl, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sgg.features.owl.detector.int8_runtime", lambda: "int8")
    sgg.train(toy, tmp_path / "run", on_owl.updated({"epochs": 1, "runtime": "int8"}))
    export(sgg.load(tmp_path / "run"), tmp_path)
    assert script.overflows(Mock(run=lambda *_: [np.full((64, 64), 32 * 32767)]))
    assert not script.overflows(Mock(run=lambda _, given: [given["a"].astype(int) @ given["b"]]))

    monkeypatch.setattr(script, "overflows", Mock(side_effect=[False, True]))
    fast, exact = (model_in(tmp_path, monkeypatch).session.get_session_options() for _ in range(2))

    assert exact.get_session_config_entry("session.x64quantprecision") == "1"
    with pytest.raises(RuntimeError, match="x64quantprecision"):
        fast.get_session_config_entry("session.x64quantprecision")


def test_the_trace_holds_for_a_photo_with_next_to_nothing(open_run):
    run = sgg.load(open_run)
    predictor = run.with_names(classes=run.vocabulary.objects[:1]).predictor
    network = AfterTower(predictor, predictor.encoder.open_detector)
    # With these heads, a token's first number says whether its box has any size.
    network.heads = heads = copy.deepcopy(network.heads)
    for layer in heads.box[::2]:
        layer.weight.copy_(torch.eye(*layer.weight.shape))
        layer.bias.zero_()
    heads.box[4].weight.zero_()
    heads.box[4].weight[2:, 0] = -1000
    session = onnxruntime.InferenceSession(network.traced())
    hidden = torch.randn(1, 4, 4, 16, generator=torch.Generator().manual_seed(0))
    hidden[..., 0] = 9
    inputs = {"hidden": hidden, "size": torch.tensor([80, 60])}

    for objects in range(3):
        hidden[0, 0, :objects, 0] = 0
        got = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})

        assert (len(got[0]), len(got[-1])) == (objects, objects * (objects - 1))
        for ours, wanted in zip(got, network(**inputs), strict=True):
            np.testing.assert_allclose(ours, wanted, rtol=1e-4)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "L", "1", "I;16", "CMYK"])
def test_the_script_reads_images_as_read_image_does(mode, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (5, 7, 4), dtype=np.uint8)
    image = Image.fromarray(noise.view(np.uint16)[..., 0] if mode == "I;16" else noise).convert(mode)
    for orientation in range(10):
        (tags := Image.Exif())[ExifTags.Base.Orientation] = orientation
        for suffix in {"CMYK": ("jpg", "tif"), "P": ("png",)}.get(mode, ("png", "tif")):  # TIFF has no RGBA palette
            image.save(path := tmp_path / f"{orientation}.{suffix}", exif=tags)

            assert np.array_equal(script.read_image(path), reading.read_image(path))
    assert script.MAX_PIXELS == reading.MAX_PIXELS


def test_the_script_names_a_photo_that_it_cannot_use(exported, tmp_path):
    Image.new("RGB", (900, 100)).save(tmp_path / "long.png")

    for name, cause in (("long.png", "times its height"), ("absent.png", "No such file")):
        result = printed(exported, tmp_path / name)

        assert (result.returncode, result.stdout) == (2, "")
        assert name in result.stderr and cause in result.stderr and "Traceback" not in result.stderr


def test_an_edited_script_is_replaced_only_by_force(exported, open_run, cli, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    assert cli("export", open_run, "--out", out).status == 0
    (out / "predict.py").write_text("mine", encoding="utf-8")

    refusal = cli("export", open_run, "--out", out)

    assert (refusal.status, (out / "predict.py").read_text(encoding="utf-8")) == (2, "mine")
    assert cli("export", open_run, "--out", out, "--force").status == 0
    assert (out / "predict.py").read_bytes() == (exported / "predict.py").read_bytes()


def test_what_cannot_be_exported_says_why_and_writes_nothing(full_run, open_run, tiny_detector, on_owl, toy, tmp_path):
    sgg.train(toy, tmp_path / "nrm", on_owl.updated({"norm": "nrm", "epochs": 1}))
    runs = {
        "the model motifs": sgg.load(full_run),
        "not one open-vocabulary detector": sgg.load(open_run, detector=tiny_detector),
        "--norm nrm": sgg.load(tmp_path / "nrm"),
    }

    for cause, run in runs.items():
        with pytest.raises(InputError, match=cause):
            export(run, tmp_path / "out")

    assert not (tmp_path / "out").exists()
