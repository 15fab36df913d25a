"""Graphs as the GAN reads them."""

from torch import Tensor
from torch_geometric.data import Batch

from graphs.core.graph_set import GraphSet
from graphs.core.pooling import unions_of


def scene_of(graphs: GraphSet, *, extent: Tensor | None = None) -> Batch:
    """Labelled graphs whose image sizes are known. A pair whose `edge_type` is -1 is background.

    Args:
        extent: [G, 2] the share of each map's width and height that is image, not padding. By default, all of it.
    """
    graphs = graphs.without_false_relations()
    batch = graphs.node_graph
    union_index, union_of_pair = unions_of(graphs.edge_index, len(graphs.y))
    return Batch(
        y=graphs.y,
        map_boxes=graphs.unit_boxes * (1 if extent is None else extent[batch].repeat(1, 2)),
        edge_index=graphs.edge_index,
        edge_type=graphs.edge_type,
        union_index=union_index,
        union_of_pair=union_of_pair,
        batch=batch,
        ptr=graphs.node_ptr,
        most_nodes=int(graphs.node_ptr.diff().max()),
    )
