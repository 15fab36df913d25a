"""Taking the means that `--debias` needs, after training."""

import torch
from lightning_fabric import Fabric

from graphs.core.graph_set import GraphSet
from graphs.support.console import progress
from sgg.data.inputs import network_input
from sgg.data.pairs import sample_pairs
from sgg.devices import summed
from sgg.evaluation.evaluate import share_of
from sgg.features.maps import MapSource
from sgg.layers.averages import averages_of, averaging
from sgg.networks.two_stage import Network
from sgg.prediction.predictor import DEFAULT_BATCH_SIZE, batches_with_maps
from sgg.settings.settings import Settings


@torch.no_grad()
def record_averages(network: Network, graphs: GraphSet, maps: MapSource, settings: Settings, fabric: Fabric) -> None:
    """Over every training object, under its true label, and over pairs sampled as training samples them."""
    if not averages_of(network):
        return
    generator, mine = torch.Generator().manual_seed(0), share_of(graphs, fabric)
    batches = batches_with_maps(mine, maps, DEFAULT_BATCH_SIZE, None, detects=False)
    budget = min(settings.pairs_per_image, network.pairs_per_chunk // DEFAULT_BATCH_SIZE)  # so no object counts twice
    with averaging(network.eval(), "record"):
        total = -(-len(mine) // DEFAULT_BATCH_SIZE)
        for part, _, feature_map in progress(batches, "Taking means", total=total, show=fabric.is_global_zero):
            pairs, _ = sample_pairs(
                part, budget=budget, background_ratio=settings.background_ratio, generator=generator
            )
            graph = network_input(part, given_labels=part.y, pairs=pairs, framing=maps.backbone.framing)
            network(graph.update({"feature_map": feature_map}).to(maps.device))
    for layer in averages_of(network):
        sums = summed(layer.mean * layer.count, fabric)
        layer.mean.copy_(sums / summed(layer.count, fabric).clamp(min=1))
