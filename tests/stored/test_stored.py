"""What each released format version wrote still opens, whole. The folders beside this file are never rewritten."""

import json
from pathlib import Path

import pytest
import torch

import sgg
from graphs import read_graphs, write_graphs
from sgg.runs.migrations import FORMAT_VERSION

VERSIONS = sorted(Path(__file__).parent.glob("version-*"))


def lines_of(path):
    return [json.loads(line) | {"image": None} for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
class TestStored:
    @pytest.mark.parametrize("name", ["graphs", "perturbed", "predicted"])
    def test_a_graph_file_keeps_all_that_it_holds(self, folder, name, tmp_path):
        write_graphs(read_graphs(folder / f"{name}.jsonl"), tmp_path / "again.jsonl")

        assert lines_of(tmp_path / "again.jsonl") == lines_of(folder / f"{name}.jsonl")

    def test_the_run_s_generator_opens_and_it_can_be_trained_on(self, folder, cli, tmp_path):
        data = folder / "graphs.jsonl"

        assert cli("fidelity", folder / "run", data, "--split", "train", "--out", tmp_path / "fidelity").status == 0
        assert cli("train", data, "--from", folder / "run", "--epochs", 1, "--out", tmp_path / "child").status == 0


@pytest.mark.parametrize(
    ("version", "prefix"), [(1, ""), (2, ""), (2, "open-"), (3, ""), (3, "open-"), (4, ""), (4, "open-")]
)
def test_a_run_predicts_what_it_did(version, prefix):
    folder = VERSIONS[version - 1]
    stored = read_graphs(folder / f"{prefix}predicted.jsonl")

    (found,) = sgg.load(folder / f"{prefix}run", device="cpu").predict_graphs(stored, task="sgcls", top=5)

    assert [graph.triplets() for graph in found] == [graph.triplets() for graph in stored]
    torch.testing.assert_close(found.edge_score, stored.edge_score, atol=1e-3, rtol=0)


def test_a_judge_gives_the_probabilities_that_it_did():
    stored = VERSIONS[3] / "open-predicted.jsonl"

    (found,) = sgg.load(VERSIONS[3] / "open-run", device="cpu").predict_graphs(read_graphs(stored), task="claims")

    wanted = [claim.get("probability", torch.nan) for line in lines_of(stored) for claim in line["relations"]]
    probabilities = found.relation_columns.tensors["probability"]
    assert not probabilities.isnan().all()
    torch.testing.assert_close(probabilities, torch.tensor(wanted), atol=1e-3, rtol=0, equal_nan=True)


def test_every_format_version_is_stored():
    assert len(VERSIONS) == FORMAT_VERSION
