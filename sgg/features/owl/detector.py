"""An open-vocabulary detector as an extractor. One pass gives the map, a box for each cell, and any name's score."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from graphs.support.console import note
from graphs.support.hub import loading
from sgg.features.cache import FeatureCache
from sgg.features.detector import distinct_boxes
from sgg.features.extractor import Framing, Output, Result
from sgg.features.owl.heads import CellLayout, Heads
from sgg.features.owl.int8 import Int8Tower, int8_runtime, quantized
from sgg.features.owl.onnx_form import traced_tower
from sgg.features.owl.queries import COMMON_NAMES, Queries
from sgg.features.owl.tower import Tower
from sgg.features.pretrained import Pretrained

_CPU = torch.device("cpu")
_BLACK = (0, 0, 0)  # with which OWLv2's processor pads


class OpenConfig(NamedTuple):
    """What an open-vocabulary detector's config.json says."""

    side: int  # of the input that it was trained on
    patch: int  # the side of a cell, in pixels
    pad: bool  # it was trained on padded photos, and not on stretched ones
    width: int  # of its embeddings of cells and names
    text_length: int  # the most tokens of a name


def open_config(files: Pretrained) -> OpenConfig | None:
    """Read the configuration of OWL-ViT or OWLv2. Any other model gives None."""
    with loading(files.name):
        config = json.loads(files.config_path.read_bytes())
    if config.get("model_type") not in ("owlvit", "owlv2"):
        return None
    is_v2 = config["model_type"] == "owlv2"
    # The file leaves out the values that are transformers' defaults.
    return OpenConfig(
        side=config["vision_config"].get("image_size", 768),
        patch=config["vision_config"].get("patch_size", 16 if is_v2 else 32),
        pad=is_v2,
        width=config["text_config"].get("hidden_size", 512),
        text_length=config["text_config"].get("max_position_embeddings", 16),
    )


class OpenDetector(Pretrained):
    """pixels → `Tower` → hidden tokens → `Heads` → the map, and a box for each of its cells.

    The tower is nearly all of the work. On a CPU it runs in 8 bits, from a conversion that the cache keeps, so a
    prediction need not even import transformers. The heads are a plain module on the hidden tokens.
    """

    yields: frozenset[Output] = frozenset({"map", "cell_boxes", "hidden"})
    classes: Sequence[str] = ()  # it has none of its own
    networks = ("_loaded", "_int8_tower", "heads", "queries")

    def __init__(self, name: str, framing: Framing, *, revision: str | None = None, runtime: str = "fp32") -> None:
        super().__init__(name, revision=revision, runtime=runtime)
        self.framing = framing

    @property
    def key(self) -> str:
        return f"{super().key} {self.framing} cells"

    @cached_property
    def config(self) -> OpenConfig:
        config = open_config(self)
        assert config is not None
        return config

    @property
    def rows(self) -> int:
        """How many rows of cells its map has, and as many columns."""
        return max(1, round(self.framing.side / self.config.patch))

    @property
    def side(self) -> int:
        """The framing's side in whole patches. The tower would drop a remainder, and every box would shift."""
        return self.rows * self.config.patch

    @property
    def cell_layout(self) -> CellLayout:
        return CellLayout(self.config.width)

    @cached_property
    def queries(self) -> Queries:
        """Call it with names to get their unit queries [names, width]."""
        return Queries(super().key, self._text_model, length=self.config.text_length)

    @cached_property
    def heads(self) -> Heads:
        """The pretrained heads. To train them, make another `Heads` of their weights, and give it hidden tokens."""
        cache = FeatureCache(kind="networks")
        key = f"{self.key} heads"
        weights = cache.get(key)
        if weights is None:
            weights = Heads.weights_of(self._loaded.network, self.rows)
            cache.put(key, weights)
        return Heads(weights).eval().requires_grad_(False)

    def require_loadable(self) -> None:
        """Raise an `InputError` if its name is wrong."""
        self.config  # noqa: B018

    def runtime_on(self, device: torch.device) -> str:
        if device.type == "cpu" and self.runtime in ("auto", "int8"):
            return int8_runtime()
        return super().runtime_on(device)

    def prepare(self, image: Image.Image) -> Tensor:
        return Framing(self.side, self.framing.pad).pixels(image, fill=_BLACK)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        pixels = torch.stack(list(images)).to(device, non_blocking=True)
        tower = self._int8_tower if self.runtime_on(device).startswith("int") else self._loaded.to(device)
        with self.precision(device):
            hidden = tower(pixels)
        cells, corners = self.heads.to(device)(hidden)
        common_queries = self.queries(COMMON_NAMES).to(device, non_blocking=True)
        cell_boxes = self.cell_layout.cell_boxes(cells, corners, common_queries)
        return [
            {"map": cells[row].half(), "cell_boxes": cell_boxes[row], "hidden": hidden[row].half()}
            for row in range(len(pixels))
        ]

    def onnx_tower(self) -> bytes:
        """The tower as an ONNX model: in 8 bits if it runs so on this CPU, and otherwise in fp32."""
        runtime = self.runtime_on(_CPU)
        if not runtime.startswith("int"):
            return traced_tower(self.load_tower(), self.side)
        cache = FeatureCache(kind="networks")
        key = f"{self.key} tower {runtime}"
        stored = cache.get(key)
        if stored is None:
            note(f"converting {self.name} to 8 bits for this CPU; this is done once, and takes about 20 seconds")
            with torch.autocast("cpu", enabled=False):
                model = quantized(self.load_tower(), self.side, runtime=runtime)
            stored = {"onnx": torch.frombuffer(bytearray(model), dtype=torch.uint8)}
            cache.put(key, stored)
        return stored["onnx"].numpy().tobytes()

    def load_tower(self) -> Tower:
        """Load a new copy of the tower, which the caller may alter."""
        from transformers import AutoImageProcessor, AutoModelForZeroShotObjectDetection

        with torch.random.fork_rng(devices=[]):  # what training draws must not depend on whether the cache is warm
            network = self.load_network(AutoModelForZeroShotObjectDetection)
        return Tower(network, self.load(AutoImageProcessor), resized=self.side != self.config.side).eval()

    @cached_property
    def _loaded(self) -> Tower:
        return self.load_tower()

    @cached_property
    def _int8_tower(self) -> Int8Tower:
        return Int8Tower(self.onnx_tower())

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return self.load(AutoTokenizer)

    def _text_model(self) -> tuple[Any, Any]:
        return self._tokenizer, self._loaded.network


class OpenProposer(OpenDetector):
    """An open-vocabulary detector that gives only boxes, to a run that was not trained on its cells."""

    yields = frozenset({"proposals"})

    @property
    def key(self) -> str:
        return f"{super().key} as proposals"

    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        results = []
        for result in super().__call__(images, device):
            boxes, salience = result["cell_boxes"].flatten(0, 1).cpu().split([4, 1], dim=1)
            no_class = -torch.ones_like(salience)
            proposals = torch.cat([boxes, salience.sigmoid(), no_class], dim=1)
            results.append({"proposals": proposals[distinct_boxes(boxes, salience[:, 0])]})
        return results
