"""A module as an ONNX model."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def traced(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Mapping[str, Mapping[int, str]]) -> bytes:
    """`outputs` name their axes whose lengths vary."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=outputs,
            opset_version=20,
            dynamo=False,
        )
    return file.getvalue()


def traced_tower(tower: nn.Module, side: int) -> bytes:
    """For one image."""
    return traced(tower, {"pixels": torch.zeros(1, 3, side, side).byte()}, {"hidden": {}})
