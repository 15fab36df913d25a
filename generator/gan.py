"""The GAN as one module. It sees the frozen maps before any norm, and gives fake ones like them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from generator.bank import FeatureBank
from generator.canvas import Canvas
from generator.discriminators import Discriminators, Samples
from generator.generator import Generator, Retoucher
from generator.losses import energy_score
from generator.settings import GanSettings
from graphs.core.graph_set import GraphSet
from graphs.core.pooling import roi_align, union_patches
from graphs.core.segments import expand_ranges
from graphs.core.vocabulary import Vocabulary


class Gan(nn.Module):
    """Bank, generator and discriminators. They work on maps with a fixed offset and scale taken out.

    Args:
        labels: [N] the class of every training object.
        vectors: [classes, D] word vectors. A class without a training object borrows its nearest's patches.
        map_shape: Channels, height and width. Maps are square.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        settings: GanSettings,
        vocabulary: Vocabulary,
        labels: Tensor,
        vectors: Tensor,
        *,
        map_shape: tuple[int, int, int],
    ) -> None:
        super().__init__()
        channels, side, _ = map_shape
        self.patch_size = size = settings.patch_size
        self.unblends = settings.unblend
        self.bank = FeatureBank(labels, vectors, size=settings.bank_size, patch_shape=(channels, size, size))
        self.side, self.generator, self.discriminators = side, None, None
        if settings.learned:
            kind = Retoucher if settings.retouches else Generator
            self.generator = kind(settings, vocabulary, channels=channels, side=side)
            self.discriminators = Discriminators(settings, vocabulary, channels=channels, side=side)
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, scene: Batch) -> Tensor:
        """Fake maps at the real ones' scale."""
        fakes = self.pasted(scene) if self.generator is None else self.generator(scene, self.patches_for(scene))
        return self.restored(fakes)

    def bank_graphs(self, graphs: GraphSet) -> Tensor:
        """The rows of the training graphs whose maps `fill_bank` needs."""
        return graphs.node_graph[self.bank.nodes.cpu()].unique()

    @torch.no_grad()
    def fill_bank(self, graphs: GraphSet, batches: Iterable[tuple[Tensor, Batch, Tensor]]) -> None:
        """Pool the bank's patches, and measure offset and scale on them.

        Args:
            graphs: The training graphs.
            batches: Some of their rows, the scene of those, and their maps. Together they hold `bank_graphs`.
        """
        chosen = self.bank.nodes.cpu()
        slot_of_node = torch.full_like(graphs.y, -1).index_copy(0, chosen, torch.arange(len(chosen)))
        sums = torch.zeros(2, len(self.mean), dtype=torch.double, device=self.mean.device)
        for rows, scene, maps in batches:
            slots = slot_of_node[expand_ranges(graphs.node_ptr[rows], scene.ptr.diff().cpu())[1]].to(maps.device)
            patches = roi_align(maps, scene.map_boxes, scene.batch, self.patch_size)[slots >= 0]
            self.bank.store(slots[slots >= 0], patches)
            sums += torch.stack([patches, patches.square()]).double().mean(dim=(3, 4)).sum(dim=1)
        mean, mean_square = sums / len(chosen)
        self.mean.copy_(mean[:, None, None])
        self.scale.copy_((mean_square - mean.square()).mean().clamp(min=1e-6).sqrt())
        if isinstance(self.generator, Retoucher):
            self.generator.centres.copy_(self.standardised(self.bank.means()))

    def patches_for(self, scene: Batch) -> Tensor:
        """[N, C, s, s] for the generator, a standardised real patch of each object's class."""
        patches = self.standardised(self.bank(scene.y))
        if self.unblends and not isinstance(self.generator, Retoucher):  # which unblends after its corrections
            return Canvas(scene, size=self.patch_size, side=self.side).unblended(patches)
        return patches

    def pasted(self, scene: Batch) -> Tensor:
        """Standardised maps made with no generator: real patches, pasted into the boxes."""
        canvas, patches = Canvas(scene, size=self.patch_size, side=self.side), self.standardised(self.bank(scene.y))
        return canvas.pasted(canvas.unblended(patches) if self.unblends else patches)

    def matching_loss(self, scene: Batch, nodes: Tensor) -> dict[str, Tensor]:
        """How far a `Retoucher`'s objects are from the standardised real `nodes` [N, C, s, s] of the same scene."""
        if not isinstance(self.generator, Retoucher):
            return {}
        draws = torch.stack([self.patches_for(scene), self.patches_for(scene)])
        return {"matching": energy_score(self.generator.pooled(scene, draws), nodes)}

    def standardised(self, maps: Tensor) -> Tensor:
        return torch.addcmul(-self.mean / self.scale, maps, 1 / self.scale)

    def restored(self, maps: Tensor) -> Tensor:
        """The inverse of `standardised`."""
        return torch.addcmul(self.mean, maps, self.scale)

    def samples(self, maps: Tensor, scene: Batch) -> Samples:
        """What the discriminators judge of standardised maps."""
        nodes = roi_align(maps, scene.map_boxes, scene.batch, self.patch_size)
        unions = union_patches(maps, scene.map_boxes, scene.batch, scene.union_index, self.patch_size)
        return Samples(maps, nodes, scene.y, unions, scene.union_of_pair, scene.edge_type + 1)
