"""One of the processes of test_distributed.py. Each writes what it saw into the folder given."""

import sys
from pathlib import Path

import torch

import sgg
from graphs import load_dataset
from sgg.data.pairs import all_pairs
from sgg.devices import launch
from sgg.prediction.predictor import Predictor
from sgg.training.batches import examples
from sgg.training.step import JointStep


def fixed_pairs(graphs, **_):
    pairs = all_pairs(graphs.node_ptr)
    targets = torch.zeros(len(graphs.y), len(graphs.y), dtype=torch.long)
    targets.view(-1).scatter_reduce_(
        0, graphs.edge_index[0] * len(graphs.y) + graphs.edge_index[1], graphs.edge_type + 1, "amax"
    )
    return graphs.with_pairs(pairs, targets[pairs[0], pairs[1]] - 1)


def main(data, folder, settings):
    dataset, seen = load_dataset(data), {"images": []}
    plain_step, plain_predict = JointStep.__call__, Predictor.__call__

    def step(self, *arguments, **options):
        values = plain_step(self, *arguments, **options)
        seen["step"] = self
        return values

    def predict(self, graphs, *arguments, **options):
        seen["images"] += graphs.image_id
        return plain_predict(self, graphs, *arguments, **options)

    JointStep.__call__ = step
    sgg.train(dataset, folder / "gan", settings.updated({"augment": "graphn", "spatial_masks": True}), device="cpu")
    trained = seen["step"]
    weights = [weight.detach() for part in (trained.network, trained.gan) for weight in part.parameters()]

    examples.sample_pairs = fixed_pairs
    fixed = {
        "dropout": 0,
        "label_dropout": 0,
        "node_dropout": 0,
        "feature_dropout": 0,
        "flip": False,
        "true_label_share": 0,
        "augment": "none",
        "optimiser": "sgd",
        "epochs": 1,
    }
    sgg.train(dataset, folder / "fixed", settings.updated(fixed), device="cpu")

    Predictor.__call__ = predict
    fabric = launch(device="cpu")
    scores = sgg.load(folder / "fixed", device="cpu").evaluate(dataset, split="test", task="predcls", fabric=fabric)
    torch.save(
        {"weights": weights, "images": seen["images"], "scores": scores}, folder / f"rank-{fabric.global_rank}.pt"
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sgg.Settings.model_validate_json(sys.argv[3]))
