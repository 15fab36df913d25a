"""The names that a network reads and chooses among, which need not be those that it was trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphs.core.vocabulary import UNLABELLED, Vocabulary, name_key, positions
from graphs.errors import InputError
from graphs.support.console import some
from sgg.data.knowledge import Knowledge

Embed = Callable[[Sequence[str]], Tensor]
Substitutes = tuple[Tensor, Tensor]  # K predicates, and [K, K] what else a model says where each is annotated
MOST_NAMES = 10_000
_NEARLY_ALL = 0.9
# The prior of classes that a user asks for. At 0 the sure graph is often empty, and at 2 it invents absent things.
_ASKED_FOR = 1.0
_LIKENESS = 50  # how sharply a new predicate follows the nearest trained ones


@dataclass(frozen=True, eq=False)
class Names:
    """The classes are the run's, then any others. The predicates are just those that are offered."""

    vocabulary: Vocabulary
    vectors: Tensor  # [classes, D]
    offered: Tensor  # [classes] which may be chosen; the others can only be given
    prior: Tensor  # [classes] the log of how much more often than a typical name each has relations; 0 if unknown
    pictured: Tensor  # [classes] for which corrections that were learned from photos hold
    mix: Tensor | None = (
        None  # [trained predicates, predicates] shares of each one's probability; None for the run's own
    )

    @classmethod
    def of(cls, knowledge: Knowledge) -> "Names":
        """The run's own."""
        classes, own = len(knowledge.vectors), knowledge.own
        offered, triplets = torch.arange(classes) < len(own.objects), knowledge.train_counts
        counts = (
            1
            + torch.bincount(
                triplets.triplets[:, ::2].flatten(), triplets.counts.repeat_interleave(2), minlength=classes
            ).float()
        )
        prior = (counts.log() - (counts.log() * counts)[offered].sum() / counts[offered].sum()) * offered
        return cls(
            Vocabulary(knowledge.vocabulary.objects, own.predicates),
            knowledge.vectors,
            offered,
            prior,
            knowledge.pictured,
        )

    def reading(self, labels: Sequence[str], embed: Embed) -> "Names":
        """Also with these classes, which are not offered."""
        vocabulary = self.vocabulary.extended(Vocabulary(tuple(labels), ()))
        if not (new := vocabulary.objects[len(self.vectors) :]):
            return self
        columns = {name: pad(getattr(self, name), (0, len(new))) for name in ("offered", "prior", "pictured")}
        return replace(self, vocabulary=vocabulary, vectors=torch.cat([self.vectors, embed(new)]), **columns)

    def with_classes(self, classes: Sequence[str], embed: Embed) -> "Names":
        names = self.reading(classes := _distinct(classes, "classes"), embed)
        offered = torch.zeros_like(names.offered).index_fill(0, positions(classes, names.vocabulary.objects), True)
        # Frequencies and corrections settle rivalries, as of man and person, and do not hold once the rivals are gone.
        weights = names.prior.exp() * names.offered
        holds = weights[offered].sum() >= _NEARLY_ALL * weights.sum()
        prior = names.prior if holds else torch.full_like(names.prior, _ASKED_FOR)
        return replace(names, offered=offered, prior=prior, pictured=names.pictured & holds)

    def with_predicates(
        self, predicates: Sequence[str], knowledge: Knowledge, embed: Embed, substitutes: Substitutes
    ) -> "Names":
        predicates = _distinct(predicates, "predicates")
        rows = positions(predicates, knowledge.vocabulary.predicates)
        vectors, is_new = knowledge.predicate_vectors[rows], rows == UNLABELLED
        if is_new.any():
            vectors[is_new] = _meant([name for name, new in zip(predicates, is_new, strict=True) if new], embed)
        mix = _mix(knowledge.predicate_vectors, vectors, rows, substitutes)
        return replace(self, vocabulary=Vocabulary(self.vocabulary.objects, predicates), mix=mix)

    def probabilities(self, logits: Tensor) -> Tensor:
        """[E, predicates] from logits [E, 1 + trained predicates]. "No relation" has the rest."""
        if self.mix is None:
            return logits[:, : 1 + len(self.vocabulary.predicates)].softmax(dim=1)[:, 1:]
        return logits.softmax(dim=1)[:, 1:] @ self.mix

    def to(self, device: torch.device) -> "Names":
        return Names(*(part.to(device) if torch.is_tensor(part) else part for part in vars(self).values()))  # type: ignore[arg-type]


def _mix(trained: Tensor, offered: Tensor, rows: Tensor, substitutes: Substitutes) -> Tensor:
    """A new name draws on the nearest trained ones. What none draws goes to its substitutes, or to "no relation"."""
    cosine, is_itself = trained @ offered.T, torch.arange(len(trained))[:, None] == rows
    drawn = (_LIKENESS * cosine).softmax(dim=0) * cosine.amax(dim=0).clamp(min=0) ** 4
    shares = torch.where(rows == UNLABELLED, drawn, is_itself)
    shares, (common, table) = shares / shares.sum(dim=1, keepdim=True).clamp(min=1), substitutes
    return shares.index_add(0, common, (1 - shares[common].sum(dim=1, keepdim=True)) * (table @ shares[common]))


def _meant(names: Sequence[str], embed: Embed) -> Tensor:
    vectors = embed(names)
    if unknown := [name for name, vector in zip(names, vectors, strict=True) if not vector.any()]:
        raise InputError(f"the run's word vectors know no word of {some(unknown)}, so it could never choose that")
    return vectors


def _distinct(names: Sequence[str], kind: str) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{kind} must be a list of names, such as ['cup', 'table'], none of them empty")
    if not 1 <= len(names) <= MOST_NAMES:
        raise InputError(f"there must be 1 to {MOST_NAMES:,} {kind} to choose among, not {len(names):,}")
    return tuple({name_key(name): name.strip() for name in reversed(names)}.values())[::-1]
