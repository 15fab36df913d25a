"""The discriminators D (Knyazev et al., 2021, Table 5). All convolutions are unpadded and spectrally normalised."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.utils.parametrizations import spectral_norm

from generator.settings import GanSettings
from graphs.core.vocabulary import Vocabulary


class Samples(NamedTuple):
    """What the three discriminators judge."""

    maps: Tensor  # [B, C, S, S]
    nodes: Tensor  # [N, C, s, s]
    labels: Tensor  # [N]
    unions: Tensor  # [U, C, s, s], one for (i, j) and (j, i)
    union_of_pair: Tensor  # [E] rows of `unions`
    predicates: Tensor  # [E], 0 for background


class PatchDiscriminator(nn.Module):
    """Judges patches given their class. Kernels are 3×3 while they fit, which at 7×7 gives 3, 3, 1, 3.

    The paper appends the class as constant one-hot planes. Without padding, their convolution is one bias
    for each class, so only that is computed, from the same spectrally normalised weight.
    """

    def __init__(self, channels: int, classes: int, *, size: int, width: int) -> None:
        super().__init__()
        self.channels = channels
        kernels = []
        for wanted in (3, 3, 1):
            kernels.append(min(wanted, size))
            size -= kernels[-1] - 1
        self.first = _conv(channels + classes, width, kernels[0])
        self.rest = nn.Sequential(
            nn.ReLU(),
            _conv(width, width // 2, kernels[1]),
            nn.ReLU(),
            _conv(width // 2, width // 4, kernels[2]),
            nn.ReLU(),
            _conv(width // 4, 1, size),
        )

    def forward(self, patches: Tensor, labels: Tensor, rows: Tensor | None = None) -> Tensor:
        """One logit for each label. `rows` names each label's patch, where labels share patches."""
        weight = self.first.weight
        seen = conv2d(patches, weight[:, : self.channels], self.first.bias)
        class_bias = weight[:, self.channels :].sum(dim=(2, 3)).T  # [classes, width]
        seen = seen if rows is None else seen.index_select(0, rows)
        return self.rest(seen + class_bias.index_select(0, labels)[:, :, None, None]).flatten()


class MapDiscriminator(nn.Sequential):
    """Judges whole maps: up to three blocks of convolution and pooling, as many as fit, then one logit."""

    def __init__(self, channels: int, *, side: int, width: int, pooling: int = 1) -> None:
        layers: list[nn.Module] = [nn.AvgPool2d(pooling, ceil_mode=True)] if pooling > 1 else []
        side = -(-side // pooling)
        for block, out_width in enumerate((width, width, width // 2)):
            if side < 4:
                break
            rounds_up = block == 0
            layers += [_conv(channels, out_width, 3), nn.LeakyReLU(0.2), nn.AvgPool2d(2, ceil_mode=rounds_up)]
            channels, side = out_width, (side - 2 + rounds_up) // 2
        super().__init__(*layers, _conv(channels, 1, side), nn.Flatten(0))


class Discriminators(nn.Module):
    """D_node, D_edge and D_global."""

    def __init__(self, settings: GanSettings, vocabulary: Vocabulary, *, channels: int, side: int) -> None:
        super().__init__()
        size, width = settings.patch_size, settings.discriminator_width
        self.node = PatchDiscriminator(channels, len(vocabulary.objects), size=size, width=width)
        self.edge = PatchDiscriminator(channels, len(vocabulary.predicates) + 1, size=size, width=width)
        self.whole = None
        if settings.global_terms:
            self.whole = MapDiscriminator(channels, side=side, width=width, pooling=settings.map_pooling)

    def forward(self, *samples: Samples) -> list[dict[str, Tensor]]:
        """For each of `samples`, the logits of the three discriminators."""
        with nn.utils.parametrize.cached():  # one power iteration, however many samples
            return [
                {
                    "node": self.node(sample.nodes, sample.labels),
                    "edge": self.edge(sample.unions, sample.predicates, sample.union_of_pair),
                    **({} if self.whole is None else {"global": self.whole(sample.maps)}),
                }
                for sample in samples
            ]


def _conv(in_width: int, out_width: int, kernel: int) -> nn.Conv2d:
    conv = nn.Conv2d(in_width, out_width, kernel)
    spectral_norm(conv)
    return conv
