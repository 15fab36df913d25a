"""The names that a network reads and chooses among, which need not be those that it was trained on."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphs.core.vocabulary import UNLABELLED, Vocabulary, name_key, positions
from graphs.errors import InputError
from graphs.support.console import note, some
from sgg.data.knowledge import Knowledge
from sgg.data.predicate_mix import Substitutes, scoring_mix, truthful_mix
from sgg.data.synonyms import Synonyms

Embed = Callable[[Sequence[str]], Tensor]  # names to their unit word vectors [names, D]
MOST_NAMES = 10_000
# A list whose classes take part in this share of the training relations is treated as the run's own vocabulary.
_NEARLY_ALL = 0.9
# The prior of every class in any other list. Raising it gives more detections, and more false ones.
# experiments/short_lists.py counts both.
_SHORT_LIST_PRIOR = 1.5


@dataclass(frozen=True, eq=False)
class Names:
    """C classes and P predicates. The network takes them as an argument, so one run can answer in any words.

    The classes are those that the run was trained on, followed by any new ones. The network can read each of them as
    a given label, but it predicts only those that are `offered`. The predicates are just those that it may predict.

    Attributes:
        vectors: [C, D] the classes' word vectors.
        offered: [C] which classes it may predict.
        prior: [C] a bonus on each class's logit: the log of how much more often than a typical class it has a relation.
        has_correction: [C] the classes to which the token head applies what it has learned from the training photos.
        predicate_mix: [trained predicates, P] how much of each trained predicate's probability goes to each offered
            one. It is None if the predicates are the run's own.
        is_narrowed: A user's list has left out many of the classes that the run was trained on.
        synonyms: The classes of such a list borrow the logits and word vectors of the run's own synonyms.
    """

    vocabulary: Vocabulary
    vectors: Tensor
    offered: Tensor
    prior: Tensor
    has_correction: Tensor
    predicate_mix: Tensor | None = None
    is_narrowed: bool = False
    synonyms: Synonyms | None = None

    @classmethod
    def of(cls, knowledge: Knowledge) -> "Names":
        """The run's own names. Classes that only the runs before it had (`--from`) can be read, but are not offered."""
        offered = torch.arange(len(knowledge.vectors)) < len(knowledge.own.objects)
        return cls(
            vocabulary=Vocabulary(knowledge.vocabulary.objects, knowledge.own.predicates),
            vectors=knowledge.vectors,
            offered=offered,
            prior=_class_prior(knowledge, offered),
            has_correction=knowledge.seen_in_photos,
        )

    def with_labels(self, labels: Sequence[str], embed: Embed) -> "Names":
        """These names, and also able to read `labels`. New ones are appended to the classes, and are not offered."""
        vocabulary = self.vocabulary.extended(Vocabulary(tuple(labels), ()))
        new = vocabulary.objects[len(self.vectors) :]
        if not new:
            return self
        appended = (0, len(new))
        return replace(
            self,
            vocabulary=vocabulary,
            vectors=torch.cat([self.vectors, embed(new)]),
            offered=pad(self.offered, appended),
            prior=pad(self.prior, appended),
            has_correction=pad(self.has_correction, appended),
        )

    def with_classes(self, classes: Sequence[str], embed: Embed) -> "Names":
        """These names, offering just `classes`."""
        names = self.with_labels(classes, embed)
        offered = torch.zeros_like(names.offered)
        offered[positions(classes, names.vocabulary.objects)] = True

        frequencies = names.prior.exp() * names.offered
        if frequencies[offered].sum() >= _NEARLY_ALL * frequencies.sum():
            return replace(names, offered=offered)
        # Priors and corrections settle which of two rivals wins, such as "man" and "person". Here the rivals are gone.
        return replace(
            names,
            offered=offered,
            prior=torch.full_like(names.prior, _SHORT_LIST_PRIOR),
            has_correction=torch.zeros_like(names.has_correction),
            is_narrowed=True,
        )

    def with_synonyms(self, queries: Tensor, *, trained: int) -> "Names":
        """These names, in which offered classes borrow from their synonyms. `Synonyms.of` explains the arguments."""
        synonyms = Synonyms.of(self.vocabulary.objects, queries, self.offered, trained=trained)
        return replace(self, vectors=synonyms.blend_vectors(self.vectors), synonyms=synonyms)

    def with_predicates(self, predicates: Sequence[str], knowledge: Knowledge) -> "Names":
        """These names, offering those of `predicates` that follow from trained ones. A note names the others."""
        mix = truthful_mix(knowledge.vocabulary.predicates, predicates)
        is_understood = mix.any(dim=0)
        understood = [name for name, is_it in zip(predicates, is_understood, strict=True) if is_it]
        unknown = [name for name, is_it in zip(predicates, is_understood, strict=True) if not is_it]
        message = (
            f"the run never learned {some(unknown)} or another wording of that, so it cannot tell where that holds; "
            "train on it, or choose among the predicates in its run.json"
        )
        if not understood:
            raise InputError(message)
        if unknown:
            note(message)
        return self._with_mix(understood, mix[:, is_understood])

    def with_guessed_predicates(
        self, predicates: Sequence[str], knowledge: Knowledge, embed: Embed, substitutes: Substitutes
    ) -> "Names":
        """These names, offering all of a dataset's `predicates`. For recall, new ones go by similar word vectors."""
        rows = positions(predicates, knowledge.vocabulary.predicates)
        vectors = knowledge.predicate_vectors[rows]
        is_new = rows == UNLABELLED
        if is_new.any():
            vectors[is_new] = embed([name for name, new in zip(predicates, is_new, strict=True) if new])
        return self._with_mix(predicates, scoring_mix(knowledge.predicate_vectors, vectors, rows, substitutes))

    def predicate_probabilities(self, logits: Tensor) -> Tensor:
        """Turn a model's logits [E, 1 + trained predicates] into probabilities [E, P]. Column 0 is "no relation"."""
        if self.predicate_mix is None:
            own_logits = logits[:, : 1 + len(self.vocabulary.predicates)]  # those of its parents follow
            return own_logits.softmax(dim=1)[:, 1:]
        return logits.softmax(dim=1)[:, 1:] @ self.predicate_mix

    def to(self, device: torch.device) -> "Names":
        moved = {name: part.to(device, non_blocking=True) for name, part in vars(self).items() if torch.is_tensor(part)}
        synonyms = None if self.synonyms is None else self.synonyms.to(device)
        return replace(self, **moved, synonyms=synonyms)  # type: ignore[arg-type]

    def _with_mix(self, predicates: Sequence[str], mix: Tensor) -> "Names":
        return replace(self, vocabulary=Vocabulary(self.vocabulary.objects, tuple(predicates)), predicate_mix=mix)


def checked_names(given: Iterable[str], kind: str) -> tuple[str, ...]:
    """A user's classes or predicates, each once, in its first spelling. `kind` names them in messages."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    names = list(given) if is_list else []
    if not is_list or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{kind} must be a list of names, such as ['cup', 'table'], none of them empty")
    if not 1 <= len(names) <= MOST_NAMES:
        raise InputError(f"there must be 1 to {MOST_NAMES:,} {kind} to choose among, not {len(names):,}")
    if isinstance(given, Set):  # its order changes from one process to the next
        names.sort()

    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name_key(name), name.strip())
    return tuple(spellings.values())


def _class_prior(knowledge: Knowledge, offered: Tensor) -> Tensor:
    """[C] log n minus its n-weighted mean, where n is 1 + how often the class is a subject or an object in training."""
    counts = knowledge.train_counts
    classes_at_ends = counts.triplets[:, [0, 2]].flatten()
    uses = 1 + torch.bincount(classes_at_ends, counts.counts.repeat_interleave(2), minlength=len(offered)).float()
    typical = (uses.log() * uses)[offered].sum() / uses[offered].sum()
    return (uses.log() - typical) * offered
