"""Train an adapter: with it, the detector must say of a degraded photo what it says without it of the clean one.

python experiments/adapter.py DATA/photos adapter.safetensors

It reads the training photos and the list of class names, and no label. It takes 35 minutes on one core.
remedies.py scores the result.
"""

import random
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import affine_grid, cosine_similarity, grid_sample, interpolate, kl_div, linear, smooth_l1_loss
from torchvision.ops import generalized_box_iou_loss

from graphs import load_dataset
from graphs.images.reading import read_image
from graphs.support.console import note
from perturb.degradations import degraded
from sgg.devices import fp32_products, pick_device
from sgg.features.extractor import Framing
from sgg.features.owl.detector import OpenDetector, open_config
from sgg.features.owl.heads import CellLayout, Heads
from sgg.features.owl.queries import COMMON_NAMES
from sgg.features.owl.tower import Tower
from sgg.features.pretrained import Pretrained
from sgg.layers.cells.scores import CellScores
from sgg.layers.cells.token_head import SHARPNESS
from sgg.runs.tensors import write_tensors
from sgg.settings.choices import OWL_VIT
from sgg.training.step import warm_cosine

PHOTO_SIDES = (5 / 10, 6 / 10, 7 / 10, 8 / 10)  # shares of the detector's side at which the damage is done
OBJECTS = 48  # of each photo, the most salient tokens' boxes, whose names must also survive a change of token


class Seen(NamedTuple):
    cells: Tensor  # [B, T, D + 2]
    boxes: Tensor  # [B, T, 4]
    inner: Tensor  # [layers / 2, B, T, width] what every other layer reads: a short way for the gradient


def main(
    data: Path,
    out: Path,
    detector: str = OWL_VIT,
    steps: int = 1600,
    batch_size: int = 4,
    rank: int = 32,
    layers: Annotated[int, typer.Option(help="So many of the first layers may change.")] = 6,
    learning_rate: float = 7e-4,
    side: Annotated[int, typer.Option(help="Of the crops that it trains on.")] = 384,
    seed: int = 0,
) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    device, training = pick_device("auto"), load_dataset(data).require_split("train")
    config = open_config(Pretrained(detector))
    if config is None:
        raise typer.BadParameter(f"{detector} is no open-vocabulary detector")
    frozen = OpenDetector(detector, Framing(config.side))
    queries = frozen.queries(sorted({*COMMON_NAMES, *training.used_vocabulary().objects})).to(device)
    photos = torch.stack([frozen.prepare(read_image(path)) for path in training.image_path]).to(device)
    tower = frozen.load_tower().requires_grad_(False).to(device)
    weights = dict(tower.network.named_parameters())
    changes = fresh_changes(weights, rank, layers)
    heads = Heads(Heads.weights_of(tower.network, side // config.patch)).requires_grad_(False).to(device)
    tower.resized = side != frozen.side
    for layer in tower.network.base_model.vision_model.encoder.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = layer.weight.bfloat16()  # or each pass would convert them
    optimiser = torch.optim.AdamW(changes.values(), weight_decay=0.01, betas=(0.9, 0.98), fused=True)
    with fp32_products(device, tf32=True):
        for step in range(steps):
            clean = views(
                photos, batch_size, side=2 * round(random.choice(PHOTO_SIDES) * side / 2), share=side / frozen.side
            )
            with torch.no_grad():
                wanted = seen(tower, heads, {}, clean, side)
            terms = losses(seen(tower, heads, changes, degraded(clean), side), wanted, queries, frozen.cell_layout)
            torch.stack(list(terms.values())).sum().backward()
            torch.nn.utils.clip_grad_norm_(changes.values(), 1)
            optimiser.param_groups[0]["lr"] = learning_rate * warm_cosine((step + 0.5) / steps)
            optimiser.step()
            optimiser.zero_grad()
            if step % 100 == 0:
                note(f"step {step}: " + ", ".join(f"{name} {term.item():.3f}" for name, term in terms.items()))
            if (step + 1) % 100 == 0 or step + 1 == steps:
                write_tensors(out, {name: change.half() for name, change in changes.items()})


def fresh_changes(weights: dict[str, Tensor], rank: int, layers: int) -> dict[str, Tensor]:
    """They start at zero. The patches' embedding, which alone sees pixels, gets four times the rank."""
    changes, parts = {}, ("patch_embedding", "pre_layernorm", *(f"layers.{number}." for number in range(layers)))
    for name, weight in weights.items():
        if ".vision_model." not in name or not any(part in name for part in parts):
            continue
        if weight.dim() == 1:
            changes[f"{name}/up"] = torch.zeros_like(weight)
        else:
            its, inputs = rank * (4 if "patch_embedding" in name else 1), weight[0].numel()
            changes[f"{name}/up"] = weight.new_zeros(len(weight), its)
            changes[f"{name}/down"] = torch.randn(its, inputs, device=weight.device) / (3 * inputs) ** 0.5
    return {name: change.requires_grad_() for name, change in changes.items()}


def adapted(weights: dict[str, Tensor], changes: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights that change. A matrix gains the product of its `NAME/up` and `NAME/down`; a vector, its `NAME/up`."""
    result = {}
    for name in (key.removesuffix("/up") for key in changes if key.endswith("/up")):
        weight, up = weights[name], changes[f"{name}/up"].float()
        result[name] = weight + (up if weight.dim() == 1 else up @ changes[f"{name}/down"].float()).view_as(weight)
    return result


def views(photos: Tensor, count: int, *, side: int, share: float) -> Tensor:
    """[count, 3, side, side] from 0 to 1: crops, half of them mirrored, and some with another's beside them."""
    draws = torch.rand(count, 8, device=photos.device)
    scale = share * (1.1 - 0.6 * draws[:, :1] - 0.2 * draws[:, 1:3]).clamp(max=1)
    mirror = torch.stack([(draws[:, 3] - 0.5).sign(), torch.ones_like(draws[:, 3])], dim=1)
    frames = torch.cat([(scale * mirror).diag_embed(), ((1 - scale) * (2 * draws[:, 4:6] - 1))[..., None]], dim=2)
    chosen = photos[torch.randint(len(photos), (count,), device=photos.device)] / 255
    crops = grid_sample(chosen, affine_grid(frames, [count, 3, side, side], False), "bicubic", "border", False)
    is_other = torch.linspace(0, 1, side, device=photos.device) > 0.3 + 1.5 * draws[:, 6, None, None, None]
    return torch.where(is_other, crops.roll(1, dims=0), crops).clamp(0, 1)


def seen(tower: Tower, heads: Heads, changes: dict[str, Tensor], images: Tensor, side: int) -> Seen:
    """A linear layer's change runs beside it, to spare the full gradient."""

    def beside(up: Tensor, down: Tensor, _: nn.Module, given: Any, output: Tensor) -> Tensor:
        return output + linear(linear(given[0], down), up)

    pixels, others = (255 * interpolate(images, side, mode="bicubic")).clamp(0, 255).round(), dict(changes)
    inner: list[Tensor] = []
    with ExitStack() as hooks, torch.autocast(images.device.type, torch.bfloat16):
        for name, layer in tower.network.named_modules():
            if isinstance(layer, nn.Linear) and f"{name}.weight/up" in others:
                up, down = (others.pop(f"{name}.weight/{part}") for part in ("up", "down"))
                hooks.enter_context(layer.register_forward_hook(partial(beside, up, down)))
        for layer in tower.network.base_model.vision_model.encoder.layers[1::2]:
            hooks.enter_context(layer.layer_norm1.register_forward_hook(lambda *call: inner.append(call[2][:, 1:])))
        weights = adapted(dict(tower.network.named_parameters()), others)
        hidden = functional_call(tower, {f"network.{name}": weight for name, weight in weights.items()}, pixels)
    cells, boxes = heads(hidden)
    return Seen(cells.flatten(1, 2), boxes.flatten(1, 2), torch.stack(inner).float())


def losses(found: Seen, wanted: Seen, queries: Tensor, layout: CellLayout) -> dict[str, Tensor]:
    """Token by token, most of all where the clean photo shows an object; and for those objects, by their boxes."""
    cells = found.cells, wanted.cells
    ours, theirs = (
        CellScores(boxes, logits := layout.name_logits(its, queries), logits.amax(dim=2))
        for its, boxes, _ in (found, wanted)
    )
    shares = 0.8 * (theirs.salience / 1.5).softmax(dim=1) + 0.2 / theirs.salience.size(1)
    spread, centre = torch.std_mean(wanted.inner, dim=(1, 2), keepdim=True)
    inner, wanted_inner = ((one.inner - centre) / spread for one in (found, wanted))
    embeddings = layout.embedding(found.cells)
    wanted_embeddings = layout.embedding(wanted.cells)
    by_token = {
        "inner": 20 * (1 - cosine_similarity(inner, wanted_inner, dim=3)).mean(dim=0),
        "embeddings": 10 * (1 - cosine_similarity(embeddings, wanted_embeddings, dim=2)),
        "names": _divergence(ours.logits, theirs.logits),
        "salience": 0.5 * smooth_l1_loss(ours.salience, theirs.salience, reduction="none"),
        "boxes": 2 * generalized_box_iou_loss(ours.boxes, theirs.boxes),
    }
    best, tokens = shares.topk(min(OBJECTS, shares.size(1)))
    image = torch.arange(len(tokens), device=tokens.device).repeat_interleave(tokens.size(1))
    boxes = theirs.boxes[image, tokens.flatten()]
    matched = (
        scan.matched_cells(its.mT[..., None], boxes, image) for scan, its in zip((ours, theirs), cells, strict=True)
    )
    by_object = _divergence(*(layout.name_logits(part, queries) for part in matched)).view_as(best)
    terms = {name: (term * shares).sum(dim=1).mean() for name, term in by_token.items()}
    return terms | {"objects": ((by_object * best).sum(dim=1) / best.sum(dim=1)).mean()}


def _divergence(logits: Tensor, wanted: Tensor) -> Tensor:
    ours, theirs = ((SHARPNESS * part).log_softmax(dim=-1) for part in (logits, wanted))
    return kl_div(ours, theirs, reduction="none", log_target=True).sum(dim=-1)


if __name__ == "__main__":
    typer.run(main)
