"""How the default model does on names that are held out of its training. It reads no test split.

python experiments/held_out.py DATA OUT
"""

from dataclasses import replace
from pathlib import Path

import torch
import typer
from torch import Tensor

import sgg
from graphs import GraphSet, load_dataset
from graphs.core.vocabulary import Vocabulary, positions, renumber
from graphs.support.console import print_table
from sgg.runs.run import Run


def middling(labels: Tensor, count: int) -> Tensor:
    """Every third of the names that follow the five commonest."""
    return torch.bincount(labels).argsort(descending=True, stable=True)[5::3][:count]


def trained(graphs: GraphSet, folder: Path) -> Run:
    if not (folder / "thresholds.json").is_file():
        sgg.train(graphs, folder, resume=True)
    return sgg.load(folder)


def predicates(graphs: GraphSet, out: Path) -> list[list]:
    """Offered just the held predicates, on their annotated pairs."""
    held = middling(graphs.edge_type, 8)
    is_held = torch.isin(graphs.edge_type, held)
    truth = graphs.with_relations(is_held.nonzero()[:, 0]).in_split("val")
    offered = truth.in_vocabulary(Vocabulary((), tuple(graphs.vocabulary.predicates[row] for row in held.tolist())))
    rows = []
    for name, training in (("trained", graphs), ("held out", graphs.with_relations((~is_held).nonzero()[:, 0]))):
        run = trained(training, out / f"predicates {name}").for_dataset(offered, "predcls", "data")
        chosen: dict[tuple[int, ...], int] = {}
        first = 0
        for part in run.predictions(truth, task="predcls"):
            chosen |= dict(
                zip(
                    map(tuple, (part.pairs.T + first).tolist()),
                    held[part.predicates.argmax(dim=1)].tolist(),
                    strict=True,
                )
            )
            first += len(part.graphs.y)
        right = torch.tensor([chosen.get(tuple(pair), -1) for pair in truth.edge_index.T.tolist()]) == truth.edge_type
        rows.append([f"8 predicates, {name}", len(right), 100 * right.float().mean().item()])
    return rows


def classes(photos: GraphSet, out: Path) -> list[list]:
    """Offered all classes, on the given boxes of a third of the photos."""
    photos = photos.in_split("train", "val")
    photos = replace(photos, split=["train" if row % 3 else "val" for row in range(len(photos))])
    held, truth = middling(photos.y, 12), photos.in_split("val")
    run = trained(photos.with_objects(~torch.isin(photos.y, held)), out / "classes held out")
    run, is_held, rows = run.with_names(photos.vocabulary.objects), torch.isin(truth.y, held), []
    for name in ("with the learned head", "the detector alone"):
        named = GraphSet.concatenate([part.graphs for part in run.predictions(truth, task="sgcls")])
        right = renumber(named.y, positions(named.vocabulary.objects, truth.vocabulary.objects)) == truth.y
        for kind, mask in (("12 held classes", is_held), ("the other classes", ~is_held)):
            rows.append([f"{kind}, {name}", int(mask.sum()), 100 * right[mask].float().mean().item()])
        for key, weight in run.predictor.network.named_parameters():
            if key.startswith(("token_head.", "model.context_weight")):
                weight.data.zero_()
    return rows


def main(data: Path, out: Path) -> None:
    graphs = load_dataset(data / "gqa-graphs", without_missing_images=True)
    rows = [*classes(load_dataset(data / "photos"), out), *predicates(graphs, out)]
    print_table(["names", "cases", "right, %"], rows)


if __name__ == "__main__":
    typer.run(main)
