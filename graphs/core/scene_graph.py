"""One image's scene graph."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from torch import Tensor
from torch_geometric.data import Data

from graphs.core.record_form import Record, graph_record, network_of, row_records
from graphs.core.scores import triplet_scores
from graphs.core.vocabulary import UNLABELLED, Vocabulary

if TYPE_CHECKING:
    import networkx
    from PIL import Image


class SceneGraph(Data):
    """A true, perturbed or predicted graph of N objects and E relations.

    Every graph has every field, so any graphs batch together. `graphs.from_records` builds them from names.
    """

    boxes: Tensor  # [N, 4] left, top, right, bottom in pixels
    y: Tensor  # [N] class, or UNLABELLED
    score: Tensor  # [N], NaN where none is given
    original: Tensor  # [N] class before a perturbation, or UNLABELLED
    edge_index: Tensor  # [2, E] subject, object
    edge_type: Tensor  # [E] predicate
    edge_score: Tensor  # [E], NaN where none is given
    image_size: Tensor  # [1, 2] width and height, 0 where not known
    image_id: str
    image_path: str  # "" without an image
    split: str  # "" without a split
    extras: str  # JSON of the keys that only the file knows, or ""
    vocabulary: Vocabulary

    @property
    def photo(self) -> "Image.Image | None":
        """For drawing, where the image is no file. It may be reduced, and is no field, so a batch leaves it out."""
        return getattr(self, "_photo", None)

    def labels(self) -> list[str | None]:
        """Each object's name."""
        return [None if label == UNLABELLED else self.vocabulary.objects[label] for label in self.y.tolist()]

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Each relation as the names of its subject, predicate and object."""
        labels = self.labels()
        rows = zip(*self.edge_index.tolist(), self.edge_type.tolist(), strict=True)
        return [(labels[subject], self.vocabulary.predicates[kind], labels[target]) for subject, target, kind in rows]

    def names(self) -> list[str]:
        """Each object's label, with a number where several share it: "man 1", "man 2", "hat"."""
        return numbered([" ".join((label or "?").split()) for label in self.labels()])

    def triplet_scores(self) -> Tensor:
        """[E] subject score × predicate score × object score: the score that ranks, and that is shown."""
        return triplet_scores(self.score, self.edge_index, self.edge_score)

    def scored_triplets(self) -> list[tuple[str, str, str, float]]:
        """`triplets` under `names`, each with its triplet score."""
        names, predicates = self.names(), [" ".join(predicate.split()) for _, predicate, _ in self.triplets()]
        rows = zip(*self.edge_index.tolist(), predicates, self.triplet_scores().tolist(), strict=True)
        return [(names[subject], predicate, names[target], score) for subject, target, predicate, score in rows]

    def to_text(self, *, scores: bool = True) -> str:
        """A line for each relation, such as "man 2 wearing hat (0.41)", then one for each object that has none."""
        has_score, related = (~self.edge_score.isnan()).tolist(), set(self.edge_index.flatten().tolist())
        lines = [
            " ".join(names) + f" ({score_text(score)})" * (scores and is_scored)
            for (*names, score), is_scored in zip(self.scored_triplets(), has_score, strict=True)
        ]
        return "\n".join(lines + [name for node, name in enumerate(self.names()) if node not in related])

    def to_json(self) -> str:
        """This graph's line of a graph file, in which each scored relation also has its `triplet_score`."""
        record = self.to_record()
        for relation, score in zip(record["relations"], self.triplet_scores().tolist(), strict=True):
            if "score" in relation:
                relation["triplet_score"] = score
        return json.dumps(record, ensure_ascii=False)

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """A network whose nodes are the objects' numbers.

        Nodes carry `label`, `box` and `score`; edges carry `predicate`, `score` and `row`, their place in the list
        of relations. A label or score that is not given is `None`. The network carries `image_id` and, where known,
        `image`, `width`, `height` and `split`. Any other key of the graph file, such as `original`, is an attribute.
        """
        return network_of(self.to_record())

    def to_record(self) -> Record:
        """The dictionary that this graph's line of a graph file holds."""
        image = self.image_id, self.image_path, self.image_size[0].tolist(), self.split, self.extras
        return graph_record(*image, *row_records(self, self.edge_index))


def numbered(labels: Sequence[str]) -> list[str]:
    """The labels, with a number where several are the same."""
    totals = Counter(labels)
    numbers = {label: count(1) for label in totals}

    def next_name(label: str) -> str:
        """The next that is not itself a label, as "dog 1" may be."""
        return next(name for number in numbers[label] if (name := f"{label} {number}") not in totals)

    return [next_name(label) if totals[label] > 1 else label for label in labels]


def score_text(score: float) -> str:
    return f"{score:.2f}" if score >= 0.01 else f"{score:.3f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
