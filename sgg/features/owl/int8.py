"""The image tower of an open-vocabulary detector on ONNX Runtime, with its matrix products in 8 bits."""

import logging
import os
import platform
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from sgg.features.owl.onnx_form import traced_tower

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when ONNX Runtime starts


def int8_runtime() -> str:
    """The name of what this CPU runs. Without VNNI, x86 adds products in 16 bits, which only 7-bit weights fit."""
    features = torch.cpu.get_capabilities()
    has_vnni = features.get("avx512_vnni") or features.get("avx_vnni")
    return "int7" if platform.machine().lower() in ("x86_64", "amd64") and not has_vnni else "int8"


class Int8Tower:
    """Runs what `quantized` gave, as the `Tower` would."""

    def __init__(self, model: bytes) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Tensor) -> Tensor:
        # One at a time, or an image's rounding would depend on its batch mates.
        hidden = [self._session.run(None, {"pixels": one.numpy()})[0] for one in pixels.split(1)]
        return torch.cat([torch.from_numpy(one) for one in hidden])


@torch.no_grad()
def quantized(tower: Any, side: int, *, runtime: str) -> bytes:
    """A `Tower`, which this alters, as an ONNX model for one image. `runtime` is a result of `int8_runtime`."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    layers = tower.network.base_model.vision_model.encoder.layers
    _even_out(tower, layers, _blotches(side))
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        exact = Path(folder, "fp32.onnx")
        rounded = Path(folder, "int8.onnx")
        exact.write_bytes(traced_tower(tower, side))
        # The first and last layers' outputs stay in fp32, since their inputs have large outliers.
        spared = tuple(f"/layers.{index}/mlp/fc2/MatMul" for index in (0, len(layers) - 1))
        nodes = [node.name for node in onnx.load(exact, load_external_data=False).graph.node]
        logging.root.addFilter(mute := lambda _: False)  # its advice is for whoever converts by hand
        logging.root.addHandler(handler := logging.NullHandler())  # or that advice would configure the user's logging
        try:
            quantize_dynamic(
                exact,
                rounded,
                op_types_to_quantize=["MatMul"],
                per_channel=True,
                reduce_range=runtime == "int7",
                nodes_to_exclude=[name for name in nodes if "/layers." not in name or name.endswith(spared)],
            )
        finally:
            logging.root.removeFilter(mute)
            logging.root.removeHandler(handler)
        return rounded.read_bytes()


def _even_out(tower: nn.Module, layers: Any, pixels: Tensor) -> None:
    """Move each norm's offsets, and half of its channels' spread, into the products that follow (SmoothQuant).

    The function stays the same. But all channels share one 8-bit scale, so the rounding error halves.
    """
    readers: dict[Any, tuple[Any, ...]] = {}
    for layer in layers:
        attention = layer.self_attn
        readers[layer.layer_norm1] = (attention.q_proj, attention.k_proj, attention.v_proj)
        readers[layer.layer_norm2] = (layer.mlp.fc1,)
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record(norm: nn.Module, _: Any, output: Tensor) -> None:
        mean = output[0].mean(dim=0)
        seen[norm] = mean, (output[0] - mean).abs().amax(dim=0)

    hooks = [norm.register_forward_hook(record) for norm in readers]
    tower(pixels)
    for hook, (norm, linears) in zip(hooks, readers.items(), strict=True):
        hook.remove()
        mean, reach = seen[norm]
        largest = torch.cat([linear.weight for linear in linears]).abs().amax(dim=0)
        scale = (reach.clamp(min=1e-3) / largest.clamp(min=1e-4)).sqrt()
        norm.weight.div_(scale)
        norm.bias.sub_(mean).div_(scale)
        for linear in linears:
            linear.bias.add_(linear.weight @ mean)
            linear.weight.mul_(scale)


def _blotches(side: int) -> Tensor:
    """[1, 3, side, side] a made-up picture with detail at every scale, so that the conversion needs no photo."""
    generator, picture = torch.Generator().manual_seed(0), torch.zeros(1, 3, side, side)
    for cells in (3, 5, 11, 23, 47, 110, side):
        noise = torch.randn(1, 4, cells, cells, generator=generator)
        colours = (noise[:, :1] + noise[:, 1:] / 2) / cells**0.3
        picture += interpolate(colours, side, mode="nearest" if cells in (3, 11) else "bilinear")
    return (120 + 40 * picture).clamp(0, 255).byte()
