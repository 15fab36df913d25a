"""Putting a training run together."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from lightning_fabric import Fabric

from generator.gan import Gan
from graphs.core.graph_set import GraphSet
from graphs.datasets.splits import with_splits, with_validation
from graphs.errors import InputError
from graphs.support.console import note, progress
from sgg.data.inputs import pictured, refuse_crowded
from sgg.data.knowledge import Knowledge
from sgg.data.proposals import with_detections
from sgg.devices import failing_together, launch, pick_device
from sgg.evaluation.evaluate import share_of
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.encoder import Encoder
from sgg.features.photos import photos_of
from sgg.networks.building import build_network
from sgg.prediction.batches import encoded_batches
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import RunFolder
from sgg.settings.choices import Device
from sgg.settings.model_table import model_class
from sgg.settings.settings import Settings
from sgg.training.augmentation import box_mover, fill_bank, perturbation_for
from sgg.training.batches.examples import Examples
from sgg.training.batches.mixture import Mixture
from sgg.training.batches.schedule import Schedule, derived_seed
from sgg.training.checkpoint import Position, load_checkpoint
from sgg.training.checks import (
    require_few_names,
    require_photos,
    require_same,
    require_trainable,
    seen_graphs,
    training_graphs,
)
from sgg.training.loop import Loop
from sgg.training.origin import Origin
from sgg.training.step import JointStep


def train(
    dataset: GraphSet | Sequence[GraphSet],
    out: Path | str,
    settings: Settings | None = None,
    *,
    start_from: Path | str | None = None,
    resume: bool = False,
    validate: bool = True,
    device: Device = "auto",
    devices: int = 1,
    force: bool = False,
) -> float:
    """Train on a dataset's training split, and write a run that `sgg.load` opens.

    Args:
        dataset: Of several, the first gives the validation split, and the others' training splits add examples.
        settings: By default the run's own when resuming, or else those of `start_from`, or else the `default` preset.
        start_from: A run, or "starter", whose weights to go on from. The vocabulary becomes the dataset's.
        resume: Go on with the run in `out`, if there is one.
        validate: Keep the epoch that scores best on validation, which is taken from the training split if the
            dataset has none. Otherwise keep the last.
        devices: With more than one, this program is started again in each further process.
        force: `out` may hold other things, or a run, whose files are then replaced.

    Returns:
        The seconds spent training. Filling the cache is left out, since only the first run on a dataset pays for it.
    """
    origin = Origin.of(folder := RunFolder(out), start_from=start_from, resume=resume, force=force)
    settings = settings or origin.settings
    first, *others = [dataset] if isinstance(dataset, GraphSet) else dataset
    mixture = Mixture.of(with_validation(with_splits(first)) if validate else with_splits(first), others)
    seen, model = seen_graphs(mixture.graphs), model_class(settings.model)
    require_few_names(model, seen)
    if origin.stored:
        require_same(origin.stored, settings, seen, folder)
        if folder.is_finished():
            folder.trained_weights()
            folder.finish()
            note(f"{folder.path} has already finished its {origin.stored.settings.epochs} epochs")
            return 0
    training = training_graphs(seen)
    require_photos(settings, training)
    settings = origin.fitted(settings, training)
    if origin.parent:
        origin.parent.require_fit(settings)
    encoder = origin.encoder(settings, pick_device(device))
    if not origin.stored:
        require_trainable(settings, encoder, has_parent=origin.parent is not None)
    knowledge, dataset = origin.knowledge(seen, settings), mixture.graphs.in_vocabulary(seen.vocabulary)
    perturbation, photographed = perturbation_for(dataset, knowledge, settings), training[pictured(training)]

    fabric = launch(device=device, devices=devices, precision=settings.precision)
    if min(settings.batch_size, len(training)) < fabric.world_size:
        raise InputError(f"{fabric.world_size} processes need a batch_size, and training graphs, of at least as many")
    source = CachedEncoder(replace(encoder, device=fabric.device))
    photos = photos_of(share_of(seen if photographed else photographed, fabric))
    photos += [photo.degraded() for photo in photos_of(share_of(photographed, fabric)) if settings.degraded_share]
    with failing_together(fabric):
        source.warm(photos, show=fabric.is_global_zero)
    channels, height, width = source(photos_of(photographed[:1])).maps.shape[1:] if photographed else origin.map_shape
    needs_proposals = settings.task == "sgdet" and encoder.proposes_apart and not model.finds_boxes
    proposals = _proposals(source, training, fabric) if needs_proposals else None

    with torch.random.fork_rng(devices=[fabric.device] if fabric.device.type == "cuda" else []):
        started, map_shape = time.perf_counter(), (channels, height, width)
        step = fresh_step(origin, settings, knowledge, training, encoder, map_shape=map_shape, fabric=fabric)
        refuse_crowded(seen, step.network.most_pairs)
        with failing_together(fabric):
            if fabric.is_global_zero and origin.stored:
                folder.remove_leftovers()
            elif fabric.is_global_zero:
                start = step.network.state_dict() if origin.parent else None
                description = origin.description(settings, encoder, seen, knowledge, map_shape)
                folder.create(description, knowledge, encoder, origin.fingerprints(seen), start, force=force)
        has_checkpoint = fabric.broadcast(origin.stored is not None and folder.checkpoint.is_file())
        if step.gan and not has_checkpoint:
            fill_bank(step.gan, photographed, source, show=fabric.is_global_zero)
        schedule = Schedule(training, settings, mixture.visits(training), fabric.world_size)
        known, mover = (
            (mixture.datasets(training), mixture.annotated(knowledge.vocabulary)),
            box_mover(dataset, training, settings),
        )
        validation = seen.in_split("val") if validate else seen.select([])
        Loop(
            folder,
            step,
            Examples(schedule, model, source, perturbation, *known, fabric.global_rank, proposals, mover),
            Predictor(step.network, knowledge, source),
            validation=validation[pictured(validation)] if model.needs_photos(settings) else validation,
            position=load_checkpoint(folder.checkpoint, step) if has_checkpoint else Position(),
        ).run()
    fabric.barrier()
    return time.perf_counter() - started


def fresh_step(
    origin: Origin,
    settings: Settings,
    knowledge: Knowledge,
    training: GraphSet,
    encoder: Encoder,
    *,
    map_shape: tuple[int, int, int],
    fabric: Fabric,
) -> JointStep:
    """The networks as training starts, with their optimisers. One seed gives F one start with and without the GAN."""
    torch.manual_seed(derived_seed(settings.seed, "weights"))
    network = build_network(model_class(settings.model), settings, knowledge, encoder, channels=map_shape[0])
    origin.initialise(network, knowledge, settings, training)
    gan = None
    if settings.uses_gan:
        torch.manual_seed(derived_seed(settings.seed, "gan"))
        gan = Gan(
            settings.gan, knowledge.vocabulary, training[pictured(training)].y, knowledge.vectors, map_shape=map_shape
        )
    return JointStep(settings, network, gan, fabric)


def _proposals(source: CachedEncoder, training: GraphSet, fabric: Fabric) -> GraphSet:
    def detected(graphs: GraphSet) -> list[torch.Tensor]:
        batches = encoded_batches(graphs, photos_of(graphs), source, propose=True)
        found = (proposals for _, encoded in batches for proposals in encoded.proposals)
        return list(progress(found, "Detecting objects", total=len(graphs), show=fabric.is_global_zero))

    with failing_together(fabric):  # the others' shares then come from the cache
        mine = detected(share_of(training, fabric))
    return with_detections(training, mine if fabric.world_size == 1 else detected(training))
