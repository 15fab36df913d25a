"""One image's scene graph."""

from typing import TYPE_CHECKING

from torch import Tensor
from torch_geometric.data import Data

from graphs.core.record_form import Record, graph_record, network_of, row_records
from graphs.core.vocabulary import UNLABELLED, Vocabulary

if TYPE_CHECKING:
    import networkx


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

    def labels(self) -> list[str | None]:
        """Each object's name."""
        return [None if label == UNLABELLED else self.vocabulary.objects[label] for label in self.y.tolist()]

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Each relation as the names of its subject, predicate and object."""
        labels = self.labels()
        rows = zip(*self.edge_index.tolist(), self.edge_type.tolist(), strict=True)
        return [(labels[subject], self.vocabulary.predicates[kind], labels[target]) for subject, target, kind in rows]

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
