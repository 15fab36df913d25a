import random
import re
from math import nan
from types import SimpleNamespace

import pytest

import sgg
from graphs import InputError, from_records
from sgg.evaluation.diagnosis import OUTCOMES, WORST, Diagnosis
from sgg.evaluation.diagnosis_page import write_report

PROTOCOLS = ("standard", "strict", "vrd")


def record(objects, relations, image_id="1"):
    """Objects are (label, place): boxes at one place coincide, and others do not touch."""
    return {
        "id": image_id,
        "objects": [{"label": label, "box": [20 * place, 0, 20 * place + 10, 10]} for label, place in objects],
        "relations": [dict(zip(("subject", "predicate", "object", "score"), row, strict=False)) for row in relations],
    }


def diagnosed(truth, predicted, protocol="standard"):
    """One image at a time, each with a vocabulary of its own."""
    diagnosis = Diagnosis(from_records(truth), protocol=protocol)
    for graph in predicted:
        diagnosis.update(from_records([graph]))
    return diagnosis


def outcomes(diagnosis, k=20):
    return [OUTCOMES[code] for code in diagnosis.outcomes(k).tolist()]


def page_of(diagnosis, folder):
    scores = {"task": "sgdet", "split": "val", "seen_in_training": 0, "causes": diagnosis.causes()}
    write_report(diagnosis, scores | diagnosis.compute(None), folder / "report.html", run="run")
    return (folder / "report.html").read_text(encoding="utf-8")


def rows_of(page):
    rows = [re.findall(r"<td.*?>(.*?)</td>", row, re.S) for row in page.split("<tr>")]
    return [[re.sub("<.*?>", "", cell).strip() for cell in row] for row in rows]


@pytest.fixture
def street():
    """The first image has each outcome once, and the second has one relation, which is found."""
    things = [("man", 0), ("horse", 1), ("hat", 2), ("dog", 3), ("tree", 4)]
    relations = [(0, "riding", 1), (0, "wearing", 2), (3, "near", 1), (4, "behind", 0), (1, "near", 4)]
    seen = [("man", 0), ("horse", 1), ("<b>", 3), ("tree", 4), *(("leaf", 5 + place) for place in range(20))]
    guesses = [(0, "riding", 1, 0.9), (1, "<u>", 3, 0.8), (1, "near", 3, 0.7), (3, "behind", 0, 0.25)]
    guesses += [(4 + leaf, "on", 3, 0.5) for leaf in range(20)]
    return diagnosed(
        [record(things, relations), record(things, relations[:1], "2")],
        [record(seen, guesses), record(things, [(0, "riding", 1, 0.5)], "2")],
    )


def test_a_miss_has_the_first_cause_that_applies(street):
    assert outcomes(street) == [*OUTCOMES[:5], "found"]
    assert outcomes(street, 50)[3] == "found"
    assert [part["points"] for part in street.causes()["R@20"].values()] == pytest.approx([60, 10, 10, 10, 10, 0])


def test_a_threshold_keeps_the_scores_that_reach_it(street):
    recall, kept, annotated = (curve[[0, 25, 26, 50, 51, 95]].tolist() for curve in street.by_threshold())

    assert recall == pytest.approx([70, 70, 60, 60, 10, 0])
    assert kept == [12, 12, 11.5, 11.5, 1, 0]
    assert annotated == pytest.approx([300 / 24, 300 / 24, 200 / 23, 200 / 23, nan, nan], nan_ok=True)


def test_one_right_name_among_the_boxes_that_cover_an_object_is_enough():
    truth = record([("man", 0), ("horse", 1)], [(0, "riding", 1)])
    predicted = record([("boy", 0), ("man", 0), ("horse", 1)], [(0, "riding", 2, 0.9)])

    assert outcomes(diagnosed([truth], [predicted])) == ["pair_ranked_too_low"]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("standard", ["found", "found", "found"]),
        ("strict", ["found", "taken_by_twin"]),
        ("vrd", ["found", "taken_by_twin", "taken_by_twin"]),
    ],
)
def test_what_was_annotated_twice_is_not_blamed_on_the_model(protocol, expected):
    truth = record([("cup", 0), ("cup", 0), ("table", 1)], [(0, "on", 2), (0, "on", 2), (1, "on", 2)])
    predicted = record([("cup", 0), ("table", 1)], [(0, "on", 1, 0.9)])

    assert outcomes(diagnosed([truth], [predicted], protocol)) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_causes_add_up_to_what_recall_misses_and_only_the_worst_images_are_kept(protocol):
    draw = random.Random(0)

    def graph(image_id, objects, relations, scored):
        things = [(draw.choice("ab"), draw.randrange(4)) for _ in range(objects)]
        pairs = [draw.sample(range(objects), 2) for _ in range(relations)]
        rows = [(first, draw.choice("pq"), second, draw.random() if scored else None) for first, second in pairs]
        return record(things, rows, str(image_id))

    truth = [graph(image, 4, image % 7, False) for image in range(30)]
    diagnosis = diagnosed(truth, [graph(image, 9, 70, True) for image in range(30)], protocol)

    for key, parts in diagnosis.causes().items():
        found, *missed = (part["points"] for part in parts.values())
        assert (found, sum(missed)) == pytest.approx((diagnosis.overall()[key], 100 - diagnosis.overall()[key]))
        assert sum(part["relations"] for part in parts.values()) == diagnosis.overall()["relations"]
    assert set(outcomes(diagnosis)) == set(OUTCOMES[: 5 if protocol == "standard" else 6])
    assert diagnosis.by_threshold()[0][0] == pytest.approx(diagnosis.overall()["R@100"])
    ranks = diagnosis.ranks[0].split(diagnosis.truth.edge_ptr.diff().tolist())
    hits = {image: (row < 20).tolist() for image, row in enumerate(ranks) if len(row)}
    worst = sorted(hits, key=lambda image: (sum(hits[image]) / len(hits[image]), -hits[image].count(False)))
    assert [case.predicted.image_id for case in diagnosis.worst] == [[str(image)] for image in worst[:WORST]]


def test_the_page_names_what_went_wrong_and_needs_no_photo_or_other_file(street, tmp_path):
    page = page_of(street, tmp_path)

    rows = rows_of(page)
    assert ["near", "2", "0.0", "", "", "1", "", "1"] in rows
    assert ["horse", "4", "50.0", "", "", "1", "", "1"] in rows
    assert ["near", "&lt;u&gt;", "1"] in rows
    assert ["dog", "&lt;b&gt;", "1"] in rows
    assert ["dog", "near", "horse", "object misnamed", "&lt;b&gt; for dog"] in rows
    assert ["0.50", "60.0", "11.5", "8.7"] in rows
    assert [link[:11] for link in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:,", *["data:image/"] * 3]


@pytest.mark.parametrize(("relations", "text"), [([], "0 true relations"), ([(0, "on", 1)], "box not found")])
def test_an_empty_prediction_or_truth_gets_a_page(tmp_path, relations, text):
    assert text in page_of(diagnosed([record([("a", 0), ("b", 1)], relations)], [record([], [])]), tmp_path)


def test_the_command_reports_the_recall_that_it_prints_and_spares_other_files(
    cli, full_run, toy_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("sgg.evaluation.diagnosis.WORST", 1)
    command = "evaluate", full_run, toy_folder, "--split", "val", "--json"
    page = tmp_path / "report.html"
    page.write_text("mine")

    assert "--force" in cli(*command, "--report", tmp_path).err
    assert "single process" in cli(*command, "--report", tmp_path, "--force", "--devices", 2).err
    assert page.read_text() == "mine"
    scores = cli(*command, "--report", tmp_path, "--force").json
    assert scores.pop("causes")["R@50"]["found"]["points"] == pytest.approx(scores["all"]["R@50"])
    assert scores == cli(*command).json
    assert "box_not_found" in cli(*command, "--report", tmp_path, "--task", "sgdet").json["causes"]["R@20"]
    assert "SGDet on the val split" in page.read_text(encoding="utf-8")


def test_a_report_is_refused_among_several_processes(full_run, toy, tmp_path):
    with pytest.raises(InputError, match="single process"):
        sgg.load(full_run).evaluate(toy, fabric=SimpleNamespace(world_size=2, is_global_zero=True), report=tmp_path)
