"""The functions of torch that its ONNX exporter lacks, gets wrong or makes slow, in terms of others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Lowering(TorchFunctionMode):
    """Within this block, the forms below stand in. Each takes just the arguments that the network passes."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _FORMS.get(func, func)(*args, **kwargs or {})


def _searchsorted(ordered: Tensor, values: Tensor) -> Tensor:
    return (values.unsqueeze(-1) > ordered).sum(dim=-1)


def _repeat_interleave(sizes: Tensor) -> Tensor:
    return _searchsorted(sizes.cumsum(0), torch.arange(sizes.sum()) + 1)  # type: ignore[call-overload]


def _bincount(values: Tensor, *, minlength: int = 0) -> Tensor:
    length = torch.cat([values + 1, torch.tensor([minlength])]).max()
    return (torch.arange(length)[:, None] == values).sum(dim=1)  # type: ignore[call-overload]


def _argsort(values: Tensor, *, descending: bool, stable: bool) -> Tensor:
    """ONNX's sorting is always stable."""
    return values.sort(dim=0, descending=descending)[1]


def _embedding_bag(rows: Tensor, table: Tensor, *, per_sample_weights: Tensor, **_: Any) -> Tensor:
    """One product, where the exporter would loop over the bags."""
    return table.new_zeros(rows.size(0), table.size(0)).scatter_add(1, rows, per_sample_weights) @ table


def _index_add(target: Tensor, dim: int, rows: Tensor, added: Tensor) -> Tensor:
    return target.scatter_add(dim, rows[:, None].expand_as(added), added)


def _layer_norm(rows: Tensor, shape: Any, **options: Any) -> Tensor:
    return functional.layer_norm(rows, [int(size) for size in shape], **options)


def _asinh(values: Tensor) -> Tensor:
    return values.sign() * (values.abs() + (values * values + 1).sqrt()).log()


_FORMS: dict[Any, Callable[..., Tensor]] = {
    torch.searchsorted: _searchsorted,
    torch.repeat_interleave: _repeat_interleave,
    torch.bincount: _bincount,
    functional.embedding_bag: _embedding_bag,
    functional.layer_norm: _layer_norm,
    Tensor.argsort: _argsort,
    Tensor.index_add: _index_add,
    Tensor.asinh: _asinh,
    Tensor.diff: lambda values: values[1:] - values[:-1],
    Tensor.mT.__get__: lambda values: values.transpose(-2, -1),  # type: ignore[attr-defined]
}
