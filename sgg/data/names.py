"""The names that a network reads and chooses among, which need not be those that it was trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphs.core.vocabulary import UNLABELLED, Vocabulary, name_key, positions
from graphs.errors import InputError
from graphs.support.console import some
from sgg.data.knowledge import Knowledge

Embed = Callable[[Sequence[str]], Tensor]
Substitutes = tuple[Tensor, Tensor]  # K predicates, and [K, K] what else a model says where each is annotated
MOST_NAMES = 10_000
_NEARLY_ALL = 0.9
# These four were chosen with experiments/short_lists.py.
_ASKED_FOR = 1.5  # the prior of classes that a user asks for; more finds more things, absent ones too
_LOOKALIKE, _SYNONYM = 0.55, 0.7  # cosines of the detector's queries: pig and cow, gentleman and man
_MOST_BORROWED = 0.8  # below 1, so that names with one synonym still differ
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
    is_narrowed: bool = False  # a user's list has left out much of what the run was trained on
    synonyms: Tensor | None = None  # [classes] the nearest of the run's own
    borrowed: Tensor | None = None  # [classes] the share that each takes of its synonym's score and meaning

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
        return replace(self, vocabulary=vocabulary, vectors=torch.cat([self.vectors, embed(new)]), **columns)  # type: ignore[arg-type]

    def with_classes(self, classes: Sequence[str], embed: Embed) -> "Names":
        names = self.reading(classes := _distinct(classes, "classes"), embed)
        offered = torch.zeros_like(names.offered).index_fill(0, positions(classes, names.vocabulary.objects), True)
        # Frequencies and corrections settle rivalries, as of man and person, and do not hold once the rivals are gone.
        weights = names.prior.exp() * names.offered
        holds = weights[offered].sum() >= _NEARLY_ALL * weights.sum()
        prior = names.prior if holds else torch.full_like(names.prior, _ASKED_FOR)
        is_narrowed = names.is_narrowed or not holds
        return replace(names, offered=offered, prior=prior, pictured=names.pictured & holds, is_narrowed=is_narrowed)

    def with_synonyms(self, queries: Tensor, trained: int) -> "Names":
        """Each class leans on the nearest of the first `trained`, by the detector's `queries` [classes, D].

        It does not if that one is offered too, or has fewer words: not every car is a red car.
        """
        cosine, synonyms = (queries @ queries[:trained].T).max(dim=1)
        likeness = ((cosine - _LOOKALIKE) / (_SYNONYM - _LOOKALIKE)).clamp(0, 1)
        words = torch.tensor([len(name.replace("_", " ").split()) for name in self.vocabulary.objects])
        leans = self.offered & ~self.offered[synonyms] & (words <= words[synonyms]) & (likeness > 0)
        # Names with one synonym borrow alike, so that the detector's choice between them stands.
        means = torch.zeros(trained).scatter_reduce(0, synonyms[leans], likeness[leans], "mean", include_self=False)
        borrowed = _MOST_BORROWED * means[synonyms] * leans
        vectors = normalize(self.vectors.lerp(self.vectors[synonyms], borrowed[:, None]))
        return replace(self, vectors=vectors, synonyms=synonyms, borrowed=borrowed)

    def lifted(self, logits: Tensor) -> Tensor:
        """The detector's `logits` [..., classes], each raised towards its synonym's: rare words score low."""
        if self.synonyms is None or self.borrowed is None:
            return logits
        return logits + self.borrowed * (logits.index_select(-1, self.synonyms) - logits).relu()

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
        parts = (part.to(device, non_blocking=True) if torch.is_tensor(part) else part for part in vars(self).values())
        return Names(*parts)  # type: ignore[arg-type]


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
