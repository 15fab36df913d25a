"""Taking the means that `--debias` needs, after training."""

import torch

from graphs.graph_set import GraphSet
from sgg.features.maps import MapSource
from sgg.features.photos import photos_of
from sgg.inputs import network_input
from sgg.layers.averages import averages_of, averaging
from sgg.network import Network
from sgg.settings import Settings
from sgg.training.pairs import sample_pairs


@torch.no_grad()
def record_averages(network: Network, graphs: GraphSet, maps: MapSource, settings: Settings) -> None:
    """Over every training object, under its true label, and over pairs sampled as training samples them."""
    generator = torch.Generator().manual_seed(0)
    with averaging(network.eval(), "record"):
        for part in graphs.chunks(settings.batch_size) if averages_of(network) else ():
            # In one chunk, so that no object is counted twice.
            budget = max(min(settings.pairs_per_image, network.pairs_per_chunk // len(part)), 1)
            pairs, _ = sample_pairs(
                part, budget=budget, background_ratio=settings.background_ratio, generator=generator
            )
            graph = network_input(part, given_labels=part.y, pairs=pairs, framing=maps.backbone.framing)
            network(graph.update({"feature_map": maps(photos_of(part))}).to(maps.device))
