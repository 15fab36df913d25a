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
from sgg.data.inputs import photo_mask, refuse_crowded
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
    # 1. Check the data.
    folder = RunFolder(out)
    origin = Origin.of(folder, start_from=start_from, resume=resume, force=force)
    settings = settings or origin.settings
    model = model_class(settings.model)
    first, *others = [dataset] if isinstance(dataset, GraphSet) else dataset
    first = with_splits(first)
    mixture = Mixture.of(with_validation(first) if validate else first, others)
    seen = seen_graphs(mixture.graphs)
    require_few_names(model, seen)
    if origin.stored:
        require_same(origin.stored, settings, seen, folder)
        if folder.is_finished():
            folder.trained_weights()  # refuses a run that has lost them
            folder.finish()
            note(f"{folder.path} has already finished its {origin.stored.settings.epochs} epochs")
            return 0
    training = training_graphs(seen)
    with_photo = training[photo_mask(training)]
    require_photos(settings, training)

    # 2. Settle the settings, the encoder and the names.
    settings = origin.fitted(settings, training)
    if origin.parent:
        origin.parent.require_fit(settings)
    encoder = origin.encoder(settings, pick_device(device))
    if not origin.stored:
        require_trainable(settings, encoder, has_parent=origin.parent is not None)
        if with_photo and encoder.open_detector:
            encoder.open_detector.queries.require_trainable(seen.vocabulary.objects)
    knowledge = origin.knowledge(seen, settings)
    all_splits = mixture.graphs.in_vocabulary(seen.vocabulary)
    perturbation = perturbation_for(all_splits, knowledge, settings)

    # 3. Start the processes, and run the encoder over the photos.
    fabric = launch(device=device, devices=devices, precision=settings.precision)
    if min(settings.batch_size, len(training)) < fabric.world_size:
        raise InputError(f"{fabric.world_size} processes need a batch_size, and training graphs, of at least as many")
    source = CachedEncoder(replace(encoder, device=fabric.device))
    map_shape = _fill_cache(source, seen, with_photo, settings, fabric) if with_photo else origin.map_shape
    needs_proposals = settings.task == "sgdet" and encoder.yields("proposals") and not model.finds_boxes
    proposals = _proposals(source, training, fabric) if needs_proposals else None

    with torch.random.fork_rng(devices=[fabric.device] if fabric.device.type == "cuda" else []):
        # 4. Build the networks, and write the run's folder.
        started = time.perf_counter()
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
            fill_bank(step.gan, with_photo, source, show=fabric.is_global_zero)

        # 5. Train.
        examples = Examples(
            Schedule(training, settings, mixture.visits(training), fabric.world_size),
            model,
            source,
            perturbation,
            datasets=mixture.datasets(training),
            annotated=mixture.annotated(knowledge.vocabulary),
            rank=fabric.global_rank,
            proposals=proposals,
            move_boxes=box_mover(all_splits, training, settings),
        )
        validation = seen.in_split("val") if validate else seen.select([])
        if model.needs_photos(settings):
            validation = validation[photo_mask(validation)]
        position = load_checkpoint(folder.checkpoint, step) if has_checkpoint else Position()
        Loop(folder, step, examples, Predictor(step.network, knowledge, source), validation, position).run()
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
            settings.gan, knowledge.vocabulary, training[photo_mask(training)].y, knowledge.vectors, map_shape=map_shape
        )
    return JointStep(settings, network, gan, fabric)


def _fill_cache(
    source: CachedEncoder, seen: GraphSet, with_photo: GraphSet, settings: Settings, fabric: Fabric
) -> tuple[int, int, int]:
    """Cache the maps of the `seen` graphs, and degraded copies of those that train. Returns the shape of a map."""
    photos = photos_of(share_of(seen, fabric))
    if settings.degraded_share:
        photos += [photo.degraded() for photo in photos_of(share_of(with_photo, fabric))]
    with failing_together(fabric):
        source.warm(photos, show=fabric.is_global_zero)
    _, channels, height, width = source(photos_of(with_photo[:1])).maps.shape
    return channels, height, width


def _proposals(source: CachedEncoder, training: GraphSet, fabric: Fabric) -> GraphSet:
    def detected(graphs: GraphSet) -> list[torch.Tensor]:
        batches = encoded_batches(graphs, photos_of(graphs), source, also=["proposals"])
        found = (proposals for _, encoded in batches for proposals in encoded.proposals)
        return list(progress(found, "Detecting objects", total=len(graphs), show=fabric.is_global_zero))

    with failing_together(fabric):  # the others' shares then come from the cache
        mine = detected(share_of(training, fabric))
    return with_detections(training, mine if fabric.world_size == 1 else detected(training))
