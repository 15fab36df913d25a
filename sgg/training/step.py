"""The joint step of Knyazev et al. (2021), equation 6."""

import math

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from generator.losses import discriminator_losses, generator_losses
from graphs.core.vocabulary import UNLABELLED
from sgg.devices import summed
from sgg.models.egtr.model import Egtr
from sgg.models.egtr.set_losses import set_losses
from sgg.networks.two_stage import Network, Output
from sgg.settings.settings import Settings
from sgg.training.examples import Example, GanInput
from sgg.training.gan import Gan
from sgg.training.losses import classification_losses, objectness_loss

Terms = dict[str, Tensor]


class NotFiniteError(ArithmeticError):
    """A loss or gradient is NaN or infinite. Its message names the term. No weight was updated with it."""


class JointStep:
    """Updates F on L_CLS + L_REC, G on its adversarial loss, and D on its own; each loss reaches only its part.

    All three gradients are taken at the same weights, so one pass of G and one of D serve them all.
    """

    def __init__(self, settings: Settings, network: Network | Egtr, gan: Gan | None, fabric: Fabric) -> None:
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
            if name in self._parts:
                self.optimisers[name] = Adam(self._parts[name].parameters(), rate, betas=(0.0, 0.9), fused=True)

    def __call__(self, example: Example, maps: Tensor, *, elapsed: float) -> dict[str, float]:
        """Train on one example with its real `maps`, when the share `elapsed` of training is over."""
        terms = self.losses(example, maps)
        for name, losses in terms.items():
            weights = [weight for weight in self._parts[name].parameters() if weight.requires_grad]
            # D's loss goes back through the pass that G's loss has used.
            self.fabric.backward(self._total(name, losses), inputs=weights, retain_graph=name == "generator")
        norms = {
            f"{name}_gradient": nn.utils.get_total_norm([w.grad for w in part.parameters() if w.grad is not None])
            for name, part in self._parts.items()
        }
        values = self._finite({term: value for losses in terms.values() for term, value in losses.items()} | norms)
        if values["network_gradient"] > self.settings.gradient_clip:
            clip = self.settings.gradient_clip
            nn.utils.clip_grads_with_norm_(self.network.parameters(), clip, norms["network_gradient"])
        for group in self.optimisers["network"].param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(self.settings, elapsed)
        for optimiser in self.optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        return values

    def losses(self, example: Example, maps: Tensor) -> dict[str, Terms]:
        """The named terms of each part's loss."""
        for part in self._wrapped.values():
            part.train()
        graph, targets = (
            example.graph.to(maps.device, non_blocking=True),
            example.targets.to(maps.device, non_blocking=True),
        )
        terms: dict[str, Terms] = {"network": {}}
        if self.gan is not None and example.gan is not None:
            fakes, adversarial = self._fakes(self.gan, example.gan, maps, targets)
            terms, maps = terms | adversarial, torch.cat([maps, fakes]) if graph.copies > 1 else maps
        graph.feature_map = maps
        output = self._wrapped["network"](graph)
        if isinstance(self.network, Egtr):
            return {"network": set_losses(output, graph)}
        guessed = (graph.y == UNLABELLED) | (not self.network.model.objects_read_labels)
        columns = graph.teacher, graph.node_weight, guessed, output.head, output.objects, output.predicates
        copies = (tensor.tensor_split(graph.copies) for tensor in columns)
        for prefix, labels, weights, asked, *logits in zip(("", "fake_"), *copies, strict=False):
            losses = classification_losses(
                Output(*logits),
                labels,
                targets,
                weights=weights,
                guessed=asked,
                loss=self.settings.loss,
                per_process=self._per_process,
            )
            terms["network"] |= {prefix + name: value for name, value in losses.items()}
        if output.objectness is not None:
            terms["network"]["objectness"] = objectness_loss(output.objectness, graph.teacher, graph.detector_score)
        terms["network"] |= output.losses
        return terms

    def _fakes(self, gan: Gan, given: GanInput, maps: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Terms]]:
        """Fake maps without a gradient, since L_REC must not train G; and the losses of G and of D."""
        real, fake, scene = (graph.to(maps.device, non_blocking=True) for graph in given)
        if gan.generator is None:
            return gan.restored(gan.pasted(scene)), {}
        fakes = self._wrapped["generator"](scene, gan.patches_for(scene))
        samples = gan.samples(gan.standardised(maps), real, targets), gan.samples(fakes, fake, targets)
        on_real, on_fake = self._wrapped["discriminator"](*samples)
        losses = {"generator": generator_losses(on_fake), "discriminator": discriminator_losses(on_real, on_fake)}
        return gan.restored(fakes.detach()), losses

    def _total(self, part: str, losses: Terms) -> Tensor:
        if part != "network":
            return self.settings.gan.adversarial_weight * torch.stack(list(losses.values())).sum()
        weight = self.settings.fake_weight
        return torch.stack([loss * (weight if term.startswith("fake_") else 1) for term, loss in losses.items()]).sum()

    def _per_process(self, counts: Tensor) -> Tensor:
        return summed(counts, self.fabric).clamp(min=1) / self.fabric.world_size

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


def _network_optimiser(network: Network | Egtr, settings: Settings) -> Optimizer:
    heads = list(network.slow_parameters())
    others = [weight for weight in network.parameters() if all(weight is not head for head in heads)]
    groups = [
        {"params": heads, "peak_lr": settings.learning_rate * settings.region_rate_factor},
        {"params": others, "peak_lr": settings.learning_rate},
    ]
    if settings.optimiser == "sgd":
        return SGD(groups, momentum=0.9, weight_decay=settings.weight_decay, fused=True)
    return AdamW(groups, weight_decay=settings.weight_decay, fused=True)
