"""What the judge learns from: claims and names, each with its evidence and its truth."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Generic, TypeVar

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from graphs.core.graph_set import GraphSet
from graphs.core.record_form import Record
from graphs.core.records import from_records, to_records
from graphs.support.console import progress
from sgg.data.inputs import photo_mask
from sgg.features.extractor import Output
from sgg.features.photos import photos_of
from sgg.judge.claims import Claims
from sgg.judge.evidence import Evidence, Objects
from sgg.judge.judge import JudgeShape
from sgg.judge.lexicon import FEWEST_EXAMPLES, Lexicon
from sgg.judge.scene import Scene, objects_of
from sgg.prediction.batches import encoded_batches
from sgg.prediction.predictor import Predictor
from sgg.training.judging.derived import FROM_BOXES, RULES, Derived, Facts, derived_claims

Rows = TypeVar("Rows", Evidence, Objects)

MOST_GRAPHS = 20_000  # bounds the time and memory of the judge's training, whatever the size of the datasets
_BATCH_SIZE = 32
_FALSE_SHARE = 0.05  # with fewer false relations, a dataset is annotations among which somebody has marked mistakes


class Kind(IntEnum):
    """How a lesson came about. That says much about its truth, apart from any evidence."""

    JUDGED = 0  # a model or a rule proposed it, and it was then checked
    POSED = 1  # whoever judged the photo thought of it, as a user thinks of a question; some of these are false
    ANNOTATED = 2  # it was written down because it is true
    DERIVED = 3
    REMEMBERED = 4  # its truth is the answer of the parent's judge


@dataclass(frozen=True, eq=False)
class Lessons(Generic[Rows]):
    """K claims, or K named boxes."""

    rows: Rows
    truth: Tensor  # [K] from 0 to 1
    kind: Tensor  # [K] a `Kind`
    is_validation: Tensor  # [K]

    def __len__(self) -> int:
        return len(self.truth)

    def select(self, rows: Tensor) -> "Lessons[Rows]":
        return Lessons(self.rows.select(rows), self.truth[rows], self.kind[rows], self.is_validation[rows])

    def where(self, mask: Tensor) -> "Lessons[Rows]":
        return self.select(mask.nonzero()[:, 0])

    @classmethod
    def joined(cls, parts: Sequence["Lessons[Rows]"]) -> "Lessons[Rows]":
        return cls(
            type(parts[0].rows).joined([part.rows for part in parts]),
            torch.cat([part.truth for part in parts]),
            torch.cat([part.kind for part in parts]),
            torch.cat([part.is_validation for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class Material:
    """The G graphs from which a judge learns, in one vocabulary.

    Attributes:
        kinds: [E] the `Kind` of each relation.
        has_judged_names: [G] the graph's dataset has `not` or `stray`.
        is_familiar: [G] the relation model has trained on the graph. Its beliefs about it are then far better than
            about a new photo, so the judge must not see them.
    """

    graphs: GraphSet
    kinds: Tensor
    has_judged_names: Tensor
    is_familiar: Tensor

    @classmethod
    def of(cls, datasets: Sequence[GraphSet], is_familiar: Sequence[Tensor], generator: Generator) -> "Material":
        """From each dataset's training and validation graphs. Past `MOST_GRAPHS`, the judged ones come first."""
        sizes = torch.tensor([len(dataset) for dataset in datasets])
        has_claims = torch.tensor([not dataset.holds.all() for dataset in datasets]).repeat_interleave(sizes)
        has_names = torch.tensor([_has_wrong_names(dataset) for dataset in datasets]).repeat_interleave(sizes)
        graphs = GraphSet.concatenate(datasets)
        graphs = graphs.with_columns(relations={"kind": torch.cat(list(map(_kinds, datasets)))})

        is_useful = (has_claims | has_names | ~graphs.split_mask("val")) & (has_names | (graphs.node_ptr.diff() > 0))
        priority = (has_claims | has_names) + torch.rand(len(graphs), generator=generator)
        ranked = priority.argsort(descending=True, stable=True)
        kept = ranked[is_useful[ranked]][:MOST_GRAPHS].sort().values
        graphs = graphs.select(kept)
        return cls(graphs, graphs.relation_columns.tensors["kind"], has_names[kept], torch.cat(list(is_familiar))[kept])

    def examples(self) -> Counter[str]:
        """How many training claims each predicate has."""
        training = self.graphs.in_split("train")
        counts = Counter(training.vocabulary.predicates[predicate] for predicate in training.edge_type.tolist())
        return counts + Counter(dict.fromkeys(FROM_BOXES, FEWEST_EXAMPLES))


def lists_claims(dataset: GraphSet) -> bool:
    """Whether a dataset holds claims or names that were checked, and not what annotators would write down."""
    seen = dataset[[split != "test" for split in dataset.split]]
    return _has_many_false(seen.holds) if len(seen.holds) else _has_wrong_names(seen)


def _has_many_false(holds: Tensor) -> bool:
    return bool((~holds).float().mean() >= _FALSE_SHARE)


def _kinds(dataset: GraphSet) -> Tensor:
    """[E] Relations with an `origin` were posed, and the others judged, if enough of them turned out false.

    Otherwise they are annotations, and a false one among them is one that somebody thought of.
    """
    has_origin = dataset.relation_columns.has_key("origin", len(dataset.holds))
    kinds = torch.where(dataset.holds, Kind.ANNOTATED, Kind.POSED)
    for rows, kind in ((has_origin, Kind.POSED), (~has_origin, Kind.JUDGED)):
        if _has_many_false(dataset.holds[rows]):
            kinds[rows] = kind
    return kinds


def scenes_of(graphs: GraphSet, predictor: Predictor, shape: JudgeShape) -> Iterator[Scene]:
    """The relation model's beliefs and the encoder's tokens, for one batch of the graphs after another."""
    batches = encoded_batches(graphs, photos_of(graphs), predictor.source, batch_size=_BATCH_SIZE, also=_also(shape))
    for batch, encoded in progress(batches, "Gathering the judge's evidence", total=-(-len(graphs) // _BATCH_SIZE)):
        yield predictor.scene(batch, encoded, token_width=shape.token_width)


def claim_lessons(
    material: Material,
    scenes: Iterable[Scene],
    lexicon: Lexicon,
    generator: Generator,
    rules: Iterable[Callable[[Facts], Derived]] = RULES,
) -> Lessons[Evidence]:
    """The stated claims, and those that can be derived from the training graphs."""
    graphs = material.graphs
    is_validation = graphs.split_mask("val")
    stated, is_negated = Claims.of(graphs)
    holds = graphs.holds != is_negated  # of the plain claim
    is_fact = holds & ~is_validation[graphs.edge_graph] & (stated.ends[0] != stated.ends[1])
    derived, derived_holds = derived_claims(Facts(graphs, stated.select(is_fact), generator), stated, rules)

    claims = Claims.joined([stated, derived])
    truth = torch.cat([holds, derived_holds]).float()
    kind = torch.cat([material.kinds, torch.full_like(derived.meaning_rows, Kind.DERIVED)])
    graph = graphs.node_graph[claims.ends[0]]  # [K]
    is_understood = torch.tensor([lexicon.understands(meaning) for meaning in claims.meanings], dtype=torch.bool)
    is_usable = ((kind != Kind.DERIVED) | is_understood[claims.meaning_rows]) & (claims.ends[0] != claims.ends[1])
    has_origin = pad(graphs.relation_columns.has_key("origin", len(holds)), (0, len(derived_holds)))
    can_calibrate = (kind == Kind.JUDGED) | ((kind == Kind.POSED) & has_origin)
    is_usable &= can_calibrate | ~is_validation[graph]

    parts = []
    first_graph = 0
    for scene in scenes:
        rows = (is_usable & (graph >= first_graph) & (graph < first_graph + len(scene.graphs))).nonzero()[:, 0]
        own = claims.select(rows)
        own = own._replace(ends=own.ends - graphs.node_ptr[first_graph])
        first_graph += len(scene.graphs)
        evidence = scene.evidence(own, lexicon).without_beliefs(material.is_familiar[graph[rows]])
        parts.append(Lessons(evidence, truth[rows], kind[rows], is_validation[graph[rows]]))
    return Lessons.joined(parts)


def name_lessons(material: Material, predictor: Predictor, shape: JudgeShape, generator: Generator) -> Lessons[Objects]:
    """The labels of the photos' boxes, the names that are known to be wrong, and as many wrong ones at random."""
    has_photo = photo_mask(material.graphs)
    graphs = material.graphs[has_photo]
    records: list[Record] = []
    verdicts = []  # for each box: whether its name is right, and the kind of that lesson
    for record, is_judged in zip(to_records(graphs), material.has_judged_names[has_photo].tolist(), strict=True):
        boxes = []
        labels = {item["label"] for item in record["objects"]}
        draws = torch.randint(max(graphs.num_classes, 1), (len(record["objects"]),), generator=generator).tolist()
        for item, drawn in zip(record["objects"], draws, strict=True):
            wrong_names = item.get("not") or []
            names = [(item["label"], True, Kind.JUDGED if is_judged and not wrong_names else Kind.ANNOTATED)]
            names += [(name, False, Kind.JUDGED) for name in wrong_names]
            if graphs.vocabulary.objects[drawn] not in labels:
                names.append((graphs.vocabulary.objects[drawn], False, Kind.DERIVED))
            boxes += [{"label": name, "box": item["box"]} for name, _, _ in names]
            verdicts += [verdict for _, *verdict in names]
        for item in record.get("stray") or []:
            boxes.append({"label": item["label"], "box": item["box"]})
            verdicts.append([False, Kind.JUDGED])
        records.append({"id": str(len(records)), "objects": boxes})
    named = replace(from_records(records), image_path=graphs.image_path, image_size=graphs.image_size)

    assert predictor.embed is not None
    vectors = predictor.embed(named.vocabulary.objects)
    parts = []
    for batch in progress(named.chunks(_BATCH_SIZE), "Gathering names", total=-(-len(named) // _BATCH_SIZE)):
        encoded = predictor.source(photos_of(batch), also=_also(shape))
        parts.append(objects_of(batch, vectors, encoded, predictor.encoder, token_width=shape.token_width))
    is_right, kind = torch.tensor(verdicts).T
    return Lessons(Objects.joined(parts), is_right.float(), kind, graphs.split_mask("val")[named.node_graph])


def _also(shape: JudgeShape) -> list[Output]:
    return ["hidden"] if shape.token_width else []


def _has_wrong_names(dataset: GraphSet) -> bool:
    has_stray = any('"stray"' in extras for extras in dataset.extras)
    return has_stray or bool(dataset.object_columns.has_key("not", len(dataset.y)).any())
