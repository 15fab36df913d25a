"""Perturbing one split of a dataset."""

import json
from dataclasses import replace
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import AFTER, BEFORE
from graphs.core.vocabulary import UNLABELLED
from graphs.datasets.counts import counted_splits
from perturb.base import Perturbation
from perturb.graphn import GraphN
from perturb.hit_rate import changed_relations, hit_rates


def perturb_split(dataset: GraphSet, split: str, perturbation: Perturbation, *, record: dict[str, Any]) -> GraphSet:
    """The whole dataset in its order, with one split perturbed. That split's lines get `record` as `perturbation`."""
    dataset = dataset.in_vocabulary(perturbation.vocabulary)
    perturbed = perturbation.apply(dataset.require_split(split))
    is_in_split = [name == split for name in dataset.split]
    nodes = torch.tensor(is_in_split)[dataset.node_graph]  # [N] mask
    extras = [
        json.dumps(json.loads(keys or "{}") | {"perturbation": record}) if is_perturbed else keys
        for keys, is_perturbed in zip(dataset.extras, is_in_split, strict=True)
    ]
    return replace(
        dataset,
        y=dataset.y.masked_scatter(nodes, perturbed.y),
        original=dataset.original.masked_scatter(nodes, perturbed.original),
        object_columns=dataset.object_columns.without_keys(BEFORE, AFTER, rows=nodes),
        extras=extras,
    )


def with_training_of(dataset: GraphSet, other: GraphSet) -> GraphSet:
    """The test split of `dataset`, with the training and validation splits of `other`."""
    other.require_split("train")
    return GraphSet.concatenate([dataset.in_split("test"), other.in_split(*counted_splits("test"))])


def summarise(perturbed: GraphSet, perturbation: Perturbation, dataset: GraphSet) -> dict[str, Any]:
    """What a perturbation did to these graphs, with hit rates in the test split of `dataset`."""
    return {
        "graphs": len(perturbed),
        "nodes_changed": int((perturbed.original != UNLABELLED).sum()),
        "triplets_changed": int(changed_relations(perturbed).sum()),
        "hit_rate": hit_rates(perturbed, dataset),
        "no_candidate": perturbation.empty_rate if isinstance(perturbation, GraphN) else None,
    }
