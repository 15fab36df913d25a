"""Frozen pretrained networks that turn an image into one feature map."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from graphs.errors import InputError
from graphs.support.hub import loading
from sgg.features.extractor import Framing, Output, Result
from sgg.features.pretrained import Pretrained

_COARSEST_STRIDE = 16


class Backbone(Pretrained):
    """A model of timm or transformers. The map is its last stage with a stride of at most 16; of a DETR, its last."""

    yields: frozenset[Output] = frozenset({"map"})

    def __init__(self, name: str, framing: Framing, *, revision: str | None = None, runtime: str = "fp32") -> None:
        super().__init__(name, revision=revision, runtime=runtime)
        self.framing = framing

    @property
    def key(self) -> str:
        return f"{super().key} {self.framing}"

    @property
    def is_detr(self) -> bool:
        with loading(self.name):
            return json.loads(self.config_path.read_bytes()).get("model_type") == "detr"

    def prepare(self, image: Image.Image) -> Tensor:
        return self.framing.pixels(image)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor], device: torch.device) -> list[Result]:
        network, stages = self._loaded
        pixels = torch.stack(list(images)).to(device, non_blocking=True)
        mean, deviation = network.to(pixels.device).get_buffer("pixel_statistics")
        scaled = (pixels / 255 - mean) / deviation
        try:
            with self.precision(device):
                maps = stages(scaled.contiguous(memory_format=torch.channels_last))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} cannot read a side of {self.framing.side} ({error!s:.150}); change image_side"
            ) from None
        fine = [stage for stage in maps if stage.size(2) >= self.framing.side // _COARSEST_STRIDE] or maps[:1]
        limit = torch.finfo(torch.float16).max
        channels_last = fine[-1].float().permute(0, 2, 3, 1)
        return [{"map": cells} for cells in channels_last.clamp(-limit, limit).half().contiguous()]

    @cached_property
    def _loaded(self) -> tuple[nn.Module, Callable[[Tensor], Sequence[Tensor]]]:
        # Building a network draws random numbers, which must not depend on whether the cache is warm.
        with loading(self.name), torch.random.fork_rng(devices=[]):
            config = json.loads(self.config_path.read_bytes())
            build = self._timm if "architecture" in config else self._detr if self.is_detr else self._transformers
            network, stages, mean, deviation = build(config)
        network.register_buffer("pixel_statistics", torch.tensor([mean, deviation])[:, :, None, None])
        return network.eval(), stages

    def _timm(self, config: dict[str, Any]) -> tuple[Any, ...]:
        import timm

        source = f"local-dir:{self.name}" if self.is_local else f"hf-hub:{self.name}@{self.revision}"
        preprocessing = config["pretrained_cfg"]
        size = {"img_size": (self.framing.side,) * 2} if preprocessing.get("fixed_input_size") else {}
        stages = timm.create_model(source, features_only=True, **size).feature_info
        stride = max(_COARSEST_STRIDE, min(stages.reduction()))  # a ViT with larger patches has none so fine
        last = [index for index in stages.out_indices if stages.reduction(index) <= stride][-1]
        try:
            network = timm.create_model(source, pretrained=True, features_only=True, out_indices=[last], **size)
        except RuntimeError as error:
            if size and "size mismatch" in str(error):  # as Hiera's position embeddings, which older timm cannot resize
                raise InputError(
                    f"{self.name} reads one size alone: set image_side = {preprocessing['input_size'][-1]}"
                ) from None
            raise
        channels_come_last = getattr(network, "output_fmt", "NCHW") == "NHWC"

        def maps(pixels: Tensor) -> list[Tensor]:
            return [stage.permute(0, 3, 1, 2) if channels_come_last else stage for stage in network(pixels)]

        return network, maps, preprocessing["mean"], preprocessing["std"]

    def _transformers(self, config: dict[str, Any]) -> tuple[Any, ...]:
        from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig, AutoImageProcessor

        layout = self.load(AutoConfig)
        if type(layout) not in MODEL_FOR_BACKBONE_MAPPING:
            raise InputError(
                f"{self.name}: transformers gives no feature maps for {config['model_type']!r}; use timm's"
            )
        layout.out_features = layout.stage_names[1:]
        # A classifier's checkpoint has no norms for the stages; they start as plain normalisation.
        kind = MODEL_FOR_BACKBONE_MAPPING[type(layout)]
        network = self.load_network(kind, may_lack="hidden_states_norms", config=layout)
        processor = self.load(AutoImageProcessor)
        return network, lambda pixels: network(pixels).feature_maps, processor.image_mean, processor.image_std

    def _detr(self, config: dict[str, Any]) -> tuple[Any, ...]:
        from transformers import AutoImageProcessor, DetrForObjectDetection

        network, processor = self.load_network(DetrForObjectDetection).model.backbone, self.load(AutoImageProcessor)

        def maps(pixels: Tensor) -> list[Tensor]:
            return [network(pixels, torch.ones_like(pixels[:, 0]))[-1][0]]

        return network, maps, processor.image_mean, processor.image_std
