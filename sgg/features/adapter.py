"""A small change to the detector's weights, with which it sees a degraded photo more as it would the clean one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from graphs.errors import InputError
from graphs.support.hub import loading
from sgg.features.pretrained import Pretrained, content_digest
from sgg.settings.choices import OWL_VIT

FILE = "adapter.safetensors"
WITNESS = "class_head.logit_shift.weight"  # an adapter holds a copy, which tells whose weights it was trained on


@dataclass(frozen=True)
class Adapter:
    """It is added to the weights when they load, so it costs no time."""

    path: Path

    @cached_property
    def digest(self) -> str:
        self._tensors()
        return content_digest(self.path)

    def fits(self, model: Pretrained) -> bool:
        """Whether this is the default detector, by name or as a copy in a folder."""
        if not model.is_local:
            return model.name == OWL_VIT
        for path in Path(model.name).glob("*.safetensors"):
            with loading(model.name), safe_open(path, framework="pt") as file:
                if WITNESS in file.keys():  # noqa: SIM118 (it is no dict)
                    return torch.equal(file.get_tensor(WITNESS), self._tensors()[WITNESS])
        return False

    @torch.no_grad()
    def add_to(self, network: nn.Module) -> None:
        weights, tensors = dict(network.named_parameters()), self._tensors()
        if not torch.equal(tensors.pop(WITNESS), weights[WITNESS]):
            raise InputError(f"{self.path} was trained for other weights than the detector has; set adapter = false")
        try:
            for name, changed in adapted(weights, tensors).items():
                weights[name].copy_(changed)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{self.path} does not fit the detector: {error!s:.200}") from None

    def _tensors(self) -> dict[str, Tensor]:
        try:
            tensors = load_file(self.path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{self.path} is missing or damaged: {error}") from None
        if WITNESS not in tensors:
            raise InputError(f"{self.path} lacks the tensor {WITNESS!r}")
        return tensors


SHIPPED = Adapter(Path(__file__).parents[1] / "starter" / FILE)


def adapted(weights: Mapping[str, Tensor], changes: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights that change. A matrix gains the product of its `NAME/up` and `NAME/down`; a vector, its `NAME/up`."""
    result = {}
    for name in dict.fromkeys(key.rpartition("/")[0] for key in changes):
        weight, up = weights[name], changes[f"{name}/up"].float()
        if weight.dim() == 1:
            result[name] = weight + up.view_as(weight)
        else:
            result[name] = torch.addmm(weight.flatten(1), up, changes[f"{name}/down"].float()).view_as(weight)
    return result
