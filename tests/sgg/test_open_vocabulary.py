"""The open-vocabulary detector, and names that are chosen at prediction time."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

import sgg
from graphs import InputError, Vocabulary, from_records
from graphs.core.records import to_records
from sgg.data.names import Names
from sgg.data.predicate_mix import scoring_mix
from sgg.features.extractor import Framing
from sgg.features.owl.detector import OpenDetector
from sgg.features.owl.heads import CellLayout
from sgg.layers.cells.detection import detect
from sgg.layers.cells.scores import CellScores
from sgg.layers.cells.token_head import TokenHead

CPU = torch.device("cpu")


def names_of(classes, *, corrected=True):
    everything = torch.ones(classes, dtype=torch.bool)
    return Names(Vocabulary((), ()), None, everything, torch.zeros(classes), everything & torch.as_tensor(corrected))


@pytest.mark.parametrize(("fixture", "pads"), [("tiny_owl", False), ("tiny_owlv2", True)])
def test_boxes_and_scores_are_those_of_transformers_own_post_processing(fixture, pads, request):
    folder, names = request.getfixturevalue(fixture), ["cat", "red bus"]
    image = Image.linear_gradient("L").resize((64, 40)).convert("RGB")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    output = network(**processor(text=[names], images=image, padding=True, return_tensors="pt"))
    (theirs,) = processor.post_process_grounded_object_detection(output, threshold=-1, target_sizes=[(40, 64)])

    detector = OpenDetector(str(folder), framing := Framing(64, pad=pads))
    (ours,) = detector([detector.prepare(image)], CPU)

    scale = (torch.tensor([64, 40]) / framing.extent(torch.tensor([[64, 40]]))[0]).repeat(2)
    torch.testing.assert_close(
        ours["cell_boxes"].flatten(0, 1)[:, :4] * scale, theirs["boxes"].clamp(min=0).minimum(scale), atol=0.3, rtol=0
    )
    torch.testing.assert_close(
        detector.cell_layout.name_logits(ours["map"].flatten(0, 1), detector.queries(names)),
        output.logits[0],
        atol=0.02,
        rtol=0,
    )


def test_owlv2_trains_padded_and_finds_nothing_in_the_padding(on_owl, tiny_owlv2, toy, tmp_path):
    sgg.train(
        toy, tmp_path / "run", on_owl.updated({"backbone": str(tiny_owlv2), "detector": str(tiny_owlv2), "epochs": 1})
    )
    run = sgg.load(tmp_path / "run")

    boxes = run.predict(Image.new("RGB", (200, 110), "teal")).boxes

    assert run.settings.pad_images
    assert (boxes[:, 2:] > boxes[:, :2]).all() and boxes[:, 3].max() <= 110 < boxes[:, 2].max()


def test_a_box_takes_the_token_that_predicts_it_and_not_the_cell_under_it():
    boxes = torch.tensor([[[0.6, 0.6, 0.9, 0.9], [0, 0, 0.3, 0.3]]])  # the left cell predicts the box on the right
    scan = CellScores(boxes, None, torch.zeros(1, 2))

    matched = scan.matched_cells(
        torch.tensor([[[[1.0, 5.0]]]]), torch.tensor([[0.6, 0.6, 0.9, 0.85]]), torch.tensor([0])
    )

    assert matched.item() == pytest.approx(1)


def test_detection_worked_by_hand():
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0.6, 0.6, 1, 1]]])
    logits = torch.tensor([[[3.0, 1], [2, -9], [0, -8]]])

    found = detect(CellScores(boxes, logits, torch.zeros(1, 3)), names_of(2), torch.ones(1, 2), most=3)

    # The second token repeats the first. One box has two names, and a second box of a name counts for less.
    assert (found.labels.tolist(), found.boxes[:, 0].tolist()) == ([0, 1, 0], pytest.approx([0, 0, 0.6]))
    assert found.logits.tolist() == pytest.approx([1.9 * 3 - 1.8, 1.9 - 1.8, -0.5 * 0.6931 - 1.8], abs=1e-3)


def test_the_head_starts_as_the_detector_and_never_pushes_a_new_name_down():
    torch.manual_seed(0)
    head, cells, queries = TokenHead(CellLayout(8), 0), torch.randn(200, 10), normalize(torch.randn(5, 8))
    names = names_of(5, corrected=[True, True, True, False, False])
    plain = head(cells, queries, names)[0]
    torch.nn.init.normal_(head.naming.weight)

    trained = head(cells, queries, names)[0]

    torch.testing.assert_close(plain, 2 * CellLayout(8).name_logits(cells, queries))
    assert torch.equal(trained.argmax(dim=1) >= 3, plain.argmax(dim=1) >= 3)
    assert not torch.equal(trained.argmax(dim=1), plain.argmax(dim=1))


def test_for_scoring_new_predicates_draw_on_their_nearest_and_on_substitutes():
    trained, rows = torch.eye(3), torch.tensor([0, -1])
    offered = torch.stack([trained[0], normalize(torch.tensor([0, 3.0, 1]), dim=0)])
    substitutes = torch.tensor([2, 0]), torch.tensor([[0, 1.0], [1, 0]])

    mix = scoring_mix(trained, offered, rows, substitutes)

    torch.testing.assert_close(mix, torch.tensor([[1, 0], [0, 0.81], [1, 0]]))


@pytest.fixture
def with_hound(tiny, tmp_path):
    """Word vectors in which "hound" is "dog"."""
    rows = Path(tiny.vectors).read_text(encoding="utf-8").splitlines()
    twins = [row.replace("dog", "hound") for row in rows if row.startswith("dog ")]
    (tmp_path / "more.txt").write_text("\n".join([*rows, *twins]), "utf-8")
    return str(tmp_path / "more.txt")


def test_a_run_finds_and_relates_only_the_names_offered_whether_it_knows_them_or_not(open_run, toy, with_hound):
    run = sgg.load(open_run, vectors=with_hound).with_names(["Hound", "chair"], ["on", "beside"])

    found, named = (
        run.predict(toy.image_path[0], unconstrained=True),
        run.predict(toy.image_path[0], boxes=toy[0].boxes),
    )

    assert "Hound" in found.labels() and {*found.labels(), *named.labels()} <= {"Hound", "chair"}
    assert {predicate for _, predicate, _ in found.triplets()} == {"on", "beside"}
    with pytest.raises(InputError, match="new names need --vectors"):
        sgg.load(open_run).with_names(["hound"])
    for wrong in ([], "dog", [""]):
        with pytest.raises(InputError, match="classes"):
            run.with_names(wrong)


def test_offering_a_run_its_own_names_changes_nothing(open_run, toy):
    run = sgg.load(open_run)

    for task in ("predcls", "sgcls", "sgdet"):
        assert run.evaluate(toy, task=task, vocabulary="data")["all"] == pytest.approx(
            run.evaluate(toy, task=task)["all"]
        )


@pytest.mark.parametrize("fixture", ["open_run", "full_run"])
def test_a_new_label_is_read_by_its_meaning(fixture, request, toy, with_hound):
    run, graph = sgg.load(request.getfixturevalue(fixture), vectors=with_hound), toy[0]
    others = graph.labels()[1:]

    dog, hound, chair = (
        run.predict(graph.image_path, boxes=graph.boxes, labels=[name, *others]) for name in ("dog", "hound", "chair")
    )

    assert hound.labels()[0] == "hound"
    assert (hound.edge_score - dog.edge_score).abs().max() < (chair.edge_score - dog.edge_score).abs().max() / 3


def test_a_model_with_fixed_names_says_so(full_run):
    with pytest.raises(InputError, match="whose names are fixed"):
        sgg.load(full_run).with_names(predicates=["on"])


def test_a_child_chooses_among_its_own_names_and_still_reaches_its_parent_s(open_run, toy, tmp_path):
    objects = [{"label": "dog", "box": [5, 5, 90, 90]}, {"label": "chair", "box": [40, 60, 200, 180]}]
    line = next(to_records(toy)) | {
        "split": "train",
        "objects": objects,
        "relations": [{"subject": 0, "predicate": "on", "object": 1}],
    }
    sgg.train(from_records([line]), tmp_path / "child", start_from=open_run, validate=False)
    parent, child = sgg.load(open_run), sgg.load(tmp_path / "child")

    own, wider = (
        run.predict(toy.image_path[1], unconstrained=True)
        for run in (child, child.with_names(*vars(parent.vocabulary).values()))
    )

    assert {name for triplet in own.triplets() for name in triplet} <= {"dog", "chair", "on"}
    assert len({predicate for _, predicate, _ in wider.triplets()}) > 1 and set(wider.labels()) - {"dog", "chair"}
    assert child.threshold("predcls") == parent.threshold("predcls") == parent.folder.thresholds()["predcls"]


@pytest.mark.parametrize("lone", ["backbone", "detector"])
def test_a_lone_backbone_gives_the_map_and_a_lone_detector_the_proposals(lone, on_owl, tiny, toy, tmp_path):
    sgg.train(toy, tmp_path / "run", on_owl.updated({lone: getattr(tiny, lone), "epochs": 1}))
    run = sgg.load(tmp_path / "run")

    assert run.description.map_shape == (18 + 16 * (lone == "backbone"), 4, 4)
    assert run.predictor.encoder.yields("proposals") == (lone == "detector")
    assert run.evaluate(toy, task="sgdet")["coverage"]["boxes"] is not None


def test_image_side_trades_detail_and_any_run_takes_an_open_detector_s_boxes(on_owl, full_run, tiny_owl, toy, tmp_path):
    sgg.train(toy, tmp_path / "run", on_owl.updated({"image_side": 32, "epochs": 1}))

    assert sgg.load(tmp_path / "run").description.map_shape == (18, 2, 2)
    assert 1 <= sgg.load(full_run, detector=tiny_owl).predict(toy.image_path[0]).num_nodes <= 16


def test_a_closed_detector_s_label_counts_where_the_run_knows_it(full_run, toy, monkeypatch):
    monkeypatch.setattr("sgg.networks.two_stage._LABEL_WEIGHT", 30.0)
    run = sgg.load(full_run)
    detector = run.predictor.encoder.detector
    labels = {}
    for name in ("umbrella stand", "chair", "table"):
        vars(detector)["classes"] = [name] * 3
        labels[name] = run.predict(toy.image_path[0]).labels()

    assert ["chair" in labels["chair"], "table" in labels["table"]] == [True, True]
    assert labels["chair"] != labels["table"] and "umbrella stand" not in labels["umbrella stand"]


@pytest.mark.parametrize(("asked", "side"), [(60, 64), (50, 48), (7, 16)])
def test_the_side_is_rounded_to_whole_patches_so_that_no_pixel_is_dropped(asked, side, tiny_owl):
    assert OpenDetector(str(tiny_owl), Framing(asked)).prepare(Image.new("RGB", (90, 40))).shape == (3, side, side)


def test_a_setting_that_the_default_model_has_no_use_for_is_named(on_owl, toy, tmp_path, capsys):
    sgg.train(toy, tmp_path / "run", on_owl.updated({"frequency_bias": True, "epochs": 1}))

    assert "no use for frequency_bias;" in capsys.readouterr().err


def test_classes_that_a_user_asks_for_are_alike_and_likelier_than_the_run_s_typical_one(open_run, with_hound):
    run = sgg.load(open_run, vectors=with_hound)

    names = run.with_names(["hound", "chair"]).predictor.names

    assert names.prior[names.offered].tolist() == [1.5, 1.5]
    assert not names.has_correction.any()


@pytest.mark.parametrize(
    ("offered", "lifted"),
    [
        ({"hound": 0.9}, [-0.6]),  # 0.8 of the way from -3 to the dog's 0
        ({"cur": 0.625}, [-1.8]),  # half as far
        ({"fox": 0.5}, [-3]),
        ({"small dog": 0.9}, [-3]),
        ({"hound": 0.9, "dog": 1}, [0, -3]),
        ({"hound": 0.9, "cur": 0.625, "fox": 0.5}, [-1.2, -1.2, -3]),
    ],
)
def test_a_new_class_borrows_from_a_synonym_that_the_list_does_not_tell_from_it(offered, lifted):
    """`offered` has each name's cosine with "dog", which is the run's one class."""
    cosines = torch.tensor([*({"dog": 1} | offered).values()])
    queries, logits = torch.stack([cosines, (1 - cosines**2).sqrt()], dim=1), torch.where(cosines == 1, 0.0, -3)
    own = replace(names_of(1), vocabulary=Vocabulary(("dog",), ()), vectors=torch.eye(2)[:1])

    names = own.with_classes(list(offered), lambda new: torch.eye(2)[[1] * len(new)]).with_synonyms(queries, trained=1)

    assert names.synonyms.raise_logits(logits)[names.offered].tolist() == pytest.approx(lifted, abs=1e-4)
    assert names.synonyms.raise_logits(-logits).tolist() == (-logits).tolist()  # a name that leads is not pulled down
    assert (names.vectors[1, 0] > 0) == (lifted[-1 if "dog" in offered else 0] > -3)


def test_synonyms_count_only_in_a_list_that_leaves_out_the_run_s_classes(open_run, toy, with_hound, monkeypatch):
    monkeypatch.setattr("sgg.data.synonyms._LOOKALIKE", -1)  # to the random detector, any name is then a synonym
    scores = []
    for share in (0, 1):
        monkeypatch.setattr("sgg.data.synonyms._MOST_BORROWED", share)
        run = sgg.load(open_run, vectors=with_hound)
        lists = ["hound"], [*run.vocabulary.objects[1:], "hound"], None
        scores.append([run.predict(toy.image_path[0], classes=classes).score for classes in lists])

    (short, nearly_all, own), after = scores
    assert after[0].sum() > short.sum()
    assert torch.equal(after[1], nearly_all) and torch.equal(after[2], own)


def test_the_surroundings_do_not_change_where_a_new_class_wins(open_run, toy, with_hound):
    run = sgg.load(open_run, vectors=with_hound)
    run, seen = run.with_names([*run.vocabulary.objects, "hound"]), []
    model = run.predictor.network.model
    model.register_forward_hook(lambda _, given, logits: seen.append((given[0].head_logits, logits.objects)))
    model.context_weight.data.fill_(30)

    run.predict(toy.image_path[0], boxes=toy[0].boxes)

    before, after = seen[0]
    assert not before.allclose(after, atol=0.01)
    torch.testing.assert_close(after[:, -1] - after[:, :-1].amax(dim=1), before[:, -1] - before[:, :-1].amax(dim=1))
