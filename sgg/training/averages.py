"""Taking the means that `--debias` needs, after training. `sgg/layers/averages.py` explains their use."""

import math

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

MOST_GRAPHS = 1000  # bounds the time on a large dataset


@torch.no_grad()
def record_averages(
    network: Network, graphs: GraphSet, source: CachedEncoder, settings: Settings, fabric: Fabric
) -> None:
    """Set the mean of each `Average` layer, by running the network over evenly spaced training graphs.

    The objects have their true labels, and the pairs are sampled as in training.
    """
    if not averages_of(network):
        return
    stride = math.ceil(len(graphs) / MOST_GRAPHS)
    own_graphs = share_of(graphs[::stride], fabric)  # this process's
    batches = encoded_batches(own_graphs, photos_of(own_graphs), source)
    num_batches = math.ceil(len(own_graphs) / DEFAULT_BATCH_SIZE)
    generator = torch.Generator().manual_seed(0)

    with averaging(network.eval(), "record"):
        for batch, encoded in progress(batches, "Taking means", total=num_batches, show=fabric.is_global_zero):
            sampled = sample_pairs(
                batch, budget=settings.pairs_per_image, background_ratio=settings.background_ratio, generator=generator
            )
            extent = source.encoder.extent(sampled.image_size)
            inputs = Inputs.of(sampled, extent, labels=sampled.y)
            network(inputs.with_maps(encoded.maps, encoded.cell_boxes))

    # Join the means of all processes, each weighted by its number of rows.
    for layer in averages_of(network):
        total = summed(layer.mean * layer.count, fabric)
        count = summed(layer.count, fabric)
        layer.mean.copy_(total / count.clamp(min=1))
