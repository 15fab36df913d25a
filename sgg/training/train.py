"""Putting a training run together."""

import hashlib
from pathlib import Path

import torch
from lightning_fabric import Fabric

from graphs.console import note
from graphs.errors import InputError
from graphs.graph_set import GraphSet
from graphs.images import with_image_sizes
from graphs.splits import with_splits, with_validation
from graphs.triplets import TripletCounts
from graphs.word_vectors import embed_names
from perturb import Perturbation, make_perturbation
from sgg.choices import Device
from sgg.devices import failing_together, launch
from sgg.evaluation.evaluate import share_of
from sgg.features.backbone import Backbone, Framing
from sgg.features.cache import MapCache
from sgg.features.maps import MapSource
from sgg.inputs import refuse_crowded
from sgg.knowledge import Knowledge
from sgg.layers.frequency import FrequencyTable
from sgg.network import Network, model_class
from sgg.prediction import Predictor
from sgg.run_folder import Description, RunFolder
from sgg.settings import Settings
from sgg.training.checkpoint import load_checkpoint
from sgg.training.examples import Examples, derived_seed
from sgg.training.gan import Gan
from sgg.training.loop import Loop
from sgg.training.step import JointStep


def train(
    dataset: GraphSet,
    out: Path | str,
    settings: Settings | None = None,
    *,
    resume: bool = False,
    validate: bool = True,
    device: Device = "auto",
    devices: int = 1,
) -> None:
    """Train on a dataset's training split, and write a run that `sgg.load` opens.

    Args:
        settings: By default the `default` preset, or when resuming, the run's own.
        resume: Go on with the run in `out`, if there is one.
        validate: Keep the epoch that scores best on validation, which is taken from the training split if the
            dataset has none. Otherwise keep the last.
        devices: With more than one, this program is started again in each further process.
    """
    folder = RunFolder(out)
    stored = folder.description() if resume and folder.exists() else None
    if stored is None:
        folder.require_free()
    settings = settings or (stored.settings if stored else Settings())
    model_class(settings.model)
    dataset = with_validation(with_splits(dataset)) if validate else with_splits(dataset)
    seen = _seen_graphs(dataset)
    if stored:
        _require_same(stored, settings, seen, folder)
        if len(folder.history()) == settings.epochs:
            folder.checkpoint.unlink(missing_ok=True)
            note(f"{folder.path} has already finished its {settings.epochs} epochs")
            return
    knowledge = folder.knowledge(stored) if stored else _knowledge(seen, settings)
    framing = Framing(settings.image_side, settings.pad_images)
    backbone = folder.backbone(stored) if stored else Backbone(settings.backbone, framing)
    perturbation = perturbation_for(dataset.in_vocabulary(seen.vocabulary), knowledge, settings)
    training = seen.in_split("train")
    training = training.select(training.node_ptr.diff().nonzero()[:, 0])  # a graph without objects teaches nothing

    fabric = launch(device=device, devices=devices, precision=settings.precision)
    if min(settings.batch_size, len(training)) < fabric.world_size:
        raise InputError(f"{fabric.world_size} processes need a batch_size, and training graphs, of at least as many")
    maps = MapSource(backbone, MapCache(), fabric.device)
    with failing_together(fabric):
        maps.warm(share_of(seen, fabric).image_path, show=fabric.is_global_zero)
    description = stored or Description(
        settings=_portable(settings),
        backbone_revision=backbone.revision,
        backbone_is_copied=backbone.is_local,
        map_shape=maps(training.image_path[:1]).shape[1:],  # type: ignore[arg-type]
        data_digest=_digest(seen),
        vocabulary=seen.vocabulary,
    )
    with failing_together(fabric):
        if fabric.is_global_zero and stored:
            folder.remove_leftovers()
        elif fabric.is_global_zero:
            folder.create(description, knowledge, backbone)

    with torch.random.fork_rng(devices=[fabric.device] if fabric.device.type == "cuda" else []):
        step = fresh_step(settings, knowledge, training, map_shape=description.map_shape, fabric=fabric)
        examples = Examples(training, settings, maps, perturbation, fabric.global_rank, fabric.world_size)
        validation = seen.in_split("val") if validate else seen.select([])
        predictor = Predictor(step.network, maps, seen.vocabulary)
        loop = Loop(folder, step, examples, predictor, validation, knowledge.train_counts)
        if fabric.broadcast(stored is not None and folder.checkpoint.is_file()):
            loop.position = load_checkpoint(folder.checkpoint, step)
        elif step.gan:
            step.gan.fill_bank(training, maps, show=fabric.is_global_zero)
        loop.run()
    fabric.barrier()


def fresh_step(
    settings: Settings, knowledge: Knowledge, training: GraphSet, *, map_shape: tuple[int, int, int], fabric: Fabric
) -> JointStep:
    """Untrained networks with their optimisers. One seed gives F the same start with and without the GAN."""
    torch.manual_seed(derived_seed(settings.seed, "weights"))
    network = Network(settings, knowledge, channels=map_shape[0])
    for module in network.modules():
        if isinstance(module, FrequencyTable):
            module.fit(training)
    gan = Gan(settings.gan, knowledge, training.y, map_shape=map_shape) if settings.uses_gan else None
    return JointStep(settings, network, gan, fabric)


def _seen_graphs(dataset: GraphSet) -> GraphSet:
    """The training and validation graphs, checked, in a vocabulary that owes nothing to the test split."""
    if not len(dataset.require_split("train").edge_type):
        raise InputError(f"{dataset.source}: the training split has no relation to learn from")
    seen = dataset.in_split("train", "val").require_labels()
    refuse_crowded(seen)
    return with_image_sizes(seen.in_vocabulary(seen.used_vocabulary()))


def _knowledge(seen: GraphSet, settings: Settings) -> Knowledge:
    vectors = embed_names(seen.vocabulary.objects, settings.vectors)
    return Knowledge(seen.vocabulary, vectors, TripletCounts.of(seen.in_split("train")), TripletCounts.of(seen))


def perturbation_for(dataset: GraphSet, knowledge: Knowledge, settings: Settings) -> Perturbation | None:
    if settings.augment == "none" or settings.augment == "gan":
        return None
    return make_perturbation(
        "neigh" if settings.augment == "labels" else settings.augment,
        dataset,
        vectors=knowledge.vectors,
        fraction=settings.label_swaps if settings.augment == "labels" else settings.fraction,
        top_k=settings.top_k,
        alpha=settings.alpha,
    )


def _portable(settings: Settings) -> Settings:
    """The settings with local files known by their names alone, since the run holds what it needs of them."""
    paths = {"vectors": settings.vectors.removeprefix("hf:"), "backbone": settings.backbone}
    return settings.updated({name: Path(path).resolve().name for name, path in paths.items() if Path(path).exists()})


def _digest(seen: GraphSet) -> str:
    digest = hashlib.sha256(repr((seen.image_id, seen.split, seen.vocabulary.objects)).encode())
    for tensor in (seen.node_ptr, seen.boxes, seen.y, seen.edge_index, seen.edge_type):
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _require_same(stored: Description, settings: Settings, seen: GraphSet, folder: RunFolder) -> None:
    for name, value in _portable(settings):
        if value != (before := getattr(stored.settings, name)):
            raise InputError(f"{folder.path} was started with {name} = {before!r}, so it cannot go on with {value!r}")
    if _digest(seen) != stored.data_digest:
        raise InputError(f"{folder.path} was started on other training or validation graphs than {seen.source} holds")
