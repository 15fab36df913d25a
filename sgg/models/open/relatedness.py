"""Is a pair related at all? That depends on the other pairs of its image: a shirt has one wearer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgg.fast import Dropout, Linear
from sgg.layers.averages import Average
from sgg.models.open.attention import HEADS, MESSAGE_WIDTH, PairAttention
from sgg.models.open.layout import LAYOUT_WIDTH
from sgg.models.open.pairs import sum_of_ends

_ATTENTION_SCALE = 3  # on the attention, which lies between 0 and 1, where a layer reads it as a feature
_DROPOUT = 0.1


class CompetitionResult(NamedTuple):
    nodes: Tensor  # [N, 2 × node_width] each object's new features as a subject, then as an object
    messages: Tensor  # [A, MESSAGE_WIDTH]
    scores: Tensor  # [A, HEADS]
    subject_attention: Tensor  # [A, HEADS] how much of its subject's attention each pair has won
    object_attention: Tensor  # [A, HEADS] how much of its object's


class PairCompetition(nn.Module):
    """One round of message passing, in which the pairs that share a subject, or an object, compete for its attention.

        m_ij = MLP(W_l · l_ij + W_s · n_i + W_o · n_j)
        s_ij = W · m_ij
        n_i ← MLP(n_i + W_r · [Σ_j a_ij · m_ij ; Σ_j b_ji · m_ji])

    `n_i` are the features of object i. The pair (i, j) has the layout `l`, the message `m` and the scores `s`.
    From the scores, `PairAttention` gives the attention `a` of i over the pairs in which it is the subject, and its
    attention `b` over those in which it is the object.

    Shapes:
        - input: `nodes [N, node_width]`, `layouts [A, LAYOUT_WIDTH]`, `all_pairs [2, A]`
        - output: see `CompetitionResult`
    """

    def __init__(self, node_width: int) -> None:
        super().__init__()
        self.from_layout = Linear(LAYOUT_WIDTH, MESSAGE_WIDTH)
        self.from_ends = Linear(node_width, 2 * MESSAGE_WIDTH)
        self.edge_mlp = nn.Sequential(nn.ReLU(), Linear(MESSAGE_WIDTH, MESSAGE_WIDTH), nn.ReLU())
        self.to_scores = Linear(MESSAGE_WIDTH, HEADS)
        self.attention = PairAttention()
        self.from_received = Linear(2 * MESSAGE_WIDTH, node_width)
        self.node_mlp = nn.Sequential(
            nn.LayerNorm(node_width),
            Linear(node_width, 2 * node_width),
            nn.GELU(),
            Linear(2 * node_width, 2 * node_width),
        )

    def forward(self, nodes: Tensor, layouts: Tensor, all_pairs: Tensor) -> CompetitionResult:
        messages = self.edge_mlp(self.from_layout(layouts) + sum_of_ends(self.from_ends(nodes), all_pairs))
        scores = self.to_scores(messages)

        # The second end of an edge is the one that attends, so the pairs are flipped for their subjects.
        as_subject, subject_attention = self.attention(messages, scores, all_pairs.flip(0), nodes.size(0))
        as_object, object_attention = self.attention(messages, scores, all_pairs, nodes.size(0))

        received = self.from_received(torch.cat([as_subject, as_object], dim=1))  # [N, node_width]
        new_nodes = self.node_mlp(nodes + received)
        return CompetitionResult(new_nodes, messages, scores, subject_attention, object_attention)


class Relatedness(nn.Module):
    """The logit `r` that a pair has any relation, from its own features and from how it fared against other pairs.

        r_ij = MLP(W · [h_ij ; m_ij ; 3 a_ij ; 3 b_ij] + n_i as subject + n_j as object) + s_ij[0]

    `h_ij` are the pair's features. The rest comes from `PairCompetition`: the pair's message `m`, the attention `a`
    and `b` that it won from its subject and its object, their new features `n`, and its attention scores `s`.

    All pairs of an image compete, whichever of them are being classified. So a pair's logit does not depend on
    which others training has sampled, or on how prediction has cut them into chunks.

    Shapes:
        - input: `pair_features [E, pair_width]`, `nodes [N, node_width]`, `layouts [A, LAYOUT_WIDTH]`,
          `all_pairs [2, A]`, and `rows [E]`, which says where each pair to classify stands among the `A`
        - output: `[E, 1]`
    """

    def __init__(self, node_width: int, pair_width: int) -> None:
        super().__init__()
        self.competition = PairCompetition(node_width)
        self.from_pair = Linear(pair_width + MESSAGE_WIDTH + 2 * HEADS, node_width)
        self.mlp = nn.Sequential(nn.GELU(), Dropout(_DROPOUT), Linear(node_width, 1))
        self.average = Average(1)  # the identity, but gives its training mean in the second pass of `--debias`

    def forward(self, pair_features: Tensor, nodes: Tensor, layouts: Tensor, all_pairs: Tensor, rows: Tensor) -> Tensor:
        result = self.competition(nodes, layouts, all_pairs)
        columns = [
            pair_features,
            result.messages[rows],
            _ATTENTION_SCALE * result.subject_attention[rows],
            _ATTENTION_SCALE * result.object_attention[rows],
        ]
        first_score = result.scores[rows, :1]  # [E, 1]
        hidden = self.from_pair(torch.cat(columns, dim=1)) + sum_of_ends(result.nodes, all_pairs[:, rows])
        return self.average(self.mlp(hidden) + first_score)
