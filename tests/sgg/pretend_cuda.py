"""A CUDA device for machines without one. It computes on the CPU, refuses mixed devices, and notes each wait."""

import traceback
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "masked_select", "nms"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward", "__deepcopy__"}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_there(tensor):
    return vars(tensor).get("_is_there", False)


def placed(result, there):
    for tensor in tensors_in(result):
        tensor._is_there = there
    return result


class PretendCuda(TorchFunctionMode):
    """It sees the calls that Python makes, so nothing of a backward pass."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name in ("__get__", "__set__"):
            return self._attribute(function, *arguments)
        if name in ("to", "cpu"):
            return self._moved(*arguments, **(options if name == "to" else {"device": CPU}))
        tensors = tensors_in(arguments, options)
        there = any(map(is_there, tensors))
        if name == "_parse_to":
            return function(*arguments, **options)
        if options.get("device") is not None:
            there = torch.device(options["device"]).type == "cuda"
            return placed(function(*arguments, **options | ({"device": CPU} if there else {})), there)
        if there:
            self._check(name, arguments, options, tensors)
        result = function(*arguments, **options)
        return placed(result, True) if there and name != "copy_" else result

    def _check(self, name, arguments, options, tensors):
        index = tensors_in(arguments[1]) if name in INDEXING else []
        left = [tensor for tensor in tensors if tensor.dim() and not is_there(tensor)]
        if name in ("numpy", "__array__") or (
            name not in MAY_MIX and any(all(tensor is not other for other in index) for tensor in left)
        ):
            raise RuntimeError(f"{name} got a tensor on the wrong device")
        repeats = name == "repeat_interleave" and torch.is_tensor(arguments[-1]) and "output_size" not in options
        if name in READS | SIZED_BY_VALUES or repeats or left or any(part.dtype == torch.bool for part in index):
            self._wait(name)

    def _attribute(self, function, tensor, *value):
        name = getattr(function.__self__, "__name__", "")
        if name == "device" and is_there(tensor):
            return CUDA
        if name == "data" and value:
            placed(tensor, is_there(value[0]))
        result = function(tensor, *value)
        return placed(result, True) if is_there(tensor) else result

    def _moved(self, tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        there = is_there(tensor) if device is None else device.type == "cuda"
        there = is_there(arguments[0]) if tensors_in(arguments) else there
        if there != is_there(tensor) and not non_blocking:
            self._wait("copy")
        return placed(tensor.to(dtype or tensor.dtype, copy=copy or there != is_there(tensor)), there)

    def _wait(self, name):
        frames = traceback.StackSummary.extract(traceback.walk_stack(None), limit=8, lookup_lines=False)
        caller = next(frame for frame in frames if frame.filename != __file__)
        self.waits.append(f"{Path(caller.filename).name}:{caller.lineno} {name}")
