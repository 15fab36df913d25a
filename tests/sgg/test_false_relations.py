"""Adding false relations to a dataset changes no result, and what was judged false is kept."""

import json
import random

import networkx as nx
import pytest
import torch
from torch_geometric.data import Batch

from generator.scene import scene_of
from graphs import InputError, TripletCounts, find, from_networkx, from_records, read_graphs, write_graphs
from graphs.core.records import to_records
from graphs.datasets.conversion import convert_dataset
from graphs.datasets.graphml import write_graphml
from graphs.datasets.loading import read_dataset
from graphs.datasets.stats import dataset_statistics
from graphs.datasets.subsets import most_frequent
from graphs.drawing.figures import Drawing
from graphs.drawing.marks import marked_network
from perturb import make_perturbation
from perturb.oracle_boxes import OracleBoxes
from perturb.splits import perturb_split, summarise
from plausibility.queries import make_queries, sample_graphs
from plausibility.selection import real_subsets
from plausibility.settings import Settings
from sgg.evaluation.diagnosis import Diagnosis
from sgg.evaluation.recall import score_predictions
from sgg.prediction.sure import sure_graph
from sgg.training.checks import seen_graphs

CLASSES = ["cup", "dog", "hat", "man", "table"]
PREDICATES = ["has", "near", "on"]
# One that sorts first, and so changes every number, and another spelling of a true one.
FALSE_PREDICATES = [*PREDICATES, "above", "NEAR", "NEAR", "NEAR", "NEAR"]


def relation(rng, predicates, **keys):
    return {"subject": rng.randrange(4), "predicate": rng.choice(predicates), "object": rng.randrange(4), **keys}


def datasets(seed, **keys):
    """The same graphs without and with false relations. Some have no true relation."""
    rng = random.Random(seed)
    plain, judged = [], []
    for number in range(18):
        labels = random.Random(number).choices(CLASSES, k=4)
        objects = [{"label": label, "box": [20 * row, 0, 20 * row + 15, 30]} for row, label in enumerate(labels)]
        line = {"id": str(number), "width": 80, "height": 30, "split": ["train", "train", "test"][number % 3]}
        true = [relation(rng, PREDICATES, **keys) for _ in range(number % 5)]
        mixed = list(true)
        for _ in range(4):
            mixed.insert(rng.randint(0, len(mixed)), relation(rng, FALSE_PREDICATES, holds=False, score=0.9))
        plain.append(line | {"objects": objects, "relations": true})
        judged.append(line | {"objects": objects, "relations": mixed})
    return from_records(plain), from_records(judged)


PLAIN, JUDGED = datasets(0)
PLAIN_PREDICTED, JUDGED_PREDICTED = datasets(1, score=0.5)
VECTORS = torch.randn(len(CLASSES), 4, generator=torch.Generator().manual_seed(0))


def texts(graphs):
    return [graph.to_text() for graph in graphs]


def edges(network):
    return [(*ends, {**keys, "row": None}) for *ends, keys in network.edges(data=True)]


def perturbed(graphs, method):
    perturbation = make_perturbation(method, graphs, vectors=VECTORS, fraction=0.5, alpha=1)
    changed = perturb_split(graphs, "train", perturbation, record={})
    batch = perturbation(Batch.from_data_list(list(graphs)))
    boxes = OracleBoxes(graphs.in_split("test"))(changed, torch.Generator().manual_seed(0)).boxes
    return changed.y.tolist(), batch.y.tolist(), boxes.tolist(), summarise(changed, perturbation, graphs)


def diagnosed(truth, predicted):
    diagnosis = Diagnosis(truth)
    diagnosis.update(predicted, detected=True)
    return diagnosis.causes(), diagnosis.coverage(), [texts(case.predicted) for case in diagnosis.worst]


def drawn(truth, predicted):
    counts = TripletCounts.of(truth)
    drawings = [Drawing.of(graph, counts=counts) for graph in truth[:5]]
    drawings += [Drawing.of(graph, truth=true, top=2) for graph, true in zip(predicted[:5], truth[:5], strict=True)]
    return [(drawing.summary, edges(drawing.network)) for drawing in drawings]


RESULTS = {
    "counts": lambda graphs, _: TripletCounts.of(graphs).of_relations(PLAIN_PREDICTED).tolist(),
    "stats": lambda graphs, _: dataset_statistics(graphs) | {"false_relations": None},
    "text": lambda graphs, _: [(graph.triplets(), graph.scored_triplets(), graph.to_text()) for graph in graphs],
    "networkx": lambda graphs, _: [edges(graph.to_networkx()) for graph in graphs],
    "graphml": lambda truth, predicted: edges(marked_network(predicted[4], truth=truth[4], top=3)),
    "drawings": drawn,
    "search": lambda graphs, _: [find(graphs, pattern) for pattern in ("*, near, *", "man, *, *", "*, above, *")],
    "top predicates": lambda graphs, _: texts(most_frequent(graphs, classes=4, predicates=1)),
    "recall": lambda truth, predicted: score_predictions(truth, predicted, counts=TripletCounts.of(truth[:6])),
    "diagnosis": diagnosed,
    "sure graph": lambda _, predicted: list(to_records(sure_graph(predicted, 0.1, detected=True))),
    "training": lambda graphs, _: seen_graphs(graphs).digest(),
    "generator": lambda graphs, _: scene_of(graphs).edge_index.tolist(),
    "plausibility": lambda graphs, _: [
        list(make_queries(graph, Settings())) for graph in sample_graphs(graphs, Settings(limit=9))
    ],
    "shot subsets": lambda graphs, _: {name: texts(part) for name, part in real_subsets(graphs).items()},
    "rand": lambda graphs, _: perturbed(graphs, "rand"),
    "graphn": lambda graphs, _: perturbed(graphs, "graphn"),
    "oracle": lambda graphs, _: perturbed(graphs, "oracle"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_false_relations_change_no_result(name):
    result = RESULTS[name]

    assert result(JUDGED, JUDGED_PREDICTED) == result(PLAIN, PLAIN_PREDICTED)


def test_stats_report_false_relations_apart():
    assert dataset_statistics(JUDGED)["false_relations"] == {"train": 48, "test": 24}


def test_false_relations_alone_are_nothing_to_train_on():
    with pytest.raises(InputError, match="no relation to learn from"):
        seen_graphs(JUDGED.with_relations((~JUDGED.holds).nonzero()[:, 0]))


CUP = {"label": "cup", "box": [0, 0, 9, 9], "not": ["bowl"]}
ON = {"subject": 0, "predicate": "on", "object": 1}
LINE = {
    "id": "1",
    "width": 20,
    "height": 20,
    "split": "train",
    "objects": [CUP, {"label": "table", "box": [0, 5, 20, 20]}],
    "relations": [ON | {"predicate": "under", "holds": False, "row": 5}, ON, ON | {"subject": 1, "holds": False}],
    "stray": [{"label": "dog", "box": [1, 2, 3, 4.5]}],
}


@pytest.mark.parametrize(("kind", "file"), [("coco", "train/_annotations.coco.json"), ("psg", "psg.json")])
def test_other_tools_read_no_false_relation_from_a_converted_file_and_we_read_all(tmp_path, capsys, kind, file):
    lines = [LINE, LINE | {"id": "2"}]
    write_graphs(from_records(lines), tmp_path / "judged.jsonl")
    write_graphs(from_records(line | {"relations": [ON]} for line in lines), tmp_path / "plain.jsonl")

    contents = []
    for name in ("judged", "plain"):
        convert_dataset(tmp_path / f"{name}.jsonl", tmp_path / name, to=kind)
        contents.append(json.loads((tmp_path / name / file).read_text()))

    judged, plain = contents
    for image in judged["images" if kind == "coco" else "data"]:
        del image["false_relations"]
    assert judged == plain
    assert list(to_records(read_dataset(tmp_path / "judged"))) == lines
    assert "4 of them, are set aside" in " ".join(capsys.readouterr().err.split())


def test_graphml_has_no_false_edge_and_gives_the_judgements_back(tmp_path):
    write_graphml([marked_network(from_records([LINE])[0])], tmp_path / "one.graphml")

    network = nx.read_graphml(tmp_path / "one.graphml")
    record = from_networkx(network).to_record()

    assert network.number_of_edges() == 1
    assert [row.get("holds") for row in record["relations"]] == [False, None, False]
    assert record["relations"][0] == LINE["relations"][0]
    assert (record["objects"][0]["not"], record["stray"]) == (CUP["not"], LINE["stray"])


def test_a_false_relation_follows_its_nodes_when_a_network_loses_one():
    network = from_records([LINE])[0].to_networkx()

    network.remove_node(0)

    assert from_networkx(network).to_record()["relations"] == [ON | {"object": 0, "holds": False}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relations": [ON, ON | {"holds": "false"}]}, r"relations\[1\].holds: .* valid boolean, got 'false'"),
        ({"relations": [ON | {"holds": 0}]}, r"relations\[0\].holds: .* valid boolean, got 0"),
        ({"objects": [CUP, CUP | {"not": "bowl"}]}, r"objects\[1\].not: .* valid list"),
        ({"objects": [CUP, CUP | {"not": [" "]}]}, r"objects\[1\].not\[0\]: .* at least 1 character"),
        ({"stray": [[0, 0, 9, 9]]}, r"stray\[0\]: .* valid dictionary"),
        ({"stray": [{"box": [0, 0, 9, 9]}]}, r"stray\[0\].label: Field required"),
        ({"stray": [{"label": "dog", "box": [0, 0, 9]}]}, r"stray\[0\].box: .* at least 4 items"),
        ({"stray": [CUP | {"angle": 30}]}, r"stray\[0\]: angle is 30"),
    ],
)
def test_a_malformed_judgement_is_refused_by_its_place(tmp_path, change, message):
    (tmp_path / "a.jsonl").write_text(json.dumps(LINE | change))

    with pytest.raises(InputError, match=f"a.jsonl, line 1: {message}"):
        read_graphs(tmp_path / "a.jsonl")
