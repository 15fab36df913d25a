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
from sgg.training.batches.examples import Example
from sgg.training.batches.fakes import Scenes

Terms = dict[str, Tensor]


class NotFiniteError(ArithmeticError):
    """A loss or gradient is NaN or infinite. Its message names the term. No weight was updated with it."""


class JointStep:
    """One update of the network F and, with a GAN, of its generator G and its discriminators D.

    F learns from real maps (L_CLS) and from fake ones (L_REC). G and D learn from their adversarial losses, and each
    loss reaches only its own part. All three gradients are taken at the same weights, so one pass of G and one of D
    serve them all.
    """

    def __init__(self, settings: Settings, network: Network, gan: Gan | None, fabric: Fabric) -> None:
        self.settings = settings
        self.network = network
        self.gan = gan
        self.fabric = fabric
        self._parts: dict[str, nn.Module] = {"network": network}
        if gan is not None:
            gan.to(fabric.device)
            if gan.generator is not None and gan.discriminators is not None:  # one that only pastes has neither
                self._parts |= {"generator": gan.generator, "discriminator": gan.discriminators}
        self._wrapped = {name: fabric.setup_module(part) for name, part in self._parts.items()}

        self.optimisers = {"network": _network_optimiser(network, settings)}
        if "generator" in self._parts:
            self.optimisers["generator"] = _generator_optimiser(self._parts["generator"], settings)
            rate = settings.gan.discriminator_learning_rate
            self.optimisers["discriminator"] = _adversarial_optimiser(self._parts["discriminator"], rate)

    def __call__(self, example: Example, maps: tuple[Tensor, Tensor], *, elapsed: float) -> dict[str, float]:
        """Train on one example, and return its losses and the gradients' norms.

        Args:
            maps: The example's real maps and their cells' boxes.
            elapsed: The share of the training that is over, which sets the learning rate.
        """
        terms = self.losses(example, maps)
        real_graphs = len(example.fetched)
        fake_graphs = example.inputs.num_graphs - real_graphs
        # Where fakes outnumber real graphs, each still weighs as one: a few photos with half the loss would overfit.
        real_weight = min(1, real_graphs / max(fake_graphs, 1))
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
        feature_maps, cell_boxes = maps
        adversarial: dict[str, Terms] = {}
        if self.gan is not None and example.scenes is not None:
            fake_maps, adversarial = self._fakes(self.gan, example.scenes, feature_maps)
            groups = [maps]
            if self.settings.fake_weight:
                groups.append((fake_maps, cell_boxes))  # a photo's fake keeps its boxes
            groups += [self._painted(self.gan, scene, cell_boxes) for scene in example.scenes.painted]
            feature_maps, cell_boxes = (torch.cat(column) for column in zip(*groups, strict=True))

        inputs = example.inputs.with_maps(feature_maps, cell_boxes)
        output = self._wrapped["network"](inputs)
        targets = example.targets.to(feature_maps.device, non_blocking=True)
        losses = self.network.losses(output, inputs, targets)
        return {"network": self._means(losses, real_graphs=len(example.fetched)), **adversarial}

    def _means(self, losses: Losses, *, real_graphs: int) -> Terms:
        """Each `Term` over the real graphs and over the fake ones. The processes' mean is that of their joint batch."""
        finished = {name: loss for name, loss in losses.items() if isinstance(loss, Tensor)}
        totals = {}
        counts = []
        for name, loss in losses.items():
            for prefix, graphs in (("", slice(real_graphs)), ("fake_", slice(real_graphs, None))):
                if isinstance(loss, Term) and len(loss.total[graphs]):
                    totals[prefix + name] = loss.total[graphs].sum()
                    counts.append(loss.divisor[graphs].sum())
        if not totals:
            return finished
        divisors = summed(torch.stack(counts), self.fabric).clamp(min=1) / self.fabric.world_size
        means = torch.stack(list(totals.values())) / divisors
        return dict(zip(totals, means, strict=True)) | finished

    def _fakes(self, gan: Gan, scenes: Scenes, maps: Tensor) -> tuple[Tensor, dict[str, Terms]]:
        """Fake maps without a gradient, since L_REC must not train G; and the losses of G and of D."""
        photo_scenes = scenes.real, scenes.fake, scenes.drawn, scenes.true
        real, fake, drawn, true = (scene.to(maps.device, non_blocking=True) for scene in photo_scenes)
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
    def _painted(self, gan: Gan, scene: Batch, cell_boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Maps for graphs without a photo, and the cells' boxes: each cell predicts the box that was pasted on it."""
        scene = scene.to(cell_boxes.device, non_blocking=True)
        if gan.generator is not None:
            gan.generator.eval()  # its norms keep the statistics of the graphs that train it
        with self.fabric.autocast():
            maps = gan(scene)
        if not cell_boxes.size(1):
            return maps, maps[:, :0]
        boxes = paste(scene.map_boxes[:, :, None, None], scene.map_boxes, Padding(scene), side=gan.side)
        return maps, pad(boxes, (0, 0, 0, 0, 0, 1), value=IMPOSSIBLE)  # no cell is salient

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


def _generator_optimiser(generator: nn.Module, settings: Settings) -> Optimizer:
    rate = settings.gan.generator_learning_rate
    if settings.gan.retouches:  # it mostly regresses, so it is trained as F is
        group = {"params": generator.parameters(), "peak_lr": rate}
        return AdamW([group], weight_decay=settings.weight_decay, fused=True)
    return _adversarial_optimiser(generator, rate)


def _adversarial_optimiser(part: nn.Module, rate: float) -> Optimizer:
    return Adam(part.parameters(), rate, betas=(0.0, 0.9), fused=True)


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
