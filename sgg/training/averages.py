"""Taking the means that `--debias` needs, after training."""

import torch
from lightning_fabric import Fabric

from graphs.core.graph_set import GraphSet
from graphs.support.console import progress
from sgg.data.inputs import Inputs
from sgg.data.pairs import sample_pairs
from sgg.devices import summed
from sgg.evaluation.evaluate import share_of
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.photos import photos_of
from sgg.layers.averages import averages_of, averaging
from sgg.networks.interface import Network
from sgg.prediction.batches import DEFAULT_BATCH_SIZE, encoded_batches
from sgg.settings.settings import Settings

MOST_GRAPHS = 1000


@torch.no_grad()
def record_averages(
    network: Network, graphs: GraphSet, source: CachedEncoder, settings: Settings, fabric: Fabric
) -> None:
    """Over training graphs at even steps: their objects under the true labels, and pairs sampled as in training."""
    if not averages_of(network):
        return
    generator, mine = torch.Generator().manual_seed(0), share_of(graphs[:: -(-len(graphs) // MOST_GRAPHS)], fabric)
    batches, total = encoded_batches(mine, photos_of(mine), source), -(-len(mine) // DEFAULT_BATCH_SIZE)
    with averaging(network.eval(), "record"):
        for part, encoded in progress(batches, "Taking means", total=total, show=fabric.is_global_zero):
            part = sample_pairs(
                part, budget=settings.pairs_per_image, background_ratio=settings.background_ratio, generator=generator
            )
            extent = source.encoder.backbone.framing.extent(part.image_size)
            network(Inputs.of(part, extent, labels=part.y).with_maps(encoded.maps, encoded.tokens))
    for layer in averages_of(network):
        sums = summed(layer.mean * layer.count, fabric)
        layer.mean.copy_(sums / summed(layer.count, fabric).clamp(min=1))
