"""Putting a training run together."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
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
from sgg.training.batches.mixture import Mixture, without_held_out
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
from sgg.training.judging.lessons import lists_claims
from sgg.training.judging.stage import MOST_CORRECTIONS, JudgeStage, are_corrections, train_judge_alone
from sgg.training.loop import Loop
from sgg.training.origin import Origin
from sgg.training.step import JointStep


def train(
    dataset: GraphSet | Sequence[GraphSet],
    out: Path | str,
    settings: Settings | None = None,
    *,
    start_from: Path | str | None = None,
    judge_only: bool = False,
    resume: bool = False,
    validate: bool = True,
    device: Device = "auto",
    devices: int = 1,
    force: bool = False,
) -> float:
    """Train on a dataset's training split, and write a run that `sgg.load` opens.

    Args:
        dataset: Of several, the first gives the validation split, and the others' training splits add examples.
            Those of the others that list true and false claims teach only the judge.
        settings: By default the run's own when resuming, or else those of `start_from`, or else the `default` preset.
        start_from: A run, or "starter", whose weights to go on from. The vocabulary becomes the dataset's.
        judge_only: Keep all of `start_from` but its judge. A few corrections imply this.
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
    datasets: Sequence[GraphSet] = [dataset] if isinstance(dataset, GraphSet) else dataset
    if judge_only or are_corrections(datasets, origin.parent, settings):
        return _train_judge_alone(datasets, origin, settings, device=device, force=force)

    first = with_validation(with_splits(datasets[0])) if validate else with_splits(datasets[0])
    others = without_held_out(first, datasets[1:])
    has_judge = model.has_judge and settings.judge_steps != 0
    teach_relations = [not (has_judge and lists_claims(other)) for other in others]
    for other, teaches_relations in zip(others, teach_relations, strict=True):
        if not teaches_relations:
            note(f"{other.source} lists true and false claims, so it teaches the judge, and changes no score")
    mixture = Mixture.of(first, list(compress(others, teach_relations)))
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
    judge_stage = JudgeStage.of([first, *others], [True, *teach_relations], settings) if has_judge else None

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
    if with_photo:
        map_shape = _fill_cache(source, seen, with_photo, settings, fabric, has_judge=has_judge)
    else:
        map_shape = origin.map_shape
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
                fingerprints = origin.fingerprints(seen)
                parent = origin.parent.folder if origin.parent and has_judge else None
                folder.create(description, knowledge, encoder, fingerprints, start, force=force, parent=parent)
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
        predictor = Predictor(step.network, knowledge, source)
        Loop(folder, step, examples, predictor, validation, position, judge_stage).run()
    fabric.barrier()
    return time.perf_counter() - started


def _train_judge_alone(
    datasets: Sequence[GraphSet], origin: Origin, settings: Settings, *, device: Device, force: bool
) -> float:
    if origin.stored:
        raise InputError(
            f"{origin.folder.path} already holds a run, and --judge-only has nothing to resume; choose another --out"
        )
    if origin.parent is None:
        raise InputError("--judge-only teaches the judge of a finished run; name that run with --from")
    note(
        f"only the judge learns, so the names and scores stay those of {origin.parent.folder.path}; "
        "to fine-tune those too, set --epochs and leave out --judge-only"
    )
    started = time.perf_counter()
    first, *others = map(_with_judge_splits, datasets)
    first.require_split("train")
    datasets = [first, *without_held_out(first, others)]
    train_judge_alone(datasets, origin.folder, origin.parent, settings, pick_device(device), force=force)
    return time.perf_counter() - started


def _with_judge_splits(dataset: GraphSet) -> GraphSet:
    """A few corrections without splits are all learned. Any other dataset keeps its test split, as in every command."""
    if any(dataset.split) or len(dataset.holds) > MOST_CORRECTIONS or not lists_claims(dataset):
        return with_splits(dataset)
    return replace(dataset, split=["train"] * len(dataset))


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
    source: CachedEncoder, seen: GraphSet, with_photo: GraphSet, settings: Settings, fabric: Fabric, *, has_judge: bool
) -> tuple[int, int, int]:
    """Cache the maps of the `seen` graphs, and degraded copies of those that train. Returns the shape of a map."""
    with failing_together(fabric):
        source.warm(photos_of(share_of(seen, fabric)), also=["hidden"] if has_judge else [], show=fabric.is_global_zero)
        if settings.degraded_share:
            copies = [photo.degraded() for photo in photos_of(share_of(with_photo, fabric))]
            source.warm(copies, show=fabric.is_global_zero)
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
