"""The adversarial losses (Knyazev et al., 2021, equations 3 to 5), as quantities to minimise."""

from torch import Tensor
from torch.nn.functional import softplus


def generator_losses(fake: dict[str, Tensor]) -> dict[str, Tensor]:
    """−log D(fake), for each discriminator's logits."""
    return {f"generator_{name}": _mean(softplus(-logits)) for name, logits in fake.items()}


def discriminator_losses(real: dict[str, Tensor], fake: dict[str, Tensor]) -> dict[str, Tensor]:
    """−log D(real) − log(1 − D(fake)), for each discriminator's logits."""
    return {f"discriminator_{name}": _mean(softplus(-real[name])) + _mean(softplus(fake[name])) for name in real}


def _mean(values: Tensor) -> Tensor:
    return values.float().sum() / max(len(values), 1)  # a batch may hold no pair
