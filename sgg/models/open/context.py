"""Which class does an object have, to judge by its box and its neighbours?"""

import torch
from torch import Tensor, nn

from sgg.fast import Linear, linear
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, PLACEMENT_WIDTH
from sgg.models.open.attention import HEADS, MESSAGE_WIDTH, PairAttention
from sgg.models.open.layout import SceneGeometry


class ObjectContext(nn.Module):
    """Class logits from an object's box and the other objects of its image. A box on a man is likely a shirt.

        n_j = Σ_c p_jc · e_c
        m_ji, s_ji = MLP(W_p · placement_ji + W_n · n_j)
        h_i = MLP([PairAttention(m, s)_i ; box_i])
        logit_ic = h_i · e_c / √node_width

    `e_c` is the embedding of class c, and `p_jc` is the probability that object j has that class. So `n_j` is the
    embedding that j is expected to have. Each neighbour j sends object i a message `m` with a score `s`.
    An object reads no pixels and never its own name, so these logits are a second opinion beside the object head's.

    Shapes:
        - input: `class_probabilities [N, classes]`, `class_embeddings [classes, node_width]`
        - output: `[N, classes]`
    """

    def __init__(self, node_width: int) -> None:
        super().__init__()
        self.node_width = node_width
        self.from_placement = Linear(PLACEMENT_WIDTH, MESSAGE_WIDTH)
        self.from_neighbour = Linear(node_width, MESSAGE_WIDTH)
        self.edge_mlp = nn.Sequential(nn.ReLU(), Linear(MESSAGE_WIDTH, MESSAGE_WIDTH + HEADS))
        self.attention = PairAttention()
        self.node_mlp = nn.Sequential(
            Linear(MESSAGE_WIDTH + BOX_GEOMETRY_WIDTH, node_width),
            nn.GELU(),
            Linear(node_width, node_width),
        )

    def forward(self, class_probabilities: Tensor, class_embeddings: Tensor, geometry: SceneGeometry) -> Tensor:
        expected_names = linear(class_probabilities, class_embeddings.T)  # [N, node_width]

        senders = geometry.all_pairs[0]
        placements = self.from_placement(geometry.placements)  # [A, MESSAGE_WIDTH]
        neighbours = self.from_neighbour(expected_names).index_select(0, senders)  # [A, MESSAGE_WIDTH]
        messages, scores = self.edge_mlp(placements + neighbours).split([MESSAGE_WIDTH, HEADS], dim=1)
        received, _ = self.attention(messages, scores, geometry.all_pairs, expected_names.size(0))

        context = self.node_mlp(torch.cat([received, geometry.box_features], dim=1))  # [N, node_width]
        return linear(context, class_embeddings).float() / self.node_width**0.5
