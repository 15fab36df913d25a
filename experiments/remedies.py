"""What helps a frozen detector on damaged photos. One run's trained layers read every variant of its encoder.

python -m experiments.remedies DATA/photos [--split val] [--run RUN] [--only NAME]...

RUN has the default encoder. Test photos get `--corruption mixed`. Validation photos never meet the 20: each gets, in
turn, the four that ImageNet-C (Hendrycks and Dietterich, 2019) sets aside for validation, at severity 5.
"""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
import torch
import typer
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

import sgg
from experiments.adapter import adapted
from graphs import GraphSet, load_dataset
from graphs.images.reading import read_image, with_image_sizes
from graphs.support.console import print_table
from perturb import Corruption
from sgg.evaluation.evaluate import match
from sgg.evaluation.recall import Recall
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.encoder import Encoder
from sgg.features.owl.detector import OpenDetector
from sgg.features.owl.tower import Tower
from sgg.features.pretrained import content_digest
from sgg.prediction.predictor import Predictor
from sgg.prediction.stream import stream
from sgg.runs.tensors import read_tensors
from sgg.studies.bootstrap import Bootstrap

HELD_OUT = ("speckle_noise", "gaussian_blur", "spatter", "saturate")


@dataclass(frozen=True)
class HeldOut(Corruption):
    def __post_init__(self) -> None:
        assert self.name in HELD_OUT

    def __call__(self, image: Image.Image, image_id: str = "") -> Image.Image:
        pixels = np.asarray(image, dtype=np.float32) / 255
        noise = np.random.default_rng(zlib.crc32(image_id.encode())).standard_normal(pixels.shape, dtype=np.float32)
        damaged: Any
        if self.name == "speckle_noise":
            damaged = pixels * (1 + 0.6 * noise)
        elif self.name == "gaussian_blur":
            damaged = cv2.GaussianBlur(pixels, (0, 0), 6)
        elif self.name == "spatter":
            is_wet = cv2.GaussianBlur(0.67 + 0.4 * noise[..., 0], (0, 0), 1) > 0.65
            mud = cv2.GaussianBlur(is_wet.astype(np.float32), (0, 0), 1.5)[..., None]
            damaged = pixels + mud * (mud >= 0.8) * (np.array([63, 42, 20]) / 255 - pixels)
        else:
            hsv: Any = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
            hsv[..., 1] = (20 * hsv[..., 1] + 0.2).clip(0, 1)
            damaged = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        return Image.fromarray((255 * damaged).clip(0, 255).astype(np.uint8))


def non_local_means(image: Image.Image) -> Image.Image:
    """Its strength follows the noise, which is estimated from what a median filter removes."""
    pixels = np.asarray(image)
    deviation = 1.5 * float(np.median(cv2.absdiff(pixels, cv2.medianBlur(pixels, 3))))
    return Image.fromarray(cv2.fastNlMeansDenoisingColored(pixels, None, 0.6 * deviation, 0.6 * deviation, 5, 11))


RESTORERS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "levels and median": lambda image: ImageOps.autocontrast(image.filter(ImageFilter.MedianFilter(3)), cutoff=1),
    "non-local means": non_local_means,
}


@dataclass(frozen=True)
class Remedy:
    adapter: bool = False
    restorer: str | None = None
    normalised_before: int | None = None  # the layer before which each photo's statistics become those of training
    layout_factor: float = 1  # on what the surroundings say of a name. A perfect gate: only damaged photos get it.


REMEDIES = {
    "none": Remedy(),
    "adapter": Remedy(adapter=True),
    "norm before layer 1": Remedy(normalised_before=0),
    "norm before layer 4": Remedy(normalised_before=3),
    "layout gate": Remedy(layout_factor=2),
    **{name: Remedy(restorer=name) for name in RESTORERS},
}


class Treated(OpenDetector):
    def __init__(self, plain: OpenDetector, remedy: Remedy, adapter: Path, training: GraphSet) -> None:
        super().__init__(plain.name, plain.framing, revision=plain.revision, runtime=plain.runtime)
        self.adapter, self.remedy, self.examples = adapter if remedy.adapter else None, remedy, training.image_path[:16]
        self._digest = self.adapter and content_digest(self.adapter)

    @property
    def key(self) -> str:
        changes = self.remedy.restorer, self.remedy.normalised_before
        key = super().key + (f" {self._digest}" if self.adapter else "")
        return key + ("" if changes == (None, None) else f" {changes}")

    def prepare(self, image: Image.Image) -> Tensor:
        return super().prepare(RESTORERS[self.remedy.restorer](image) if self.remedy.restorer else image)

    @torch.no_grad()
    def load_tower(self) -> Tower:
        tower = super().load_tower()
        usual: list[Tensor] = []
        if self.adapter:
            weights = dict(tower.network.named_parameters())
            tower.network.load_state_dict(adapted(weights, read_tensors(self.adapter)[0]), strict=False)
        if self.remedy.normalised_before is None:
            return tower
        layer = tower.network.base_model.vision_model.encoder.layers[self.remedy.normalised_before]
        with layer.register_forward_pre_hook(lambda _, given: usual.extend(torch.std_mean(given[0][:, 1:], dim=1))):
            tower(torch.stack([self.prepare(read_image(path)) for path in self.examples]))

        def normalised(_: object, given: tuple[Any, ...]) -> tuple[Any, ...]:
            (whole, patches), (spread, centre) = given[0].tensor_split([1], dim=1), (part.mean(dim=0) for part in usual)
            patches = (patches - patches.mean(dim=1, keepdim=True)) / patches.std(dim=1, keepdim=True)
            return torch.cat([whole, patches * spread.to(whole) + centre.to(whole)], dim=1), *given[1:]

        layer.register_forward_pre_hook(normalised)
        return tower


def measured(predictor: Predictor, truth: GraphSet, damage: Corruption | None) -> dict[str, Tensor]:
    """Which objects are rightly named, and which relations are found."""
    recall, names = Recall(truth), []
    for prediction in stream(predictor, truth, task="sgcls", corruption=damage):
        match(recall, prediction, "sgcls")
        names.append(prediction.graphs.y)
    return {"names": (torch.cat(names) == truth.y).double(), "hits": (recall.ranks[0] < 50).double()}


def milliseconds(detector: OpenDetector, truth: GraphSet, device: torch.device) -> float:
    """The median from a decoded photo to its map."""
    times = []
    for image in map(read_image, truth.image_path[:9]):
        start = time.perf_counter()
        detector([detector.prepare(image)], device)[0]["map"].cpu()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def main(
    data: Path,
    split: str = "test",
    run: str = "starter",
    adapter: Annotated[Path, typer.Option(help="What adapter.py wrote.")] = Path("adapter.safetensors"),
    only: Annotated[list[str] | None, typer.Option()] = None,
) -> None:
    dataset, own = load_dataset(data), sgg.load(run)
    truth = with_image_sizes(dataset.require_split(split)).in_vocabulary(own.vocabulary)
    damages = [Corruption("mixed")] if split == "test" else list(map(HeldOut, HELD_OUT))
    bootstrap = Bootstrap(truth, torch.ones(len(truth.edge_type), dtype=torch.bool), mean_recall=False)
    rows, first = [], None
    for name in only or REMEDIES:
        remedy, predictor = REMEDIES[name], sgg.load(run).predictor
        encoder, model = predictor.encoder, predictor.network.declared
        assert encoder.open_detector is not None
        detector = Treated(encoder.open_detector, remedy, adapter, dataset.in_split("train"))
        predictor = replace(predictor, source=CachedEncoder(Encoder((detector,), encoder.device)))
        clean = measured(predictor, truth, None)
        model.get_parameter("context_weight").data *= remedy.layout_factor
        results = [measured(predictor, truth, damage) for damage in damages]
        damaged = {key: torch.stack([result[key] for result in results]).mean(dim=0) for key in clean}
        first = first or damaged
        rows.append(
            [name]
            + [100 * float(result["names"].mean()) for result in (clean, damaged)]
            + [float(bootstrap.recall(result["hits"])) for result in (clean, damaged)]
            + [str(bootstrap.difference({0: damaged["hits"]}, {0: first["hits"]}))]
            + [milliseconds(detector, truth, encoder.device)]
        )
    print_table(["remedy", "names right", "damaged", "SGCls R@50", "damaged", "gain [95%]", "ms"], rows, title=split)


if __name__ == "__main__":
    typer.run(main)
