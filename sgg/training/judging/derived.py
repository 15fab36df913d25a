"""True and false claims that follow safely from true ones, or from the boxes alone.

Judged claims are scarce, and most were proposed by a model. The derived ones cover what nobody proposes. Each rule is
a function in `RULES`, which takes `Facts` and yields claims that are all true or all false.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor

from graphs.core.boxes import area, centres, overlap, sides
from graphs.core.graph_set import GraphSet
from graphs.core.segments import best_in_groups, join
from graphs.core.triplets import triplet_keys
from graphs.core.vocabulary import positions
from graphs.text.wordings import Meaning, consequences, is_posture, meaning_of
from sgg.judge.claims import Claims, plain_reading

FROM_BOXES = ("left of", "above")  # every judge learns these, and with them "right of" and "below"

# If the first holds, so does the second with subject and object exchanged.
_TURNED_ROUND = [
    *((name, name) for name in ("near", "next to", "far from", "touching", "parallel to", "perpendicular to")),
    ("behind", "in front of"),
    ("in front of", "behind"),
    ("on top of", "under"),
]
# These never hold in both directions.
_ONE_WAY = ("on", "on top of", "in", "under", "above", "behind", "left of", "of", "part of")
# No two of one line hold for the same pair.
_EXCLUSIVE = [
    ("near", "far from"),
    ("next to", "far from"),
    ("touching", "far from"),
    ("behind", "in front of"),
    ("on top of", "under"),
    ("above", "under"),
    ("facing", "facing away from"),
    ("looking at", "facing away from"),
    ("sitting on", "standing on", "lying on"),
    ("sitting in", "standing in", "lying in"),
]
_CLOSE_PLACES = ("near", "next to")
_CONTACT_SHARE = 0.9  # a predicate needs contact if the boxes touch in this share of its true examples
_FEWEST_FOR_CONTACT = 10  # and if it has so many
_FEWEST_FOR_NEVER = 1000  # among fewer true claims, it means nothing that a triplet is never stated
_RIVAL_OVERLAP = 0.4  # a rival that has less than this share of the true end's overlap does not take its place
_CLEAR_OFFSET = 0.25  # centres lie clearly apart from this share of the larger box's side on
_PAIRS_PER_OBJECT = 0.3  # so many random pairs get claims from their boxes

Derived = Iterator[tuple[Claims, bool]]


@dataclass(frozen=True, eq=False)
class Facts:
    """The true claims about some graphs, and the source of all random choices."""

    graphs: GraphSet
    claims: Claims
    generator: Generator

    @cached_property
    def boxes(self) -> Tensor:
        return self.graphs.unit_boxes

    @cached_property
    def ends_by_meaning(self) -> dict[Meaning, Tensor]:
        """For each meaning, [2, K] the pairs for which it is stated."""
        counts = torch.bincount(self.claims.meaning_rows, minlength=len(self.claims.meanings))
        groups = self.claims.ends[:, self.claims.meaning_rows.argsort(stable=True)].split(counts.tolist(), dim=1)
        return {meaning: ends for meaning, ends in zip(self.claims.meanings, groups, strict=True) if ends.size(1)}

    def implying(self, predicate: str) -> Tensor:
        """[2, K] the pairs for which the predicate is stated, or follows from what is stated."""
        wanted = meaning_of(predicate)
        found = [ends for meaning, ends in self.ends_by_meaning.items() if wanted in consequences(meaning)]
        return torch.cat([self.claims.ends[:, :0], *found], dim=1)

    def are_novel(self, claims: Claims) -> Tensor:
        """[K] whether no true claim has the same two classes and meaning. `claims` must have the facts' meanings."""
        return ~torch.isin(self._class_keys(claims), self._class_keys(self.claims))

    def random(self, size: int) -> Tensor:
        return torch.rand(size, generator=self.generator)

    def _class_keys(self, claims: Claims) -> Tensor:
        subjects, targets = self.graphs.y[claims.ends]
        return triplet_keys(torch.stack([subjects, claims.meaning_rows, targets], dim=1))


def implied(facts: Facts) -> Derived:
    """Whoever is "sitting on" a bench is "on" it."""
    for meaning, ends in facts.ends_by_meaning.items():
        for broader in sorted(consequences(meaning) - {meaning}):
            reading = plain_reading(broader)
            yield _all_meaning(reading.meaning, ends.flip(0) if reading.is_reversed else ends), not reading.is_negated


def converses(facts: Facts) -> Derived:
    """If a tree is behind a man, the man is in front of the tree."""
    for predicate, converse in _TURNED_ROUND:
        yield _all_meaning(meaning_of(converse), facts.implying(predicate).flip(0)), True


def opposites(facts: Facts) -> Derived:
    """If a tree is behind a man, it is not in front of him, and he is not behind it. Nor does a hat wear a man."""
    for line in _EXCLUSIVE:
        for predicate in line:
            for other in line:
                if other != predicate:
                    yield _all_meaning(meaning_of(other), facts.implying(predicate)), False
    for predicate in _ONE_WAY:
        yield _all_meaning(meaning_of(predicate), facts.implying(predicate).flip(0)), False

    turned = facts.claims._replace(ends=facts.claims.ends.flip(0))
    symmetric = {meaning_of(predicate) for predicate, converse in _TURNED_ROUND if predicate == converse}
    is_action = _by_meaning(
        turned, lambda meaning: bool(meaning.action) and symmetric.isdisjoint(consequences(meaning))
    )
    yield turned.select(is_action & facts.are_novel(turned)), False


def moved(facts: Facts) -> Derived:
    """A claim that needs contact is false of a thing that the box does not touch, or of a rival that it barely does."""
    claims = facts.claims
    boxes = facts.boxes
    is_touching = (_gap(boxes, claims.ends) <= 0).float()
    shares = torch.zeros(len(claims.meanings)).scatter_reduce(
        0, claims.meaning_rows, is_touching, "mean", include_self=False
    )
    close = set(map(meaning_of, _CLOSE_PLACES))
    needs_closeness = _by_meaning(claims, lambda meaning: not close.isdisjoint(consequences(meaning)))
    is_common = torch.bincount(claims.meaning_rows, minlength=len(shares)) >= _FEWEST_FOR_CONTACT
    needs_contact = (is_common & (shares >= _CONTACT_SHARE))[claims.meaning_rows] & ~needs_closeness

    node_graph = facts.graphs.node_graph
    row, other = join(node_graph[claims.ends[0]], node_graph)  # each claim with each object of its graph
    true_ends = claims.ends[:, row]
    for side in (0, 1):
        ends = true_ends.index_copy(0, torch.tensor([side]), other[None])
        gap = _gap(boxes, ends)
        is_rival = facts.graphs.y[other] == facts.graphs.y[true_ends[side]]
        barely_touches = is_rival & (_share_covered(boxes, ends) < _RIVAL_OVERLAP * _share_covered(boxes, true_ends))
        is_far = gap > 2 * sides(boxes).amax(dim=1)[ends].amax(dim=0)
        is_false = (needs_contact[row] & ((gap > 0) | barely_touches)) | (needs_closeness[row] & is_far)
        candidates = (is_false & (true_ends != other).all(dim=0)).nonzero()[:, 0]
        # One for each claim. A rival of the same class teaches most, since only the boxes tell it from the truth.
        chosen = candidates[best_in_groups(row[candidates], is_rival[candidates] + facts.random(len(candidates)))]
        yield Claims(claims.meanings, ends[:, chosen], claims.meaning_rows[row[chosen]]), False


def other_actions(facts: Facts) -> Derived:
    """A man who wears a hat is not eating it, and the hat is not parked next to him.

    Each true claim gets a random action in place of its predicate. That is false if it is never stated of these two
    classes. Something like "standing behind" holds of many pairs that nobody states, so it is false only of a class
    that is never stated to stand at all.
    """
    claims = facts.claims
    actions = [
        row for row, meaning in enumerate(claims.meanings) if meaning.action and meaning in facts.ends_by_meaning
    ]
    if not actions or len(claims.meaning_rows) < _FEWEST_FOR_NEVER:
        return
    drawn = torch.tensor(actions)[torch.randint(len(actions), claims.meaning_rows.shape, generator=facts.generator)]
    others = claims._replace(meaning_rows=drawn)
    is_loose = _by_meaning(others, _is_posture_beside)

    verbs = [meaning.action for meaning in claims.meanings]
    action_rows = positions(verbs, verbs)  # equal for the meanings that share an action
    subjects = facts.graphs.y[claims.ends[0]] * len(claims.meanings)
    is_ever_done = torch.isin(subjects + action_rows[drawn], subjects + action_rows[claims.meaning_rows])
    yield others.select(facts.are_novel(others) & ~(is_loose & is_ever_done)), False


def from_boxes(facts: Facts) -> Derived:
    """Left and right follow from the boxes, and often above and below do. What lies outside a box is not in it."""
    graphs = facts.graphs
    subjects = (facts.random(len(graphs.y)) < _PAIRS_PER_OBJECT).nonzero()[:, 0]
    graph = graphs.node_graph[subjects]
    targets = graphs.node_ptr[graph] + (facts.random(len(subjects)) * graphs.node_ptr.diff()[graph]).long()
    ends = torch.stack([subjects, targets])
    ends = torch.cat([ends, ends.flip(0)], dim=1)

    first, second = facts.boxes[ends]
    offset = (centres(second) - centres(first)) / sides(first).maximum(sides(second))  # [K, 2]
    is_before, is_higher = (offset > _CLEAR_OFFSET).T
    left_of = _all_meaning(meaning_of("left of"), ends[:, is_before])
    yield left_of, True
    yield left_of._replace(ends=left_of.ends.flip(0)), False

    is_over = (first[:, 3] <= second[:, 1]) & (first[:, 0] < second[:, 2]) & (second[:, 0] < first[:, 2])
    yield _all_meaning(meaning_of("above"), ends[:, is_over]), True
    yield _all_meaning(meaning_of("above"), ends[:, is_higher & (first[:, 3] < second[:, 3])].flip(0)), False
    yield _all_meaning(meaning_of("under"), ends[:, is_over]), False
    yield _all_meaning(meaning_of("in"), ends[:, overlap(first, second) == 0]), False


RULES: tuple[Callable[[Facts], Derived], ...] = (implied, converses, opposites, moved, other_actions, from_boxes)


def derived_claims(
    facts: Facts, known: Claims, rules: Iterable[Callable[[Facts], Derived]] = RULES
) -> tuple[Claims, Tensor]:
    """The claims that the rules give, and [K] which are true.

    Each comes once. Those that are `known` already are left out, and so are those on which the rules disagree.
    """
    parts = [part for rule in rules for part in rule(facts)]
    claims = Claims.joined([known, *(part for part, _ in parts)])
    truths = [torch.full_like(part.meaning_rows, is_true, dtype=torch.float) for part, is_true in parts]
    truth = torch.cat([torch.full_like(known.meaning_rows, torch.nan, dtype=torch.float), *truths])

    keys = (claims.ends[0] * len(facts.graphs.y) + claims.ends[1]) * len(claims.meanings) + claims.meaning_rows
    _, group = keys.unique(return_inverse=True)
    rows = best_in_groups(group, torch.zeros_like(truth))  # the first of each group
    mean_truth = torch.zeros(len(rows)).scatter_reduce(0, group, truth, "mean", include_self=False)  # NaN if known
    is_kept = ((mean_truth == 0) | (mean_truth == 1)) & (claims.ends[0, rows] != claims.ends[1, rows])
    return claims.select(rows[is_kept]), mean_truth[is_kept] == 1


def _all_meaning(meaning: Meaning, ends: Tensor) -> Claims:
    return Claims((meaning,), ends, torch.zeros_like(ends[0]))


def _by_meaning(claims: Claims, test: Callable[[Meaning], bool]) -> Tensor:
    """[K] whether each claim's meaning passes the test."""
    passes: Sequence[bool] = [test(meaning) for meaning in claims.meanings]
    return torch.tensor(passes, dtype=torch.bool)[claims.meaning_rows]


def _is_posture_beside(meaning: Meaning) -> bool:
    return is_posture(meaning.action) and meaning.place not in ("", "on", "in")


def _gap(boxes: Tensor, ends: Tensor) -> Tensor:
    """[K] the distance between the two boxes, along the axis on which it is larger. It is negative if they overlap."""
    first, second = boxes[ends]
    return (first[:, :2].maximum(second[:, :2]) - first[:, 2:].minimum(second[:, 2:])).amax(dim=1)


def _share_covered(boxes: Tensor, ends: Tensor) -> Tensor:
    """[K] how much of the smaller box lies in the other."""
    first, second = boxes[ends]
    return overlap(first, second) / area(first).minimum(area(second)).clamp(min=1e-9)
