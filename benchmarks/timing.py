"""Clocks, and the unit of time."""

import statistics
import time
from collections.abc import Callable

import timm
import torch


def seconds(work: Callable[[], object]) -> float:
    """One call, including what it left a GPU to do."""
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def medians(works: dict[str, Callable[[], object]], *, repeats: int) -> dict[str, float]:
    """Median seconds after one call to warm up. The works take turns, so that a drifting machine treats them alike."""
    rounds = [{name: seconds(work) for name, work in works.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in works}


def unit_of_time(device: torch.device | str = "cpu") -> Callable[[], object]:
    """The work that defines one unit: an fp32 forward pass of VGG16's convolutions on a 592×592 image."""
    network = timm.create_model("vgg16", features_only=True, out_indices=[4]).eval().to(device)
    image = torch.randn(1, 3, 592, 592, device=device)
    return torch.no_grad()(lambda: network(image))
