"""What a judge remembers of its lessons, so that a judge that starts from it can learn more without forgetting.

The child trains on these examples too, with the parent's own answers as their truth.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from sgg.judge.evidence import Evidence, Objects
from sgg.training.judging.fitting import logits_of
from sgg.training.judging.lessons import Kind, Lessons, Rows

_BLOCK = 32  # neighbouring objects, which belong to a few photos
_BLOCKS = 14  # are kept with their claims, which takes about 3 MB
_NAMED_BOXES = 200


def memory_tensors(claims: Lessons[Evidence], names: Lessons[Objects] | None) -> dict[str, Tensor]:
    """A random sample of the lessons' evidence. Claims about one photo stay together, as they share their objects."""
    # Neighbouring rows belong to one photo, so blocks of them are drawn. Those with judged claims are favoured.
    block = claims.rows.ends.amin(dim=1) // _BLOCK  # [K]
    blocks = int(block.max()) + 1
    has_judged = torch.zeros(blocks).index_fill(0, block[claims.kind == Kind.JUDGED], 1)
    priority = 0.25 * has_judged + torch.rand(blocks)
    chosen = priority.argsort(descending=True)[:_BLOCKS]
    evidence = claims.where(torch.isin(block, chosen)).rows.compact()

    tensors = {f"objects.{name}": column for name, column in evidence.objects._asdict().items()}
    tensors |= {f"claims.{name}": column for name, column in evidence._asdict().items() if name != "objects"}
    if names is not None:
        sample = names.rows.select(torch.randperm(len(names))[:_NAMED_BOXES])
        tensors |= {f"names.{name}": column for name, column in sample._asdict().items()}
    return tensors


def remembered(tensors: Mapping[str, Tensor]) -> tuple[Evidence, Objects | None]:
    """The evidence that `memory_tensors` stored."""
    objects = Objects._make(tensors[f"objects.{name}"] for name in Objects._fields)
    evidence = Evidence(objects, *(tensors[f"claims.{name}"] for name in Evidence._fields[1:]))
    if "names.boxes" not in tensors:
        return evidence, None
    return evidence, Objects._make(tensors[f"names.{name}"] for name in Objects._fields)


def as_answered_by(network: Callable[[Rows], Tensor], rows: Rows) -> Lessons[Rows]:
    """Lessons whose truth is what the network says now."""
    size = len(rows.ends if isinstance(rows, Evidence) else rows.boxes)
    unanswered = Lessons(rows, torch.zeros(size), torch.full((size,), Kind.REMEMBERED), torch.zeros(size).bool())
    return replace(unanswered, truth=logits_of(network, unanswered).sigmoid())
