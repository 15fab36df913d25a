"""Attention of an object over its pairs."""

from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

# Attention runs on all pairs of an image, whose number grows with the square of its objects. So it is narrow.
MESSAGE_WIDTH = 32
HEADS = 4

_HIGHEST_SCORE = 20  # keeps `exp` finite


class PairAttention(MessagePassing):
    """Each node takes a weighted sum of the messages on its incoming edges. The layer has no weights of its own.

        a_ji = exp(s_ji) / (1 + Σ_k exp(s_ki))
        out_i = Σ_j a_ji · m_ji

    `m_ji` and `s_ji` are the message and the score of the edge from node j to node i. As in a softmax, a node's
    edges compete for its attention `a`. Unlike in a softmax, none need win: because of the 1 in the denominator,
    a node whose edges all score low attends to nothing.

    Each of the `HEADS` has its own score, and weighs its own slice of the message.

    Shapes:
        - input: `messages [A, MESSAGE_WIDTH]`, `scores [A, HEADS]`, `edge_index [2, A]` of senders j and receivers i
        - output: the sums `[N, MESSAGE_WIDTH]`, and the attention `[A, HEADS]`
    """

    def forward(self, messages: Tensor, scores: Tensor, edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
        receivers = edge_index[1]
        exp_scores = scores.float().clamp(max=_HIGHEST_SCORE).exp()  # [A, HEADS]
        denominators = 1 + scatter(exp_scores, receivers, dim_size=num_nodes)  # [N, HEADS]
        attention = exp_scores / denominators.index_select(0, receivers)  # [A, HEADS]
        sums = self.propagate(edge_index, messages=messages, attention=attention, size=(num_nodes, num_nodes))
        return sums, attention

    def message(self, messages: Tensor, attention: Tensor) -> Tensor:
        by_head = messages.unflatten(1, (HEADS, MESSAGE_WIDTH // HEADS))
        return (by_head * attention[:, :, None]).flatten(1)
