"""The test split's own boxes for the triplets that Oracle-ZS makes."""

from dataclasses import replace

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, join
from graphs.core.triplets import triplet_keys
from perturb.hit_rate import changed_relations


class OracleBoxes:
    """Both ends of each changed relation take the boxes of a random test relation with its triplet. An upper bound.

    An object in several changed relations follows one of them.

    Args:
        test: The test graphs, with their images' sizes, numbered as the graphs to change are.
    """

    def __init__(self, test: GraphSet) -> None:
        test = test.without_false_relations()
        self._keys, order = triplet_keys(test.triplets).sort(stable=True)
        self._boxes = test.unit_boxes[test.edge_index[:, order]]  # [2, T, 4]

    def __call__(self, perturbed: GraphSet, generator: torch.Generator) -> GraphSet:
        changed = changed_relations(perturbed).nonzero()[:, 0]
        relation, source = join(triplet_keys(perturbed.triplets[changed]), self._keys)
        # Both ends of a candidate share its priority, so that they follow the same test relation.
        nodes = perturbed.edge_index[:, changed[relation]].flatten()
        rows = best_in_groups(nodes, torch.rand(len(relation), generator=generator).repeat(2))
        scale = perturbed.image_size[perturbed.node_graph[nodes[rows]]].repeat(1, 2)
        moved = self._boxes[:, source].flatten(0, 1)[rows] * scale
        return replace(perturbed, boxes=perturbed.boxes.index_copy(0, nodes[rows], moved))
