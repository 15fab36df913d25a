"""Putting a training run together."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from lightning_fabric import Fabric

from generator.box_predictor import train_box_predictor
from graphs.core.graph_set import GraphSet
from graphs.datasets.splits import with_splits, with_validation
from graphs.errors import InputError
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, progress
from graphs.text.word_vectors import embed_names
from perturb import Perturbation, make_perturbation
from perturb.oracle_boxes import OracleBoxes
from sgg.data.knowledge import Knowledge
from sgg.devices import failing_together, launch
from sgg.evaluation.evaluate import share_of
from sgg.features.backbone import Backbone, Framing
from sgg.features.cache import MapCache
from sgg.features.detector import Detector, with_detections
from sgg.features.maps import MapSource
from sgg.features.photos import photos_of
from sgg.networks.two_stage import build_network
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import Description, RunFolder, load_weights, read_tensors
from sgg.settings.choices import Device
from sgg.settings.settings import Settings
from sgg.training.checkpoint import load_checkpoint
from sgg.training.checks import require_same, require_trainable, seen_graphs
from sgg.training.examples import Examples, derived_seed
from sgg.training.gan import Gan
from sgg.training.loop import Loop
from sgg.training.step import JointStep
from sgg.training.transfer import Parent


def train(
    dataset: GraphSet,
    out: Path | str,
    settings: Settings | None = None,
    *,
    start_from: Path | str | None = None,
    resume: bool = False,
    validate: bool = True,
    device: Device = "auto",
    devices: int = 1,
) -> float:
    """Train on a dataset's training split, and write a run that `sgg.load` opens.

    Args:
        settings: By default the run's own when resuming, or else those of `start_from`, or else the `default` preset.
        start_from: A run, or "starter", whose weights to go on from. The vocabulary becomes the dataset's.
        resume: Go on with the run in `out`, if there is one.
        validate: Keep the epoch that scores best on validation, which is taken from the training split if the
            dataset has none. Otherwise keep the last.
        devices: With more than one, this program is started again in each further process.

    Returns:
        The seconds spent training. Filling the cache is left out, since only the first run on a dataset pays for it.
    """
    folder = RunFolder(out)
    stored = folder.description() if resume and folder.exists() else None
    if stored is None:
        folder.require_free()
    parent = Parent.open(RunFolder.find(start_from)) if start_from and not stored else None
    settings = settings or (stored.settings if stored else parent.description.handed_down if parent else Settings())
    dataset = with_validation(with_splits(dataset)) if validate else with_splits(dataset)
    seen = seen_graphs(dataset)
    if stored:
        require_same(stored, settings, seen, folder)
        if len(folder.history()) == settings.epochs:
            folder.finish()
            note(f"{folder.path} has already finished its {settings.epochs} epochs")
            return 0
    if parent:
        parent.require_fit(settings)
    backbone, detector = _frozen_networks(settings, folder if stored else None, parent)
    if not stored:
        require_trainable(settings, backbone, has_parent=parent is not None)
    knowledge = folder.knowledge(stored) if stored else _knowledge(seen, settings, parent)
    dataset = dataset.in_vocabulary(seen.vocabulary)
    perturbation = perturbation_for(dataset, knowledge, settings)
    training = seen.in_split("train")
    training = training.select(training.node_ptr.diff().nonzero()[:, 0])  # a graph without objects teaches nothing

    fabric = launch(device=device, devices=devices, precision=settings.precision)
    if min(settings.batch_size, len(training)) < fabric.world_size:
        raise InputError(f"{fabric.world_size} processes need a batch_size, and training graphs, of at least as many")
    maps = MapSource(backbone, MapCache(), fabric.device)
    with failing_together(fabric):
        maps.warm(photos_of(share_of(seen, fabric)), show=fabric.is_global_zero)
    channels, height, width = maps(photos_of(training)[:1]).shape[1:]

    with torch.random.fork_rng(devices=[fabric.device] if fabric.device.type == "cuda" else []):
        step = fresh_step(settings, knowledge, training, backbone, map_shape=(channels, height, width), fabric=fabric)
        predictor = Predictor(step.network, settings, knowledge, maps, detector)
        examples = Examples(training, settings, maps, perturbation, fabric.global_rank, fabric.world_size)
        examples.proposals = _proposals(predictor, training, fabric)
        started = time.perf_counter()
        examples.move_boxes = _box_mover(dataset, training, settings)
        if parent:
            parent.hand_down(step.network, knowledge, settings)
        with failing_together(fabric):
            if fabric.is_global_zero and stored:
                folder.remove_leftovers()
            elif fabric.is_global_zero:
                description = _description(predictor, seen, (channels, height, width), parent)
                folder.create(description, knowledge, backbone, detector, step.network.state_dict() if parent else None)

        validation = seen.in_split("val") if validate else seen.select([])
        loop = Loop(folder, step, examples, predictor, validation)
        if fabric.broadcast(stored is not None and folder.checkpoint.is_file()):
            loop.position = load_checkpoint(folder.checkpoint, step)
        else:
            if stored and folder.start.is_file():
                load_weights(step.network, read_tensors(folder.start)[0], folder.start)
            if step.gan:
                step.gan.fill_bank(training, maps, show=fabric.is_global_zero)
        loop.run()
    fabric.barrier()
    return time.perf_counter() - started


def fresh_step(
    settings: Settings,
    knowledge: Knowledge,
    training: GraphSet,
    backbone: Backbone,
    *,
    map_shape: tuple[int, int, int],
    fabric: Fabric,
) -> JointStep:
    """Untrained networks with their optimisers. One seed gives F the same start with and without the GAN."""
    torch.manual_seed(derived_seed(settings.seed, "weights"))
    network = build_network(settings, knowledge, backbone, channels=map_shape[0])
    network.fit(training)
    gan = Gan(settings.gan, knowledge, training.y, map_shape=map_shape) if settings.uses_gan else None
    return JointStep(settings, network, gan, fabric)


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


def _frozen_networks(settings: Settings, resumed: RunFolder | None, parent: Parent | None) -> tuple[Backbone, Detector]:
    """A resumed run's own, or the parent's, at the revisions that it names. A child may name another detector."""
    if resumed:
        return resumed.backbone(resumed.description()), resumed.detector(resumed.description())
    framing = Framing(settings.image_side, settings.pad_images)
    backbone = parent.folder.backbone(parent.description) if parent else Backbone(settings.backbone, framing)
    detector = Detector(settings.detector, side=settings.detector_side)
    if parent and settings.detector == parent.description.settings.detector:
        detector = parent.folder.detector(parent.description)
    backbone.framing, detector.side = framing, settings.detector_side
    return backbone, detector


def _knowledge(seen: GraphSet, settings: Settings, parent: Parent | None) -> Knowledge:
    if parent:
        return parent.knowledge_of(seen, settings.vectors)
    names = seen.vocabulary
    return Knowledge.of(seen, embed_names(names.objects, settings.vectors, optional=names.predicates))


def _proposals(predictor: Predictor, training: GraphSet, fabric: Fabric) -> GraphSet | None:
    if not predictor.uses_detector(predictor.settings.task):
        return None

    def detected(graphs: GraphSet) -> list[torch.Tensor]:
        photos = progress(photos_of(graphs), "Detecting objects", show=fabric.is_global_zero)
        return [predictor.detections([photo], "sgdet")[0] for photo in photos]

    with failing_together(fabric):  # the others' shares then come from the cache
        mine = detected(share_of(training, fabric))
    return with_detections(training, mine if fabric.world_size == 1 else detected(training))


def _box_mover(
    dataset: GraphSet, training: GraphSet, settings: Settings
) -> Callable[[GraphSet, torch.Generator], GraphSet] | None:
    if settings.perturbed_boxes == "test":
        return OracleBoxes(with_image_sizes(dataset.in_split("test")))
    if settings.perturbed_boxes == "predicted":
        return train_box_predictor(training, steps=settings.gan.box_steps, seed=settings.seed).moved
    return None


def _description(
    predictor: Predictor, seen: GraphSet, map_shape: tuple[int, int, int], parent: Parent | None
) -> Description:
    settings, backbone, detector = predictor.settings, predictor.maps.backbone, predictor.detector
    tunes_for_detection = predictor.uses_detector(settings.task)
    return Description(
        settings=settings.portable(),
        earlier_settings=parent.description.handed_down if parent and tunes_for_detection else None,
        saw_test_labels=settings.augment == "oracle" or bool(parent and parent.description.saw_test_labels),
        backbone_revision=backbone.revision,
        backbone_is_copied=backbone.is_local,
        detector_revision=detector.revision if tunes_for_detection or detector.is_local else None,
        detector_is_copied=detector.is_local,
        map_shape=map_shape,
        data_digest=seen.digest(),
        vocabulary=seen.vocabulary,
    )
