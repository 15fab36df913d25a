"""Gathering the judge's evidence from the encoder and from the relation model."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from graphs.core.boxes import iou
from graphs.core.graph_set import GraphSet
from graphs.core.pooling import roi_align
from graphs.core.segments import join, order_in_groups, pointers, rank_in_group
from graphs.text.wordings import Meaning, consequences
from sgg.features.encoder import Encoded, Encoder
from sgg.judge.claims import Claims, plain_reading, reading_of
from sgg.judge.evidence import DETECTOR_WIDTH, Evidence, Objects
from sgg.judge.lexicon import Lexicon
from sgg.layers.cells.scores import CellScores

RIVAL_SCORE = 0.12  # a detection with a lower score is a guess, and no rival
SAME_THING = 0.7  # from this IoU on, two boxes show one thing, so neither is the other's rival
_MOST_RIVALS = 5  # of a claim: those nearest to its ends
# These bring the detector's logits, and the logarithms of beliefs, near a mean of 0 and a spread of 1.
_LOGIT_SHIFT = 3
_LOGIT_SCALE = 0.5
_LEAST_BELIEF = 1e-6
_LOG_BELIEF_SHIFT = 5
_LOG_BELIEF_SCALE = 0.3


def objects_of(graphs: GraphSet, vectors: Tensor, encoded: Encoded, encoder: Encoder, *, token_width: int) -> Objects:
    """The graphs' labelled boxes, with what an open-vocabulary detector makes of them.

    A box's tokens are those of the cells that predict it, followed by the mean of all tokens under it.

    The four numbers of `Objects.detector` are the logit of the box's name, the best logit of that name anywhere in the
    photo, the salience of the box, and the mean salience of the photo's most salient cells.

    Args:
        vectors: [classes, D] for the graphs' vocabulary.
        token_width: Twice that of the hidden tokens. With 0, the judge reads no pixels.
    """
    boxes = graphs.unit_boxes
    tokens = torch.zeros(len(boxes), token_width, dtype=torch.half)
    logits = torch.zeros(len(boxes), DETECTOR_WIDTH)
    objects = Objects(vectors[graphs.y].half(), boxes, tokens, logits)
    has_photo = encoded.has_photo[graphs.node_graph]  # [N]
    detector = encoder.open_detector
    if detector is None or not token_width or not has_photo.any():
        return objects

    device = encoded.maps.device
    graph = graphs.node_graph[has_photo]
    photo = (encoded.has_photo.cumsum(0) - 1)[graph].to(device)  # each object's row among the photos
    map_boxes = (boxes[has_photo] * encoder.extent(graphs.image_size)[graph].repeat(1, 2)).to(device)
    classes, label = graphs.y[has_photo].unique(return_inverse=True)
    queries = detector.queries([graphs.vocabulary.objects[row] for row in classes.tolist()]).to(device)
    label = label.to(device)

    # The salience is that of the common names alone, so that no object's evidence depends on the others' names.
    cells = CellScores.of(encoded.maps, encoded.cell_boxes, queries, detector.cell_layout)
    cells = cells._replace(salience=encoded.cell_boxes[:, 4].flatten(1))
    rows, weights = cells.matches(map_boxes, photo)  # [N', MATCHED_CELLS] each
    all_tokens = encoded.hidden.permute(0, 2, 3, 1).flatten(1, 2)  # [P, T, C]
    matched = (all_tokens[photo[:, None], rows] * weights[:, :, None]).sum(dim=1)
    under_box = roi_align(encoded.hidden, map_boxes, photo, size=1).flatten(1)
    tokens[has_photo] = torch.cat([matched, under_box], dim=1).half().cpu()

    columns = [
        (cells.logits[photo[:, None], rows, label[:, None]] * weights).sum(dim=1),
        cells.logits.amax(dim=1)[photo, label],
        (cells.salience[photo[:, None], rows] * weights).sum(dim=1),
        cells.levels()[photo],
    ]
    logits[has_photo] = _LOGIT_SCALE * (torch.stack(columns, dim=1).cpu() + _LOGIT_SHIFT)
    return objects


@dataclass(frozen=True, eq=False)
class Scene:
    """All that is known about a batch of graphs before anything is claimed.

    Attributes:
        graphs: Their objects, which are named. Their relations are not read.
        pairs: [2, A] every ordered pair of each graph.
        beliefs: [A, trained predicates] the relation model's probabilities.
        trained: The names of those predicates.
    """

    graphs: GraphSet
    objects: Objects
    pairs: Tensor
    beliefs: Tensor
    trained: tuple[str, ...]

    def evidence(self, claims: Claims, lexicon: Lexicon) -> Evidence:
        """For each claim (s, p, o), the relation model's beliefs about it, and about its rivals k.

        - About the claim: P(s, p, o) and P(o, p, s); P(related) of both directions; the share of p in each; whether
          the relation model has a word for p; and a 1, which tells these from beliefs that are hidden.
        - About a rival: P(k, p, o) and P(s, p, k), and P(related) of k with each end, in both directions.
        """
        subjects, targets = claims.ends
        forwards, backwards = _implications(self.trained, claims.meanings)
        related = self.beliefs.sum(dim=1)  # [A]
        said = self.beliefs @ forwards + (self.beliefs @ backwards)[self._row(*self.pairs.flip(0))]  # [A, meanings]

        def log_said(first: Tensor, second: Tensor, meaning: Tensor) -> Tensor:
            return _scaled_log(said[self._row(first, second), meaning])

        def log_related(first: Tensor, second: Tensor) -> Tensor:
            return _scaled_log(related[self._row(first, second)])

        has_word = (forwards + backwards).any(dim=0).float()[claims.meaning_rows]  # [K]
        of_claim = torch.stack(
            [log_said(subjects, targets, claims.meaning_rows), log_said(targets, subjects, claims.meaning_rows)], 1
        )
        of_pair = torch.stack([log_related(subjects, targets), log_related(targets, subjects)], dim=1)
        of_predicate = torch.cat([of_claim, of_claim - of_pair, torch.ones_like(has_word)[:, None]], dim=1)
        beliefs = torch.cat([has_word[:, None] * of_predicate, of_pair, torch.ones_like(has_word)[:, None]], dim=1)

        claim, rivals = self._rivals(claims.ends)
        subjects, targets = claims.ends[:, claim]  # now [R]
        rival_beliefs = [
            log_said(rivals, targets, claims.meaning_rows[claim]) * has_word[claim],
            log_said(subjects, rivals, claims.meaning_rows[claim]) * has_word[claim],
            log_related(rivals, targets),
            log_related(targets, rivals),
            log_related(subjects, rivals),
            log_related(rivals, subjects),
        ]
        return Evidence(
            objects=self.objects,
            ends=claims.ends.T,
            predicate=lexicon.rows(claims.meanings)[claims.meaning_rows],
            beliefs=beliefs,
            rival_counts=torch.bincount(claim, minlength=len(claims.meaning_rows)),
            rivals=rivals,
            rival_beliefs=torch.stack(rival_beliefs, dim=1),
        )

    def _rivals(self, ends: Tensor) -> tuple[Tensor, Tensor]:
        """[R] a claim, and [R] one of the distinct things in its scene that is neither of its ends."""
        boxes = self.objects.boxes
        node_graph = self.graphs.node_graph
        claim, row = join(node_graph[ends[0]], node_graph[self._things])
        rivals = self._things[row]
        is_an_end = (iou(boxes[ends[:, claim]], boxes[rivals]) >= SAME_THING) | (ends[:, claim] == rivals)  # [2, R]
        is_rival = ~is_an_end.any(dim=0)
        claim = claim[is_rival]
        rivals = rivals[is_rival]

        nearness = _nearness(boxes[ends[:, claim]], boxes[rivals]).sum(dim=0)  # [R]
        order = order_in_groups(claim, nearness)
        nearest = order[rank_in_group(claim[order]) < _MOST_RIVALS]
        return claim[nearest], rivals[nearest]

    @cached_property
    def _things(self) -> Tensor:
        """The rows of the objects that are neither guesses nor duplicates. Training scenes have only such."""
        scores = self.graphs.score.nan_to_num(1)
        sure = (scores >= RIVAL_SCORE).nonzero()[:, 0]
        distinct = batched_nms(self.objects.boxes[sure], scores[sure], self.graphs.node_graph[sure], SAME_THING)
        return sure[distinct].sort().values

    def _row(self, first: Tensor, second: Tensor) -> Tensor:
        """The row in `pairs` of each pair of two different objects of one graph."""
        starts, table = self._pair_table
        return table[starts[first] + second]

    @cached_property
    def _pair_table(self) -> tuple[Tensor, Tensor]:
        """Each graph's square table of rows, all in one flat tensor; and [N] what to add to a second object's row."""
        node_graph = self.graphs.node_graph
        line_ptr = pointers(self.graphs.node_ptr.diff()[node_graph])  # each object has a line of its graph's size
        starts = line_ptr[:-1] - self.graphs.node_ptr[node_graph]
        table = torch.zeros(int(line_ptr[-1]), dtype=torch.long)
        table[starts[self.pairs[0]] + self.pairs[1]] = torch.arange(self.pairs.size(1))
        return starts, table


def _nearness(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of boxes [..., 4], less the distance of their centres, which also orders those that do not overlap."""
    offset = (first - second).view(*first.shape[:-1], 2, 2).mean(dim=-2)
    return iou(first, second) - offset.norm(dim=-1)


def _scaled_log(beliefs: Tensor) -> Tensor:
    return _LOG_BELIEF_SCALE * ((beliefs + _LEAST_BELIEF).log() + _LOG_BELIEF_SHIFT)


def _implications(trained: tuple[str, ...], meanings: tuple[Meaning, ...]) -> Tensor:
    """[2, trained, meanings] which trained predicates imply each meaning: of the same pair, and of the reversed one."""
    implied = torch.zeros(2, len(trained), len(meanings))
    sources = _sources(trained)
    for column, meaning in enumerate(meanings):
        for direction, row in sources.get(meaning, ()):
            implied[direction, row, column] = 1
    return implied


@lru_cache(maxsize=4)
def _sources(trained: tuple[str, ...]) -> dict[Meaning, list[tuple[int, int]]]:
    """For each plain meaning, the trained predicates that imply it, as (1 if reversed, row)."""
    sources: dict[Meaning, list[tuple[int, int]]] = {}
    for row, predicate in enumerate(trained):
        stated = reading_of(predicate)
        if stated.is_negated:
            continue
        for follows in map(plain_reading, consequences(stated.meaning)):
            if not follows.is_negated:
                sources.setdefault(follows.meaning, []).append((int(stated.is_reversed != follows.is_reversed), row))
    return sources
