"""A box for an object, from its graph and the other boxes (Knyazev et al., 2021, appendix B.3)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from generator.triple_conv import GraphTripleConv
from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, rank_in_group
from graphs.core.vocabulary import UNLABELLED, Vocabulary
from graphs.support.console import progress

WIDTH, LAYERS, BATCH_SIZE = 64, 3, 64
LOWER_MARGIN, UPPER_MARGIN, SLOPE_BEYOND = 0.05, 0.5, 0.5


class BoxPredictor(nn.Module):
    """Three `GraphTripleConv` layers and an MLP. A hidden object's box reads as [-1, -1, -1, -1]."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.objects = nn.Embedding(len(vocabulary.objects), WIDTH - 16)
        self.boxes = nn.Linear(4, 16)
        self.predicates = nn.Embedding(len(vocabulary.predicates), WIDTH)
        for table in (self.objects, self.predicates):  # small, so that the boxes are read before classes are memorised
            nn.init.normal_(table.weight, std=0.05)
        self.layers = nn.ModuleList(GraphTripleConv(WIDTH, WIDTH, WIDTH, WIDTH) for _ in range(LAYERS))
        self.output = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 4))

    def forward(self, graphs: GraphSet, hidden: Tensor) -> Tensor:
        """[K, 4] boxes in fractions of the image for the objects `hidden` [K]."""
        graphs = graphs.without_false_relations()
        boxes = graphs.unit_boxes.index_fill(0, hidden, -1)
        x = torch.cat([self.objects(graphs.y), self.boxes(2 * boxes - 1)], dim=1)
        edge_attr = self.predicates(graphs.edge_type)
        for layer in self.layers:
            # An object without relations gets no message, so only a skip connection tells its class.
            update, edge_attr = layer(x, graphs.edge_index, edge_attr)
            x = x + update
        centre, size = self.output(x[hidden]).sigmoid().chunk(2, dim=1)
        return torch.cat([centre - size / 2, centre + size / 2], dim=1)

    @torch.no_grad()
    def moved(self, perturbed: GraphSet, generator: torch.Generator | None = None) -> GraphSet:
        """The graphs with a predicted box for each perturbed object, one object of a graph after another."""
        changed = (perturbed.original != UNLABELLED).nonzero()[:, 0]
        turns = rank_in_group(perturbed.node_graph[changed])
        for turn in turns.unique():
            nodes = changed[turns == turn]
            scale = perturbed.frame[perturbed.node_graph[nodes]].repeat(1, 2)
            boxes = perturbed.boxes.index_copy(0, nodes, self(perturbed, nodes).clamp(0, 1) * scale)
            perturbed = replace(perturbed, boxes=boxes)
        return perturbed


def box_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """The L1 distance, which stops falling below the lower margin and rises at half its slope above the upper.

    The paper's is flat above the upper margin too. Most first guesses lie there, and would never get a gradient.
    """
    distance = (predicted - true).abs().sum(dim=1)
    return (distance.clamp(LOWER_MARGIN, UPPER_MARGIN) + SLOPE_BEYOND * (distance - UPPER_MARGIN).relu()).mean()


def train_box_predictor(training: GraphSet, *, steps: int, seed: int = 0) -> BoxPredictor:
    """Each step hides one random object in each of some graphs, which have objects and image sizes."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        predictor = BoxPredictor(training.vocabulary)
        optimiser = torch.optim.AdamW(predictor.parameters(), 3e-3, weight_decay=0.3, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in progress(range(steps), "Training the box predictor"):
            graphs = training.select(torch.randint(len(training), (BATCH_SIZE,)))
            # As a perturbation chooses them: by degree, since relations are what places an object.
            weight = graphs.degree + 0.1
            hidden = best_in_groups(graphs.node_graph, weight / torch.empty_like(weight).exponential_())
            box_loss(predictor(graphs, hidden), graphs.unit_boxes[hidden]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    return predictor.eval()
