"""The GAN's place in training: it sees the frozen maps before any norm, and gives fake ones like them."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from generator.bank import FeatureBank
from generator.discriminators import Discriminators, Samples
from generator.generator import Generator
from generator.layout import paste
from generator.settings import GanSettings
from graphs.core.graph_set import GraphSet
from graphs.core.padding import Padding
from graphs.core.segments import expand_ranges
from graphs.support.console import progress
from sgg.data.inputs import network_input
from sgg.data.knowledge import Knowledge
from sgg.features.maps import MapSource
from sgg.features.photos import photos_of
from sgg.layers.regions import node_patches, union_patches
from sgg.runs.folder import load_weights, read_tensors
from sgg.training.unblending import unblended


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
        self.unblends = settings.unblend
        self.bank = FeatureBank(labels, knowledge.vectors, size=settings.bank_size, patch_shape=(channels, size, size))
        self.side, self.generator, self.discriminators = side, None, None
        if settings.learned:
            self.generator = Generator(settings, knowledge.vocabulary, channels=channels, side=side)
            self.discriminators = Discriminators(settings, knowledge.vocabulary, channels=channels, side=side)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(()))

    @classmethod
    def load(cls, path: Path, settings: GanSettings, knowledge: Knowledge, *, map_shape: tuple[int, int, int]) -> "Gan":
        tensors = read_tensors(path)[0]
        # Any labels do that give the bank its stored number of patches.
        labels = torch.arange(len(tensors.get("bank.nodes", ()))) % len(knowledge.vectors)
        with torch.random.fork_rng(devices=[]):
            gan = cls(settings, knowledge, labels, map_shape=map_shape)
        load_weights(gan, tensors, path)
        return gan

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
            patches = node_patches(maps(photos_of(part)), graph.to(maps.device), self.patch_size)[slots >= 0]
            self.bank.store(slots[slots >= 0], patches)
            sums += torch.stack([patches, patches.square()]).double().mean(dim=(3, 4)).sum(dim=1)
        mean, mean_square = sums / len(chosen)
        self.mean.copy_(mean[:, None, None])
        self.scale.copy_((mean_square - mean.square()).mean().clamp(min=1e-6).sqrt())

    def patches_for(self, scene: Batch) -> Tensor:
        """[N, C, s, s] a standardised real patch of each object's class."""
        patches = self.standardised(self.bank(scene.y))
        return unblended(patches, scene, side=self.side) if self.unblends else patches

    def pasted(self, scene: Batch) -> Tensor:
        """Standardised maps made with no generator: real patches, pasted into the boxes."""
        return paste(self.patches_for(scene), scene.map_boxes, Padding(scene), side=self.side)

    def standardised(self, maps: Tensor) -> Tensor:
        return torch.addcmul(-self.mean / self.scale, maps, 1 / self.scale)

    def restored(self, maps: Tensor) -> Tensor:
        """The inverse of `standardised`."""
        return torch.addcmul(self.mean, maps, self.scale)

    def samples(self, maps: Tensor, graph: Batch, targets: Tensor) -> Samples:
        """What the discriminators judge of standardised maps."""
        nodes, unions = node_patches(maps, graph, self.patch_size), union_patches(maps, graph, self.patch_size)
        return Samples(maps, nodes, graph.y, unions, graph.union_of_pair, targets)
