"""What `train` checks before it starts."""

from pathlib import Path

from graphs.core.graph_set import GraphSet
from graphs.errors import InputError
from graphs.images.reading import require_images
from sgg.data.inputs import refuse_crowded
from sgg.features.encoder import Encoder
from sgg.features.photos import photo_digest, with_usable_images
from sgg.networks.interface import Model
from sgg.runs.folder import Description, RunFolder
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings


def seen_graphs(dataset: GraphSet) -> GraphSet:
    """The training and validation graphs, checked, in a vocabulary that owes nothing to the test split.

    They have no false relations, so no later step of training can take one for true.
    """
    if not dataset.require_split("train").holds.any():
        raise InputError(f"{dataset.source}: the training split has no relation to learn from")
    seen = dataset.in_split("train", "val").require_labels().without_false_relations()
    refuse_crowded(seen)
    try:
        return with_usable_images(seen.in_vocabulary(seen.used_vocabulary()))
    except InputError as error:
        if all(Path(path).is_file() for path in seen.image_path if path):
            raise
        raise InputError(
            f"{error}\n--images says where the images are, and --without-missing-images trains without those"
        ) from None


def training_graphs(dataset: GraphSet) -> GraphSet:
    training = dataset.in_split("train")
    return training[training.node_ptr.diff() > 0]  # a graph without objects teaches nothing


def require_trainable(settings: Settings, encoder: Encoder, *, has_parent: bool) -> None:
    """Refuse settings that do not go together."""
    model = model_class(settings.model)
    model.require_supported(settings, encoder)
    if settings.task == "sgdet" and not (has_parent or model.finds_boxes):
        raise InputError("--task sgdet fine-tunes a run on detected boxes; train one first, and name it with --from")
    if settings.task == "sgdet" and settings.augment != "none":
        raise InputError(
            "--task sgdet takes no augmentation, since detections may have no label; augment the run given as --from"
        )
    if settings.perturbed_boxes == "test" and settings.augment != "oracle":
        raise InputError('perturbed_boxes = "test" needs --augment oracle, whose triplets the test split has')
    if settings.perturbed_boxes == "predicted" and (not settings.uses_gan or settings.augment == "gan"):
        raise InputError('perturbed_boxes = "predicted" needs --augment rand, neigh, graphn or oracle')


def require_photos(settings: Settings, training: GraphSet) -> None:
    """Refuse what cannot learn from the graphs that have no photo."""
    model = model_class(settings.model)
    if model.needs_photos(settings) and not (settings.uses_gan and settings.gan.paint and settings.fake_weight):
        remedy = "" if model.finds_boxes else "; --augment gan paints the graphs that have none"
        require_images(
            training, f"and with these settings, the model {settings.model} learns from pixels alone{remedy}"
        )
    if settings.task == "sgdet":
        require_images(training, "which --task sgdet needs")
    if settings.uses_gan and not any(training.image_path):
        raise InputError(
            f"{training.source} has no training photo, from which --augment {settings.augment} would learn its fakes"
        )


def require_few_names(model: type[Model], seen: GraphSet) -> None:
    for kind, names in (("classes", seen.vocabulary.objects), ("predicates", seen.vocabulary.predicates)):
        if len(names) > model.most_names:
            raise InputError(
                f"{seen.source} has {len(names):,} {kind}, and the limit of {model.__name__} is {model.most_names:,}; "
                f"`convert --top-{kind}` keeps the commonest"
            )


def require_same(stored: Description, settings: Settings, seen: GraphSet, folder: RunFolder) -> None:
    started = stored.settings.portable()
    for name, value in settings.portable():
        if name not in ("automatic", *settings.automatic) and value != (before := getattr(started, name)):
            raise InputError(f"{folder.path} was started with {name} = {before!r}, so it cannot go on with {value!r}")
    if seen.digest() != stored.data_digest:
        raise InputError(f"{folder.path} was started on other training or validation graphs than {seen.source} holds")
    if stored.photo_digest not in (None, photo_digest(seen)):
        raise InputError(f"{folder.path} was started on other images than {seen.source} now names; some were replaced")
