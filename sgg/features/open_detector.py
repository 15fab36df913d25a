"""An open-vocabulary detector, OWL-ViT or OWLv2. One pass gives the map, a box for each cell, and any name's score."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import elu, normalize
from torchvision.ops import box_convert

from graphs.support.console import note
from graphs.support.hub import loading
from sgg.devices import fp32_products
from sgg.features.backbone import Framing
from sgg.features.cache import FeatureCache
from sgg.features.int8 import Int8Tower, int8_runtime, quantized
from sgg.features.onnx_form import traced_tower
from sgg.features.pretrained import Pretrained, Result

# A token's best score among these says whether it shows any thing, however few or rare a user's own names are.
COMMON_NAMES = (  # noqa: SIM905
    "person man woman child face head hair hand arm leg shirt jacket pants shorts dress hat shoe glasses bag animal "
    "dog cat horse cow bird tail ear car truck bus train airplane boat bicycle motorcycle wheel building house "
    "tower roof window door wall fence pole sign light road sidewalk floor ground grass tree plant flower leaves "
    "rock mountain sky cloud water snow sand table desk chair bench sofa bed pillow shelf cabinet counter sink lamp "
    "mirror picture clock screen laptop phone book paper box bottle cup bowl plate food fruit umbrella ball board "
    "toy tool machine "
).split()


def open_layout(files: Pretrained) -> dict[str, Any] | None:
    """The side, patch, padding and embedding width of an open-vocabulary detector; None for any other model."""
    with loading(files.name):
        config = json.loads(files.config_path.read_bytes())
    if config.get("model_type") not in ("owlvit", "owlv2"):
        return None
    vision, is_v2 = config["vision_config"], config["model_type"] == "owlv2"
    return {
        "side": vision.get("image_size", 768),
        "patch": vision.get("patch_size", 16 if is_v2 else 32),
        "pad": is_v2,
        "width": config["text_config"].get("hidden_size", 512),
    }


def name_logits(cells: Tensor, queries: Tensor, *, exact: bool = True) -> Tensor:
    """The detector's class head: `cells` [..., D + 2] and unit `queries` [names, D] to logits [..., names].

    A cell is linear in the token's features, so a weighted mean of cells is the cell of that mean of tokens.
    """
    embedding, shift, scale = cells.float().split([queries.size(1), 1, 1], dim=-1)
    # The scale multiplies any rounding by about 12.
    with torch.autocast(cells.device.type, enabled=False) if exact else nullcontext():
        return ((embedding @ queries.T).float() / embedding.norm(dim=-1, keepdim=True).clamp(min=1e-6) + shift) * (
            elu(scale) + 1
        )


def tokens_of(cells: Tensor, corners: Tensor, common: Tensor) -> Tensor:
    """[B, H, W, 5] each cell's box, in fractions of the map, and its best logit among the `common` queries."""
    return torch.cat([corners.clamp(0, 1), name_logits(cells, common).amax(dim=3, keepdim=True)], dim=3)


class Tower(nn.Module):
    """8-bit pixels [B, 3, S, S] to cells [B, H, W, D + 2] (class embedding, shift, scale) and corners [B, H, W, 4]."""

    statistics: Tensor

    def __init__(self, network: Any, processor: Any, *, resized: bool) -> None:
        super().__init__()
        self.network, self.resized = network, resized
        self.register_buffer("statistics", torch.tensor([processor.image_mean, processor.image_std])[:, :, None, None])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (pixels / 255 - self.statistics[0]) / self.statistics[1]
        features = self.network.image_embedder(scaled, interpolate_pos_encoding=self.resized)[0].float()
        with torch.autocast(pixels.device.type, enabled=False):
            head, boxes = (
                self.network.class_head,
                self.network.box_predictor(features.flatten(1, 2), features, self.resized),
            )
            cells = torch.cat([head.dense0(features), head.logit_shift(features), head.logit_scale(features)], dim=3)
        return cells, box_convert(boxes, "cxcywh", "xyxy").view(*cells.shape[:3], 4)


class OpenDetector(Pretrained):
    def __init__(self, name: str, framing: Framing, *, revision: str | None = None, runtime: str = "fp32") -> None:
        super().__init__(name, revision=revision, runtime=runtime)
        self.framing = framing
        self._queries: dict[tuple[str, ...], Tensor] = {}

    @property
    def key(self) -> str:
        return f"{super().key} {self.framing} tokens"

    @cached_property
    def _layout(self) -> dict[str, Any]:
        return open_layout(self) or {}

    @cached_property
    def width(self) -> int:
        return self._layout["width"]

    @cached_property
    def side(self) -> int:
        """The framing's, in whole patches. The tower would drop a remainder, and every box would shift."""
        patch = self._layout["patch"]
        return patch * max(1, round(self.framing.side / patch))

    @property
    def rows(self) -> int:
        """Of its map, and as many columns."""
        return self.side // self._layout["patch"]

    def require_loadable(self) -> None:
        self.width  # noqa: B018

    def runtime_on(self, device: torch.device) -> str:
        is_int8 = device.type == "cpu" and self.runtime in ("auto", "int8")
        return int8_runtime() if is_int8 else super().runtime_on(device)

    def prepare(self, image: Image.Image) -> Tensor:
        return Framing(self.side, self.framing.pad).pixels(image, fill=(0, 0, 0))  # as OWLv2's processor pads

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        """Each image's `map` in float16, and its `tokens` [H, W, 5]: a box in fractions of the map, and a salience."""
        tower = self._int8 if self.runtime_on(device).startswith("int") else self._loaded.to(device)
        with self.precision(device):
            cells, boxes = tower(torch.stack(list(images)).to(device, non_blocking=True))
        tokens = tokens_of(cells, boxes, self.queries(COMMON_NAMES).to(device, non_blocking=True))
        return [{"map": one, "tokens": its} for one, its in zip(cells.half(), tokens, strict=True)]

    def queries(self, names: Sequence[str]) -> Tensor:
        """[names, D] unit embeddings of the bare names, which beat any prompt. They are cached, as maps are."""
        names = tuple(" ".join(name.lower().replace("_", " ").split()) for name in names)
        if names not in self._queries:
            cache, key = FeatureCache(kind="names"), json.dumps([super().key, names])
            if (stored := cache.get(key)) is None:
                cache.put(key, stored := {"queries": self._embedded(names)})
            self._queries[names] = stored["queries"]
        return self._queries[names]

    @torch.no_grad()
    def _embedded(self, names: Sequence[str]) -> Tensor:
        from transformers import AutoTokenizer

        tokenizer, model, parts = self.load(AutoTokenizer), self._loaded.network.base_model, []
        length, device = model.config.text_config.max_position_embeddings, self._loaded.statistics.device
        for start in range(0, len(names), 256):
            tokens = tokenizer(
                names[start : start + 256], padding=True, truncation=True, max_length=length, return_tensors="pt"
            )
            with torch.autocast(device.type, enabled=False), fp32_products(device, tf32=False):  # exact runs share them
                pooled = model.text_model(tokens["input_ids"].to(device), tokens["attention_mask"].to(device))[1]
                parts.append(normalize(model.text_projection(pooled)).cpu())
        return torch.cat(parts)

    def onnx_tower(self) -> bytes:
        """In 8 bits if it runs so on this CPU, and otherwise in fp32."""
        if not (runtime := self.runtime_on(torch.device("cpu"))).startswith("int"):
            return traced_tower(self._tower(), self.side)
        cache = FeatureCache(kind="networks")
        if (stored := cache.get(key := f"{self.key} {runtime}")) is None:
            note(f"converting {self.name} to 8 bits for this CPU; this is done once, and takes about 20 seconds")
            with torch.autocast("cpu", enabled=False):
                model = quantized(self._tower(), self.side, runtime=runtime)
            cache.put(key, stored := {"onnx": torch.frombuffer(bytearray(model), dtype=torch.uint8)})
        return stored["onnx"].numpy().tobytes()

    @cached_property
    def _int8(self) -> Int8Tower:
        return Int8Tower(self.onnx_tower())

    @cached_property
    def _loaded(self) -> Tower:
        return self._tower()

    def _tower(self) -> Tower:
        from transformers import AutoImageProcessor, AutoModelForZeroShotObjectDetection

        with torch.random.fork_rng(devices=[]):
            network = self.load_network(AutoModelForZeroShotObjectDetection)
        resized = self.side != network.config.vision_config.image_size
        return Tower(network, self.load(AutoImageProcessor), resized=resized).eval()
