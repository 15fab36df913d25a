"""The default model, put together from its parts. `__init__.py` lists those, and explains the letters in the shapes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from graphs.support.console import note
from sgg.data.inputs import Inputs
from sgg.data.knowledge import Knowledge
from sgg.data.predicate_mix import Substitutes
from sgg.data.regions import Regions
from sgg.data.targets import IMPOSSIBLE, Losses, Targets
from sgg.fast import Linear
from sgg.features.encoder import Encoder
from sgg.layers.geometry import BOX_GEOMETRY_WIDTH, jittered
from sgg.layers.naming import among_known, final_labels, label_probabilities
from sgg.models.open import sizes
from sgg.models.open.confusions import PredicateConfusions
from sgg.models.open.context import ObjectContext
from sgg.models.open.layout import SceneGeometry, pair_layouts
from sgg.models.open.names import NameEmbedding
from sgg.models.open.pairs import PairEmbedding, VisualResidual, pair_mlp
from sgg.models.open.predicates import PredicateClassifier
from sgg.models.open.relatedness import Relatedness
from sgg.networks.relation_model import Logits, RelationModel
from sgg.settings.settings import Settings

_INITIAL_CONTEXT_WEIGHT = 0.3
_DEGRADED_SHARE = 0.2  # how often a degraded copy replaces a photo; at 0.4, recall on clean validation photos fell
_UNUSED_SETTINGS = (
    "object_layers",
    "edge_layers",
    "refine_head",
    "label_dropout",
    "frequency_bias",
    "pair_geometry",
    "pair_labels",
    "pair_rivalry",
    "pair_similarity",
)


class OpenModel(RelationModel):
    """Name the objects of a batch, and classify its pairs.

    The model reads a label as its word vector, and has no weight that belongs to one class. So it can read names
    that it was not trained on. Pixels only add to what names and boxes say, so graphs without photos train it too.

        object logits = the object head's logits + context_weight · ObjectContext
        P(predicate p) = sigmoid(Relatedness) · softmax(PredicateClassifier)_p

    The object head is the network's classifier of single boxes, which has run before the model. `PredicateClassifier`
    reads the pair's own features, and `Relatedness` also reads the other pairs of the image.

    Shapes:
        - input: `Regions`, with `unit_boxes [N, 4]`, the given labels `y [N]`, `head_logits [N, classes]`, the pairs
          to classify `edge_index [2, E]`, and the region features `x` of objects and `edge_attr` of pairs
        - output: `Logits`, with `objects [N, classes]`, `predicates [E, 1 + predicates]`, whose column 0 is
          "no relation", and `pair_features [E, pair_width]`
    """

    # `sgg.networks.interface.Model` explains these.
    reads_names = True
    has_judge = True
    learns_reverses = True
    settles = True  # its last epochs are its best
    exports = True

    def __init__(self, settings: Settings, knowledge: Knowledge) -> None:
        super().__init__(settings, knowledge)
        node_width = 2 * settings.hidden_width
        pair_width = settings.predicate_width
        frequencies = knowledge.predicate_shares
        self.trained_classes = len(knowledge.vectors)

        # Keep this order. A seed's weights depend on it, and checkpoints store the optimiser's state by position.
        self.context_weight = nn.Parameter(torch.tensor(_INITIAL_CONTEXT_WEIGHT))
        self.name_embedding = NameEmbedding(knowledge.vector_centre, node_width)
        self.box_embedding = Linear(BOX_GEOMETRY_WIDTH, node_width)
        self.pair_embedding = PairEmbedding(node_width, pair_width)
        self.pair_mlp = pair_mlp(pair_width, settings.dropout)
        self.predicate_classifier = PredicateClassifier(knowledge.predicate_vectors, frequencies, pair_width)
        self.reverse_classifier = PredicateClassifier(knowledge.predicate_vectors, frequencies, pair_width)
        self.relatedness = Relatedness(node_width, pair_width)
        self.object_context = ObjectContext(node_width)
        self.confusions = PredicateConfusions(frequencies)
        # The two widths in the settings are those of the region features, and not the widths above.
        self.visual_residual = VisualResidual(
            settings.node_width, settings.edge_width, pair_width, dropout=settings.feature_dropout, lee=settings.lee
        )

    def forward(self, graph: Regions) -> Logits:
        # 1. Describe the boxes, and embed the name of every class.
        boxes = jittered(graph.unit_boxes) if self.training else graph.unit_boxes
        geometry = SceneGeometry.of(boxes, graph.plan.every_pair)
        class_embeddings = self.name_embedding(graph.names.vectors)  # [classes, node_width]

        # 2. Name the objects. A label that the task gives is kept.
        object_logits, context_logits = self._classify_objects(graph, geometry, class_embeddings)
        labels = final_labels(graph, object_logits)  # [N]
        label_embeddings = self._embed_labels(graph, labels, class_embeddings)  # [N, node_width]

        # 3. Describe each pair by its names, its layout and the photo.
        layouts = pair_layouts(geometry, labels, num_classes=len(class_embeddings))  # [A, LAYOUT_WIDTH]
        rows = graph.plan.row_of_pair  # [E] where the pairs to classify stand among all pairs
        pair_embeddings = self.pair_embedding(label_embeddings, layouts[rows], graph.edge_index)
        pair_embeddings = self.visual_residual(pair_embeddings, graph)
        pair_features = self.pair_mlp(pair_embeddings)  # [E, pair_width]

        # 4. Ask whether each pair is related, and by which predicate.
        nodes = label_embeddings + self.box_embedding(geometry.box_features)
        related_logits = self.relatedness(pair_features, nodes, layouts, geometry.all_pairs, rows)  # [E, 1]
        predicate_logits = _joint_logits(related_logits, self.predicate_classifier(pair_features))

        # 5. In training, give `losses` what it needs.
        inner = {}
        if self.training:
            # With the classes' prior added, the context need not learn which classes are common.
            inner["context_logits"] = context_logits + graph.names.prior
            inner["reverse_logits"] = self.reverse_classifier(pair_features)
        return Logits(object_logits, predicate_logits, pair_features, inner=inner)

    def _classify_objects(
        self, graph: Regions, geometry: SceneGeometry, class_embeddings: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The object head's logits as the context corrects them, and the context's own. Both are `[N, classes]`.

        The context learns from its own loss alone, which does not reach the embeddings. Of this model's weights, the
        loss on the corrected logits trains only `context_weight`.
        """
        class_probabilities = label_probabilities(graph.y, graph.head_logits)
        context_logits = self.object_context(class_probabilities, class_embeddings.detach(), geometry)
        correction = self.context_weight * context_logits.detach()

        # The context has learned nothing about a class that is new at prediction, and must not push it down.
        is_trained = torch.arange(class_embeddings.size(0), device=class_embeddings.device) < self.trained_classes
        return among_known(graph.head_logits, correction, is_trained & graph.names.offered), context_logits

    def _embed_labels(self, graph: Regions, labels: Tensor, class_embeddings: Tensor) -> Tensor:
        """The embedding of each object's label. In training, each object gets its own noise on the word vector."""
        if self.training:
            return self.name_embedding(graph.names.vectors[labels], add_noise=True)
        return class_embeddings[labels]

    def losses(self, logits: Logits, graph: Inputs, targets: Targets) -> Losses:
        """Two cross-entropies, beside those on objects and predicates that every model has. The keys name them in logs.

        - `backwards`: For each annotated "man riding horse", training also shows the pair (horse, man), from whose
          features `reverse_classifier` must tell "riding". This helps most with unseen compositions.
        - `surroundings`: `ObjectContext` must tell each object's class without the object head.
        """
        # Logits and targets have "no relation" at index 0, which the confusions and the reverse classifier lack.
        self.confusions.count(logits.predicates[:, 1:], targets.predicates - 1)
        reverse_logits = pad(logits.inner["reverse_logits"], (1, 0), value=IMPOSSIBLE)
        reverse_losses = targets.predicate_losses(reverse_logits, targets.reversed_predicates)  # [E]
        return {
            "backwards": targets.pair_mean(reverse_losses * targets.is_reversed, per_relation=True),
            "surroundings": targets.node_mean(targets.class_losses(logits.inner["context_logits"])),
        }

    def finish_epoch(self, epoch: int) -> None:
        self.confusions.fade()

    def substitutes(self) -> Substitutes:
        return self.confusions.substitutes()

    @classmethod
    def require_supported(cls, settings: Settings, encoder: Encoder) -> None:
        defaults = Settings()
        changed = [name for name in _UNUSED_SETTINGS if getattr(settings, name) != getattr(defaults, name)]
        if changed:
            note(f"The model open has no use for {', '.join(changed)}; --model motifs has.")

    @classmethod
    def needs_photos(cls, settings: Settings) -> bool:
        return False

    @classmethod
    def sizes(cls, graphs: int, relations: int, *, is_child: bool) -> dict[str, Any]:
        return {
            "precision": "auto",
            "degraded_share": _DEGRADED_SHARE,
            "learning_rate": sizes.learning_rate(relations, is_fine_tuning=is_child),
            "epochs": sizes.epochs(relations),
            "batch_size": sizes.batch_size(graphs),
            "predicate_width": sizes.pair_width(relations),
        }


def _joint_logits(related_logits: Tensor, predicate_logits: Tensor) -> Tensor:
    """Join `related_logits [E, 1]` and `predicate_logits [E, predicates]` into `[E, 1 + predicates]`.

    "No relation" gets the logit 0, in column 0. A softmax over the result then gives each predicate the probability
    sigmoid(related_logits) · softmax(predicate_logits).
    """
    return pad(related_logits + predicate_logits.log_softmax(dim=1), (1, 0))
