"""The adversarial losses (Knyazev et al., 2021, equations 3 to 5) and the energy score, as quantities to minimise."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def generator_losses(fake: dict[str, Tensor]) -> dict[str, Tensor]:
    """−log D(fake), for each discriminator's logits."""
    return {f"generator_{name}": _mean(softplus(-logits)) for name, logits in fake.items()}


def discriminator_losses(real: dict[str, Tensor], fake: dict[str, Tensor]) -> dict[str, Tensor]:
    """−log D(real) − log(1 − D(fake)), for each discriminator's logits."""
    return {f"discriminator_{name}": _mean(softplus(-real[name])) + _mean(softplus(fake[name])) for name in real}


def energy_score(fakes: Tensor, real: Tensor) -> Tensor:
    """Of two draws [2, N, ...] for each row of `real` (Gneiting and Raftery, 2007).

    It is least where fakes vary as real rows do. Their distance from the real row alone would draw them to its mean.
    """
    gaps = torch.stack([fakes[0] - real, fakes[1] - real, fakes[0] - fakes[1]]).float()
    first, second, between = (gaps.flatten(2).square().mean(dim=2) + 1e-6).sqrt()
    return _mean(first + second - between) / 2


def _mean(values: Tensor) -> Tensor:
    return values.float().sum() / max(len(values), 1)  # a batch may hold no pair
