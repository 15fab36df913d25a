"""Real patches of each class, which condition the generator."""

import torch
from torch import Tensor, nn

from graphs.core.segments import order_in_groups, pointers, rank_in_group


class FeatureBank(nn.Module):
    """At most `size` real node patches for each class. A class without any draws from its nearest class with some.

    Args:
        labels: [N] the class of every training object.
        vectors: [classes, D] word vectors.
        patch_shape: Channels, height and width.

    Attributes:
        nodes: [K] the objects chosen, at random; `store` takes their patches.
    """

    nodes: Tensor
    patches: Tensor
    start: Tensor
    count: Tensor

    def __init__(self, labels: Tensor, vectors: Tensor, *, size: int, patch_shape: tuple[int, int, int]) -> None:
        super().__init__()
        shuffled = order_in_groups(labels, torch.rand(len(labels)))
        nodes = shuffled[rank_in_group(labels[shuffled]) < size]
        count = torch.bincount(labels[nodes], minlength=len(vectors))
        source, lacking = torch.arange(len(vectors)), count == 0
        source[lacking] = (vectors[lacking] @ vectors.T).masked_fill(lacking, -torch.inf).argmax(dim=1)
        self.register_buffer("nodes", nodes)
        self.register_buffer("start", pointers(count)[source])
        self.register_buffer("count", count[source])
        self.register_buffer("patches", torch.zeros(len(nodes), *patch_shape, dtype=torch.float16))

    def store(self, slots: Tensor, patches: Tensor) -> None:
        """Keep the patches of `nodes[slots]`."""
        self.patches[slots] = patches.to(self.patches)

    def means(self) -> Tensor:
        """[classes, C, s, s]"""
        ranges = zip(self.start.tolist(), self.count.tolist(), strict=True)
        return torch.stack([self.patches[start : start + count].float().mean(dim=0) for start, count in ranges])

    def forward(self, labels: Tensor) -> Tensor:
        """[N, C, s, s] a random patch for each label."""
        draws = torch.randint(2**31, labels.shape, device=labels.device)
        return self.patches[self.start[labels] + draws % self.count[labels]].float()
