"""Frozen pretrained networks that turn an image into one feature map."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor

from graphs.errors import InputError
from graphs.hub import loading

_COARSEST_STRIDE = 16
_LOCAL_FILES = ("*.json", "*.safetensors")


@dataclass(frozen=True)
class Framing:
    """How an image becomes the backbone's square input: stretched, or padded at its right and bottom."""

    side: int
    pad: bool = False

    def extent(self, image_size: Tensor) -> Tensor:
        """[G, 2] the share of the square's width and height that images of these sizes cover."""
        size = image_size.float()
        return size / size.amax(dim=1, keepdim=True) if self.pad else torch.ones_like(size)

    def pixels(self, image: Image.Image) -> Tensor:
        """[3, side, side] in 8 bits."""
        width, height = (self.extent(torch.tensor([image.size]))[0] * self.side).round().clamp(min=1).int().tolist()
        square = Image.new("RGB", (self.side, self.side), (124, 116, 104))  # ImageNet's mean
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        return pil_to_tensor(square)


class Backbone:
    """A model of timm or transformers, from the Hugging Face Hub or a local folder.

    The map is its last stage with a stride of at most 16. The network loads on first use, so work on cached maps
    never waits for it.

    Args:
        name: Such as `facebook/dinov2-small` or `timm/resnet50.a1_in1k`, or a folder that either library saved.
        revision: A commit on the Hub, or the digest that a folder's files must have. By default, the present one.
    """

    def __init__(self, name: str, framing: Framing, *, revision: str | None = None) -> None:
        self.name, self.framing = name, framing
        self.is_local = Path(name).is_dir()
        if self.is_local:
            self.revision = _digest(self.local_files())
            if revision not in (None, self.revision):
                raise InputError(f"{name}: these are not the backbone's files that the run was trained with")
        else:
            self.revision = revision or self._config_path(None).parent.name

    def __getstate__(self) -> dict[str, Any]:
        """A loader worker gets no network: it never runs one."""
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @property
    def key(self) -> str:
        """All about the backbone that changes a map. A folder's name does not."""
        return f"{'' if self.is_local else self.name}@{self.revision} {self.framing}"

    def local_files(self) -> list[Path]:
        files = sorted(file for pattern in _LOCAL_FILES for file in Path(self.name).glob(pattern))
        if not any(file.name == "config.json" for file in files) or all(file.suffix == ".json" for file in files):
            raise InputError(f"{self.name}: a backbone's folder needs config.json and weights in .safetensors")
        return files

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """[B, 3, side, side] in 8 bits to [B, H, W, C] in float16, the form in which maps are cached."""
        network, stages = self._loaded
        mean, deviation = network.to(pixels.device).get_buffer("pixel_statistics")
        scaled = (pixels / 255 - mean) / deviation
        maps = stages(scaled.contiguous(memory_format=torch.channels_last))
        fine = [stage for stage in maps if stage.size(2) >= self.framing.side // _COARSEST_STRIDE] or maps[:1]
        limit = torch.finfo(torch.float16).max
        return fine[-1].permute(0, 2, 3, 1).clamp(-limit, limit).half().contiguous()

    @cached_property
    def _loaded(self) -> tuple[nn.Module, Callable[[Tensor], Sequence[Tensor]]]:
        config_path = Path(self.name, "config.json") if self.is_local else self._config_path(self.revision)
        # Building a network draws random numbers, which must not depend on whether the cache is warm.
        with loading(self.name), torch.random.fork_rng(devices=[]):
            config = json.loads(config_path.read_bytes())
            network, stages, mean, deviation = (self._timm if "architecture" in config else self._transformers)(config)
        network.register_buffer("pixel_statistics", torch.tensor([mean, deviation])[:, :, None, None])
        return network.eval(), stages

    def _timm(self, config: dict[str, Any]) -> tuple[Any, ...]:
        import timm

        source = f"local-dir:{self.name}" if self.is_local else f"hf-hub:{self.name}@{self.revision}"
        preprocessing = config["pretrained_cfg"]
        size = {"img_size": self.framing.side} if preprocessing.get("fixed_input_size") else {}
        stages = timm.create_model(source, features_only=True, **size).feature_info
        last = [index for index in stages.out_indices if stages.reduction(index) <= _COARSEST_STRIDE][-1]
        network = timm.create_model(source, pretrained=True, features_only=True, out_indices=[last], **size)
        channels_come_last = getattr(network, "output_fmt", "NCHW") == "NHWC"

        def maps(pixels: Tensor) -> list[Tensor]:
            return [stage.permute(0, 3, 1, 2) if channels_come_last else stage for stage in network(pixels)]

        return network, maps, preprocessing["mean"], preprocessing["std"]

    def _transformers(self, config: dict[str, Any]) -> tuple[Any, ...]:
        from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig, AutoImageProcessor

        revision = {} if self.is_local else {"revision": self.revision}
        layout = AutoConfig.from_pretrained(self.name, **revision)
        if type(layout) not in MODEL_FOR_BACKBONE_MAPPING:
            raise InputError(
                f"{self.name}: transformers gives no feature maps for {config['model_type']!r}; use timm's"
            )
        layout.out_features = layout.stage_names[1:]
        network, report = MODEL_FOR_BACKBONE_MAPPING[type(layout)].from_pretrained(
            self.name, config=layout, dtype=torch.float32, output_loading_info=True, **revision
        )
        # A classifier's checkpoint has no norms for the stages; they start as plain normalisation.
        if missing := sorted(key for key in report["missing_keys"] if "hidden_states_norms" not in key):
            raise InputError(f"{self.name}: its weights lack {missing[0]}")
        processor = AutoImageProcessor.from_pretrained(self.name, **revision)
        return network, lambda pixels: network(pixels).feature_maps, processor.image_mean, processor.image_std

    def _config_path(self, revision: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        with loading(self.name):
            return Path(hf_hub_download(self.name, "config.json", revision=revision))


def _digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
