"""The generator G: the paper's, and ours."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from generator.canvas import Canvas
from generator.layout import layout, paste
from generator.refinement import CascadedRefinement
from generator.settings import GanSettings
from generator.triple_conv import GraphTripleConv
from graphs.core.boxes import sides
from graphs.core.padding import Padding
from graphs.core.vocabulary import Vocabulary

_GAIN_PACE, _SHIFT_PACE = 0.25, 0.125  # so that one learning rate suits all layers


class _GraphReader(nn.Module):
    def __init__(self, settings: GanSettings, vocabulary: Vocabulary, *, out_width: int) -> None:
        super().__init__()
        embedding, width = settings.embedding_width, settings.layout_width
        # Row 0 of both tables belongs to the node that stands for the whole image.
        self.objects = nn.Embedding(len(vocabulary.objects) + 1, embedding)
        self.predicates = nn.Embedding(len(vocabulary.predicates) + 1, embedding)
        inputs = [(embedding + 4, embedding)] + [(width, width)] * (settings.graph_layers - 1)
        self.graph_layers = nn.ModuleList(GraphTripleConv(*widths, width, width) for widths in inputs[:-1])
        self.graph_layers.append(GraphTripleConv(*inputs[-1], width, out_width, last=True))

    def _encode(self, graph: Batch) -> Tensor:
        """Node vectors after message passing, in which one more node an image links all its objects."""
        nodes, images = len(graph.y), graph.num_graphs
        whole = graph.map_boxes.new_zeros(images, 4)
        whole[:, 2:] = 1
        labels = torch.cat([graph.y + 1, graph.y.new_zeros(images)])
        x = torch.cat([self.objects(labels), torch.cat([graph.map_boxes, whole])], dim=1)
        links = torch.stack([torch.arange(nodes, device=x.device), nodes + graph.batch])
        edge_index = torch.cat([graph.edge_index, links, links.flip(0)], dim=1)
        edge_attr = self.predicates(torch.cat([graph.edge_type + 1, graph.y.new_zeros(2 * nodes)]))
        for layer in self.graph_layers:
            x, edge_attr = layer(x, edge_index, edge_attr)
        return x[:nodes]


class Generator(_GraphReader):
    """Scene graph to feature map (Knyazev et al., 2021, Table 4).

    It ends without an activation, since a transformer's maps have both signs.

    Shapes:
        - input: what `scene_of` gives, and a real patch `[N, channels, s, s]` of each node's class
        - output: `[B, channels, side, side]`
    """

    def __init__(self, settings: GanSettings, vocabulary: Vocabulary, *, channels: int, side: int) -> None:
        width = settings.layout_width
        super().__init__(settings, vocabulary, out_width=width // 2 * settings.patch_size**2)
        self.side, self.reads_patches = side, settings.visual_conditioning
        self.pastes = settings.paste and settings.visual_conditioning
        self.patch_shape = (width // 2, settings.patch_size, settings.patch_size)
        self.patch_layers = nn.Sequential(
            nn.Conv2d(width // 2, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()
        )
        self.mix = nn.Conv2d(width + channels, width, 1)
        self.refinement = CascadedRefinement(width, settings.refinement_widths)
        self.output = nn.Conv2d(settings.refinement_widths[-1], channels, 1)
        if self.pastes:  # start from the pasted patches alone
            nn.init.zeros_(self.output.weight)

    def forward(self, graph: Batch, real_patches: Tensor) -> Tensor:
        patches = self.patch_layers(self._encode(graph).view(-1, *self.patch_shape))
        patches = self.mix(torch.cat([patches, real_patches * self.reads_patches], dim=1))
        padding = Padding(graph)
        maps = self.output(self.refinement(layout(patches, graph.map_boxes, padding, side=self.side)))
        return maps + paste(real_patches, graph.map_boxes, padding, side=self.side) if self.pastes else maps


class Retoucher(_GraphReader):
    """Fits real patches to their graph, and pastes them. It learns from a few hundred photos, as `Generator` cannot.

        patch = a × the class's mean + b × deviation + shift

    The graph gives a, b and the shift. The deviation from the mean is partly the real patch's own and partly another
    object's, so that no two fakes are the same. Shapes are those of `Generator`.
    """

    centres: Tensor

    def __init__(self, settings: GanSettings, vocabulary: Vocabulary, *, channels: int, side: int) -> None:
        width, size = 4 * settings.layout_width, settings.patch_size
        super().__init__(settings, vocabulary, out_width=width)
        self.settings, self.side = settings, side
        self.boxes = nn.Linear(6, width)
        self.gains, self.output = nn.Linear(2 * width, 2), nn.Linear(2 * width, channels * size**2, bias=False)
        for weight in (*self.gains.parameters(), self.output.weight):
            nn.init.zeros_(weight)
        for table in (self.objects, self.predicates):  # small, so that boxes are read before classes are memorised
            nn.init.normal_(table.weight, std=0.2)
        self.register_buffer("centres", torch.zeros(len(vocabulary.objects), channels, size, size))

    def forward(self, graph: Batch, real_patches: Tensor) -> Tensor:
        canvas = Canvas(graph, size=self.settings.patch_size, side=self.side)
        return canvas.pasted(self._patches(canvas, real_patches[None], self.settings.spread))

    def pooled(self, graph: Batch, draws: Tensor) -> Tensor:
        """[K, N, C, s, s] the objects' patches in the maps that K `draws` of real patches give, before `spread`."""
        canvas = Canvas(graph, size=self.settings.patch_size, side=self.side)
        return canvas.pooled(self._patches(canvas, draws)).unflatten(1, (len(draws), -1)).transpose(0, 1)

    def _patches(self, canvas: Canvas, draws: Tensor, spread: float = 1) -> Tensor:
        """[N, K × C, s, s] what to paste."""
        graph, borrowed = canvas.scene, self.settings.borrowed
        shape = torch.cat([3 * graph.map_boxes - 1.5, sides(graph.map_boxes).clamp(min=1e-3).log() + 2], dim=1)
        hidden = torch.cat([self._encode(graph), self.boxes(shape)], dim=1).relu()
        centres = self.centres[graph.y]
        own = draws - centres
        others = torch.stack([draw[torch.randperm(len(draw), device=draw.device)] for draw in own])
        of_centre, of_deviation = 1 + _GAIN_PACE * self.gains(hidden).float().T[..., None, None, None]
        patches = of_centre * centres + _SHIFT_PACE * self.output(hidden).view_as(centres)
        patches = patches + spread * of_deviation * ((1 - borrowed) ** 0.5 * own + borrowed**0.5 * others)
        patches = patches.transpose(0, 1).flatten(1, 2)
        return canvas.unblended(patches) if self.settings.unblend else patches
