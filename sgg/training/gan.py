"""The GAN's place in training: it sees the frozen maps before any norm, and gives fake ones like them."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from generator.bank import FeatureBank
from generator.discriminators import Discriminators, Samples
from generator.generator import Generator
from generator.settings import GanSettings
from graphs.console import progress
from graphs.graph_set import GraphSet
from graphs.segments import expand_ranges
from sgg.features.maps import MapSource
from sgg.inputs import network_input
from sgg.knowledge import Knowledge
from sgg.layers.regions import node_patches, union_patches


class Gan(nn.Module):
    """Bank, generator and discriminators. They work on maps with a fixed offset and scale taken out.

    Args:
        labels: [N] the class of every training object.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, settings: GanSettings, knowledge: Knowledge, labels: Tensor, *, map_shape: tuple[int, int, int]
    ) -> None:
        super().__init__()
        channels, side, _ = map_shape
        self.patch_size = size = settings.patch_size
        self.bank = FeatureBank(labels, knowledge.vectors, size=settings.bank_size, patch_shape=(channels, size, size))
        self.generator = Generator(settings, knowledge.vocabulary, channels=channels, side=side)
        self.discriminators = Discriminators(settings, knowledge.vocabulary, channels=channels, side=side)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(()))

    @torch.no_grad()
    def fill_bank(self, graphs: GraphSet, maps: MapSource, *, show: bool = True) -> None:
        """Pool the bank's patches from the training graphs, and measure offset and scale on them."""
        chosen = self.bank.nodes.cpu()
        slot_of_node = torch.full_like(graphs.y, -1).index_copy(0, chosen, torch.arange(len(chosen)))
        sums = torch.zeros(2, len(self.mean), dtype=torch.double, device=maps.device)
        for rows in progress(graphs.node_graph[chosen].unique().split(16), "Filling the feature bank", show=show):
            part = graphs.select(rows)
            slots = slot_of_node[expand_ranges(graphs.node_ptr[rows], part.node_ptr.diff())[1]].to(maps.device)
            graph = network_input(part, given_labels=part.y, pairs=part.edge_index, framing=maps.backbone.framing)
            patches = node_patches(maps(part.image_path), graph.to(maps.device), self.patch_size)[slots >= 0]
            self.bank.store(slots[slots >= 0], patches)
            sums += torch.stack([patches, patches.square()]).double().mean(dim=(3, 4)).sum(dim=1)
        mean, mean_square = sums / len(chosen)
        self.mean.copy_(mean[:, None, None])
        self.scale.copy_((mean_square - mean.square()).mean().clamp(min=1e-6).sqrt())

    def standardised(self, maps: Tensor) -> Tensor:
        return torch.addcmul(-self.mean / self.scale, maps, 1 / self.scale)

    def restored(self, maps: Tensor) -> Tensor:
        """The inverse of `standardised`."""
        return torch.addcmul(self.mean, maps, self.scale)

    def samples(self, maps: Tensor, graph: Batch, labels: Tensor, targets: Tensor) -> Samples:
        """What the discriminators judge of standardised maps."""
        nodes, unions = node_patches(maps, graph, self.patch_size), union_patches(maps, graph, self.patch_size)
        return Samples(maps, nodes, labels, unions, graph.union_of_pair, targets)
