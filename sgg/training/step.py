"""The joint step of Knyazev et al. (2021), equation 6."""

import math

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch_geometric.data import Batch

from generator.gan import Gan
from generator.layout import paste
from generator.losses import discriminator_losses, generator_losses
from graphs.core.padding import Padding
from sgg.data.targets import IMPOSSIBLE, Losses, Term
from sgg.devices import summed
from sgg.networks.interface import Network
from sgg.settings.settings import Settings
from sgg.training.batches.examples import Example, Scenes

Terms = dict[str, Tensor]


class NotFiniteError(ArithmeticError):
    """A loss or gradient is NaN or infinite. Its message names the term. No weight was updated with it."""


class JointStep:
    """Updates F on L_CLS + L_REC, G on its adversarial loss, and D on its own; each loss reaches only its part.

    All three gradients are taken at the same weights, so one pass of G and one of D serve them all.
    """

    def __init__(self, settings: Settings, network: Network, gan: Gan | None, fabric: Fabric) -> None:
        self.settings, self.network, self.gan, self.fabric = settings, network, gan, fabric
        self._parts: dict[str, nn.Module] = {"network": network}
        if gan is not None:
            gan.to(fabric.device)
        if gan is not None and gan.generator is not None and gan.discriminators is not None:
            self._parts |= {"generator": gan.generator, "discriminator": gan.discriminators}
        self._wrapped = {name: fabric.setup_module(part) for name, part in self._parts.items()}
        self.optimisers = {"network": _network_optimiser(network, settings)}
        rates = settings.gan.generator_learning_rate, settings.gan.discriminator_learning_rate
        for name, rate in zip(("generator", "discriminator"), rates, strict=True):
            if name not in self._parts:
                continue
            if name == "generator" and settings.gan.retouches:  # it mostly regresses, so it is trained as F is
                group = {"params": self._parts[name].parameters(), "peak_lr": rate}
                self.optimisers[name] = AdamW([group], weight_decay=settings.weight_decay, fused=True)
            else:
                self.optimisers[name] = Adam(self._parts[name].parameters(), rate, betas=(0.0, 0.9), fused=True)

    def __call__(self, example: Example, maps: tuple[Tensor, Tensor], *, elapsed: float) -> dict[str, float]:
        """Train on one example with its real `maps` and their tokens, when the share `elapsed` of training is over."""
        terms = self.losses(example, maps)
        # Where fakes outnumber real graphs, each still weighs as one: a few photos with half the loss would overfit.
        real_weight = min(1, (real := len(example.fetched)) / max(example.inputs.num_graphs - real, 1))
        for name, losses in terms.items():
            weights = [weight for weight in self._parts[name].parameters() if weight.requires_grad]
            total = self._total(name, losses, real_weight)
            # D's loss goes back through the pass that G's loss has used.
            self.fabric.backward(total, inputs=weights, retain_graph=name == "generator")
        norms = {
            f"{name}_gradient": nn.utils.get_total_norm([w.grad for w in part.parameters() if w.grad is not None])
            for name, part in self._parts.items()
        }
        values = self._finite({term: value for losses in terms.values() for term, value in losses.items()} | norms)
        if values["network_gradient"] > self.settings.gradient_clip:
            clip = self.settings.gradient_clip
            nn.utils.clip_grads_with_norm_(self.network.parameters(), clip, norms["network_gradient"])
        for optimiser in self.optimisers.values():
            for group in optimiser.param_groups:
                if "peak_lr" in group:
                    group["lr"] = group["peak_lr"] * rate_factor(self.settings, elapsed)
            optimiser.step()
            optimiser.zero_grad()
        return values

    def losses(self, example: Example, maps: tuple[Tensor, Tensor]) -> dict[str, Terms]:
        """The named terms of each part's loss."""
        for part in self._wrapped.values():
            part.train()
        (real, tokens), images = maps, len(example.fetched)
        adversarial: dict[str, Terms] = {}
        if self.gan is not None and example.scenes is not None:
            fakes, adversarial = self._fakes(self.gan, example.scenes, real)
            parts = [maps, (fakes, tokens)] if self.settings.fake_weight else [maps]
            parts += [self._painted(self.gan, scene, tokens) for scene in example.painted]
            maps = torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
        inputs = example.inputs.with_maps(*maps)
        output, targets = self._wrapped["network"](inputs), example.targets.to(real.device, non_blocking=True)
        return {"network": self._means(self.network.losses(output, inputs, targets), images), **adversarial}

    def _means(self, losses: Losses, images: int) -> Terms:
        """Each `Term` over the real graphs and over the fake ones. The processes' mean is that of their joint batch."""
        means = {name: loss for name, loss in losses.items() if isinstance(loss, Tensor)}
        sums = {
            prefix + name: (total.sum(), count.sum())
            for name, loss in losses.items()
            if isinstance(loss, Term)
            for prefix, total, count in zip(("", "fake_"), *(part.tensor_split([images]) for part in loss), strict=True)
            if len(total)
        }
        if not sums:
            return means
        totals, counts = map(torch.stack, zip(*sums.values(), strict=True))
        divisors = summed(counts, self.fabric).clamp(min=1) / self.fabric.world_size
        return dict(zip(sums, totals / divisors, strict=True)) | means

    def _fakes(self, gan: Gan, scenes: Scenes, maps: Tensor) -> tuple[Tensor, dict[str, Terms]]:
        """Fake maps without a gradient, since L_REC must not train G; and the losses of G and of D."""
        real, fake, drawn, true = (scene.to(maps.device, non_blocking=True) for scene in scenes)
        if gan.generator is None:
            return gan(drawn), {}
        fakes = self._wrapped["generator"](drawn, gan.patches_for(drawn))
        samples = gan.samples(gan.standardised(maps), real)
        on_real, on_fake = self._wrapped["discriminator"](samples, gan.samples(fakes, fake))
        losses = {
            "generator": generator_losses(on_fake) | gan.matching_loss(true, samples.nodes),
            "discriminator": discriminator_losses(on_real, on_fake),
        }
        return gan.restored(fakes.detach()), losses

    @torch.no_grad()
    def _painted(self, gan: Gan, scene: Batch, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Maps for graphs without a photo, and tokens: each cell predicts its pasted box, with no salience."""
        scene = scene.to(tokens.device, non_blocking=True)
        if gan.generator is not None:
            gan.generator.eval()  # its norms keep the statistics of the graphs that train it
        with self.fabric.autocast():
            maps = gan(scene)
        if not tokens.size(1):
            return maps, maps[:, :0]
        boxes = paste(scene.map_boxes[:, :, None, None], scene.map_boxes, Padding(scene), side=gan.side)
        return maps, pad(boxes, (0, 0, 0, 0, 0, 1), value=IMPOSSIBLE)

    def _total(self, part: str, losses: Terms, real_weight: float) -> Tensor:
        def weight(term: str) -> float:
            if part == "network":
                return self.settings.fake_weight if term.startswith("fake_") else real_weight
            return self.settings.gan.matching_weight if term == "matching" else self.settings.gan.adversarial_weight

        return torch.stack([weight(term) * loss for term, loss in losses.items()]).sum()

    def _finite(self, terms: Terms) -> dict[str, float]:
        """The terms' means over the processes. This is the step's one wait for the device."""
        mine = torch.stack([term.detach().float() for term in terms.values()])
        means = (summed(mine, self.fabric) / self.fabric.world_size).tolist()
        for name, value in zip(terms, means, strict=True):
            if not math.isfinite(value):
                raise NotFiniteError(f"the term {name!r} is {value}")
        return dict(zip(terms, means, strict=True))


def rate_factor(settings: Settings, elapsed: float) -> float:
    """`step` drops to a tenth for the last quarter. `cosine` warms up over the first tenth, then falls to 0."""
    if settings.schedule == "step":
        return 1 if elapsed < 0.75 else 0.1
    return warm_cosine(elapsed)


def warm_cosine(elapsed: float) -> float:
    return elapsed / 0.1 if elapsed < 0.1 else (1 + math.cos(math.pi * (elapsed - 0.1) / 0.9)) / 2


def _network_optimiser(network: Network, settings: Settings) -> Optimizer:
    heads = list(network.slow_parameters())
    others = [weight for weight in network.parameters() if all(weight is not head for head in heads)]
    groups = [
        {"params": heads, "peak_lr": settings.learning_rate * settings.region_rate_factor},
        {"params": others, "peak_lr": settings.learning_rate},
    ]
    if settings.optimiser == "sgd":
        return SGD(groups, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
    return AdamW(groups, weight_decay=settings.weight_decay, fused=True)
