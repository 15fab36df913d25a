"""The generator G."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch

from generator.layout import layout, paste
from generator.refinement import CascadedRefinement
from generator.settings import GanSettings
from generator.triple_conv import GraphTripleConv
from graphs.core.padding import Padding
from graphs.core.vocabulary import Vocabulary


class Generator(nn.Module):
    """Scene graph to feature map (Knyazev et al., 2021, Table 4).

    It ends without an activation, since a transformer's maps have both signs.

    Shapes:
        - input: what `scene_of` gives, and a real patch `[N, channels, s, s]` of each node's class
        - output: `[B, channels, side, side]`
    """

    def __init__(self, settings: GanSettings, vocabulary: Vocabulary, *, channels: int, side: int) -> None:
        super().__init__()
        self.side, self.reads_patches = side, settings.visual_conditioning
        self.pastes = settings.paste and settings.visual_conditioning
        embedding, width = settings.embedding_width, settings.layout_width
        self.patch_shape = (width // 2, settings.patch_size, settings.patch_size)
        # Row 0 of both tables belongs to the node that stands for the whole image.
        self.objects = nn.Embedding(len(vocabulary.objects) + 1, embedding)
        self.predicates = nn.Embedding(len(vocabulary.predicates) + 1, embedding)
        inputs = [(embedding + 4, embedding)] + [(width, width)] * (settings.graph_layers - 1)
        self.graph_layers = nn.ModuleList(GraphTripleConv(*widths, width, width) for widths in inputs[:-1])
        self.graph_layers.append(GraphTripleConv(*inputs[-1], width, width // 2 * settings.patch_size**2, last=True))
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
