"""A trained run, ready to predict."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import compress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, overload

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.triplets import TripletCounts
from graphs.core.vocabulary import Vocabulary
from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError
from graphs.formats.table import recognise
from graphs.images.reading import with_image_sizes
from graphs.support.console import note, progress, some
from perturb.corruptions import Corruption
from perturb.oracle import UPPER_BOUND
from sgg.data.names import Names, checked_names
from sgg.devices import pick_device
from sgg.evaluation.claims import claim_scores, judge_claims
from sgg.evaluation.diagnosis import Diagnosis
from sgg.evaluation.evaluate import REPORT, evaluate
from sgg.evaluation.leaks import SEEN, unseen
from sgg.evaluation.marking import Marker
from sgg.evaluation.recall import Scores
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.photos import Photo, photos_of
from sgg.judge.judge import NOT_CALIBRATED, Judge
from sgg.networks.building import build_network
from sgg.prediction.asking import Answer, PhotoQuestion, answers
from sgg.prediction.batches import DEFAULT_BATCH_SIZE
from sgg.prediction.calls import ImageInput, predict_images, read_call
from sgg.prediction.predicted import PredictedGraph, Request
from sgg.prediction.predictor import Predictor
from sgg.prediction.ranking import DEFAULT_TOP, Cut, Prediction
from sgg.prediction.stream import stream
from sgg.prediction.sure import DEFAULT_THRESHOLD
from sgg.prediction.tasks import chosen_task
from sgg.runs.folder import RunFolder
from sgg.runs.own_names import dataset_names, lacking_names, user_names
from sgg.runs.tensors import rebuilt
from sgg.settings.choices import Debias, Device, NameSource, Protocol, Task, UserTask, require_choice
from sgg.settings.model_table import model_class
from sgg.settings.settings import LOCAL, Settings

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_FROM_VISUAL_GENOME = ("Visual Genome", "VG150", "GQA", "GQA200", "PSG")
_REMEMBERED_LISTS = 8  # a loop over photos, or a service, asks for the same few lists of names again and again


def load(
    path: Path | str,
    *,
    device: Device | torch.device = "auto",
    detector: Path | str | None = None,
    reweight: float = 0,
    favour_unseen: float = 1,
    debias: Debias = "none",
    model: type | None = None,
    vectors: str | None = None,
) -> "Run":
    """Open a folder that `train` wrote, or "starter". It needs no dataset, and unpickles nothing.

    Args:
        detector: For SGDet, another than the run's own: a Hugging Face name, or a folder of `train-detector`.
        reweight: Favour rare predicates, the more the higher: 1 to 3 are usual.
        favour_unseen: Multiply the odds of each triplet that training never showed: 2 or 3 are usual.
        debias: Take out of each prediction what the model would say without looking (TDE or TE).
        model: The class of a run of your own model. A run never imports code itself.
        vectors: For new names, the file of word vectors that the run was trained with, if it was a file.
    """
    if not isinstance(device, torch.device):
        device = pick_device(device)
    return Run(
        RunFolder.find(path),
        device,
        detector=detector,
        reweight=reweight,
        favour_unseen=favour_unseen,
        debias=debias,
        model=model,
        vectors=vectors,
    )


class Run:
    """A trained run, made by `load`. Several threads may use it at once.

    Attributes:
        settings: What it was trained with.
        vocabulary: The names that it can predict.
    """

    def __init__(
        self,
        folder: RunFolder,
        device: torch.device,
        *,
        detector: Path | str | None,
        reweight: float,
        favour_unseen: float,
        debias: Debias,
        model: type | None,
        vectors: str | None,
    ) -> None:
        self.folder = folder
        self.description = folder.description()
        self.settings = self.description.settings
        self.vocabulary = self.description.vocabulary
        self.knowledge = folder.knowledge(self.description)
        self._read_fingerprints = cache(partial(folder.all_fingerprints, self.description))  # for every prediction
        self._thresholds = self.description.inherited_thresholds | folder.thresholds()
        self._vectors = vectors or self.settings.vectors
        self._embedded = lru_cache(2 * _REMEMBERED_LISTS)(partial(self.knowledge.embedded, source=self._vectors))
        self._with_lists: dict[object, Run] = {}  # what `with_names` gave lately
        self._has_warned = Event()  # of uncalibrated probabilities; the copies that `with_names` makes share it

        kind = model_class(self.settings.model, model)
        encoder = folder.encoder(self.description, device)
        channels = self.description.map_shape[0]
        build = partial(build_network, kind, self.settings, self.knowledge, encoder, channels=channels)
        network = rebuilt(build, folder.trained_weights(), folder.weights)
        self._note_caveats()
        if detector:
            if network.declared.finds_boxes:
                raise InputError(
                    f"{folder.path} has the model {self.settings.model}, which is its own detector and takes no other"
                )
            side = self.settings.detector_side
            if encoder.yields("cell_boxes"):  # the setting may then be OWL's side, which is too slow for a DETR
                side = min(side, Settings().detector_side)
            encoder = encoder.with_detector(str(detector), side=side)
        self.predictor = Predictor(
            network.to(device),
            self.knowledge,
            CachedEncoder(encoder),
            reweight=reweight,
            debias=debias,
            embed=None if self._vectors.startswith(LOCAL) else self.vectors_of,
            favour_unseen=favour_unseen,
            judge=folder.judge.read() if folder.judge.exists() else None,
        )

    def with_names(self, classes: Iterable[str] | None = None, predicates: Iterable[str] | None = None) -> "Run":
        """This run, choosing among these names. `None` leaves a list as it is.

        A class may be any English name. A predicate must be one that the run has learned, in any wording, or follow
        from one. A note names the others, which the run never says.
        """
        if classes is None and predicates is None:
            return self
        self._require_open_names()
        class_list = None if classes is None else checked_names(classes, "classes")
        predicate_list = None if predicates is None else checked_names(predicates, "predicates")

        remembered = self._with_lists
        run = remembered.get((class_list, predicate_list))
        if run is None:
            run = self._choosing_among(user_names(self.predictor, class_list, predicate_list, self.vectors_of))
            # Other threads may be reading the dictionary, so it is replaced, and never changed.
            latest = list(remembered.items())[1 - _REMEMBERED_LISTS :]
            self._with_lists = dict([*latest, ((class_list, predicate_list), run)])
        return run

    def vectors_of(self, names: Sequence[str]) -> torch.Tensor:
        """[names, D] in the run's space of word vectors."""
        return self._embedded(tuple(names))

    @overload
    def predict(self, image: list[Any] | tuple[Any, ...], **options: Any) -> list[PredictedGraph]: ...
    @overload
    def predict(self, image: ImageInput, **options: Any) -> PredictedGraph: ...
    def predict(  # type: ignore[misc]
        self,
        image: ImageInput | list[Any] | tuple[Any, ...],
        *,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        claims: Any = None,
        classes: Iterable[str] | None = None,
        predicates: Iterable[str] | None = None,
        threshold: float | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        features: bool = False,
    ) -> PredictedGraph | list[PredictedGraph]:
        """An image's `PredictedGraph`. Its objects keep the order and pixels of `boxes`; its relations come best first.

        Args:
            image: A path, a file's bytes, a PIL image, or an array or tensor in RGB order: [H, W, 3] or [3, H, W], of
                uint8 or of floats from 0 to 1. A list gives a list, and takes `boxes`, `labels` and `scores` by image.
            boxes: A list, array or tensor of left, top, right, bottom, in pixels of the image as a viewer shows it.
                Without them, the detector finds the objects.
            labels: The objects' names, for PredCls. The run names those that are `None`.
            scores: Your confidence in each box, from 0 to 1, which weighs in the ranking.
            claims: Relations to judge, in place of the run's own, such as `[(0, "holding", 1)]`. The numbers count
                `boxes`. They come back in their order, and `edge_probability` says how probable each one is.
            classes: The names to choose among for objects, in place of the run's own; see `with_names`.
            predicates: The same for relations.
            threshold: Keep the relations whose triplet score reaches this. `sure()` then goes by it too.
            top: The most relations to give.
            unconstrained: Allow several predicates for one pair.
            features: Add `x` and `edge_attr`, with one row for each object and each relation.
        """
        request = Request(Cut(top, unconstrained, threshold), features)
        run = self.with_names(classes, predicates)
        return predict_images(run, request, image, boxes=boxes, labels=labels, scores=scores, claims=claims)

    def ask(self, image: ImageInput, question: str | Sequence[str]) -> Answer:
        """Whether any pair of things in a photo is so related.

        Args:
            image: One image, in any form that `predict` takes.
            question: A subject, a predicate and an object: "person, riding, bicycle", or a tuple of the three.
        """
        asked = PhotoQuestion.read(question)
        graph, photo, _ = read_call(image, None)
        return next(self.answers(graph, [asked], photos=[photo]))

    def answers(
        self,
        graphs: GraphSet,
        questions: Sequence[PhotoQuestion],
        *,
        photos: Sequence[Photo] | None = None,
        faults: list[str] | None = None,
    ) -> Iterator[Answer]:
        """`ask`, for each of the graphs' photos and each question. Their sizes must be known. No object is read."""
        judge = self._require_judge()
        if not judge.shape.token_width:
            raise InputError(
                f"{self.folder.path} cannot tell whether a thing is in a photo: its judge has learned from no photo "
                "with an open-vocabulary detector. It can judge claims about your own boxes, with --task claims"
            )
        refusal = judge.refusal([question.predicate for question in questions])
        if refusal:
            raise InputError(refusal)
        names = dict.fromkeys(name for question in questions for name in (question.subject, question.target))
        finders = {name: _only_reading(self.with_names([name]).predictor) for name in names}
        predictor = _only_reading(self.predictor)
        bare = predictor.given("sgdet").objects_of(graphs)
        return answers(predictor, finders, bare, photos or photos_of(graphs), questions, faults=faults)

    def check_claims(self, graphs: GraphSet) -> None:
        """Refuse claims if the run has no judge. A note names the predicates that get no probability."""
        predicates = [graphs.vocabulary.predicates[row] for row in graphs.edge_type.unique().tolist()]
        refusal = self._require_judge().refusal(predicates)
        if refusal:
            note(refusal)

    def predict_graphs(
        self,
        graphs: GraphSet,
        *,
        task: UserTask | None = None,
        threshold: float | None = None,
        top: int = DEFAULT_TOP,
        unconstrained: bool = False,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> Iterator[GraphSet]:
        """The predictions for a dataset's images, batch by batch. Without a `task`, what the graphs give is used."""
        cut = Cut(top, unconstrained, threshold)
        task = chosen_task(graphs, task)
        finish: Callable[[Prediction], GraphSet] = cut
        if task == "claims":
            Request(cut).require_suits_claims()
            self.check_claims(graphs)
            task = "predcls"
            finish = Prediction.judged_claims
        batches = self.predictions(with_image_sizes(graphs), task=task, batch_size=batch_size, probabilities=True)
        return map(finish, progress(batches, "Predicting", total=-(-len(graphs) // batch_size)))

    def predictions(self, graphs: GraphSet, *, task: Task, **options: Any) -> Iterable[Prediction]:
        """`predict_graphs` before ranking, for graphs of known sizes, with the options of `stream_together`."""
        photos = options.pop("photos", None) or photos_of(graphs, options.pop("corruption", None))
        marker = Marker(self._fingerprints_if_readable(), graphs, photos)
        if task == "predcls":
            self._note_new_labels(graphs)
        if options.get("probabilities"):
            self._note_calibration()
        predictor = _only_reading(self.predictor)
        return map(marker.finished, stream(predictor, marker.graphs, task=task, photos=marker.photos, **options))

    def threshold(self, task: Task) -> float:
        """The triplet score from which a relation is sure: by its validation, or else its parent's, or else fixed."""
        return self._thresholds.get(task, DEFAULT_THRESHOLD)

    def evaluate(
        self,
        dataset: GraphSet,
        *,
        task: UserTask | None = None,
        split: str = "test",
        vocabulary: NameSource | None = None,
        protocol: Protocol = "standard",
        corruption: Corruption | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        fabric: "Fabric | None" = None,
        report: Path | str | None = None,
        counts: TripletCounts | None = None,
    ) -> Scores:
        """Recall on one split, with the keys of `evaluate --json`. The shot subsets follow the run's own counts.

        Args:
            task: By default SGCls, or SGDet for a model that finds its own boxes, or PredCls without photos.
                "claims" measures the probabilities of the true and false relations, in place of recall.
            vocabulary: Whose names to choose among, "run" or "data". `for_dataset` explains the default.
            report: A folder for `report.html`, a page of what goes wrong. The scores then have `causes`.
            counts: Those that define the shot subsets, in place of the run's.
        """
        whole = dataset.require_split(split).require_labels()
        if task is None:
            task = self.predictor.tasks[0] if all(whole.image_path) else "predcls"
        truth = unseen(whole, [self.fingerprints])
        scores: Scores = {"task": task, "split": split, SEEN: len(whole) - len(truth)}
        if corruption:
            scores["corruption"] = asdict(corruption)
        if task == "claims":
            if fabric and fabric.world_size > 1:
                raise InputError("--task claims needs a single process: leave out --devices")
            self.check_claims(truth)
            truth = with_image_sizes(truth)
            verdicts = judge_claims(self.predictor, truth, batch_size=batch_size, corruption=corruption)
            scores["calibrated"] = self._require_judge().shape.is_calibrated
            scores |= claim_scores(truth, verdicts, counts or self.counts(split))
            if report is not None:
                from sgg.evaluation.claims_page import write_claims_report

                write_claims_report(truth, verdicts, scores, Path(report) / REPORT, run=self.folder.path.resolve().name)
            return scores

        run = self.for_dataset(dataset, task, vocabulary)
        run.note_lacking_names(truth, [task])
        self._note_familiar_photos(dataset)
        recall = evaluate(
            run.predictor,
            with_image_sizes(truth),
            task=task,
            protocol=protocol,
            batch_size=batch_size,
            corruption=corruption,
            fabric=fabric,
            diagnose=report is not None,
        )

        scores["vocabulary"] = "run" if run is self else "data"
        scores |= recall.compute(counts or self.counts(split))
        if self.description.saw_test_labels:
            scores["upper_bound"] = UPPER_BOUND
        if report is not None and isinstance(recall, Diagnosis):
            from sgg.evaluation.diagnosis_page import write_report

            scores["causes"] = recall.causes()
            write_report(recall, scores, Path(report) / REPORT, run=self.folder.path.resolve().name)
        return scores

    def for_dataset(self, dataset: GraphSet, task: Task, vocabulary: NameSource | None = None) -> "Run":
        """The run as it is to be scored on this dataset: with its own names, or with the dataset's.

        By default it takes the dataset's if it can, and if it lacks any that the dataset's training and validation
        graphs use. So a run that was trained on the dataset learns no name from its test split. Names that were chosen
        with `with_names` stay.
        """
        if vocabulary is not None:
            require_choice("vocabulary", vocabulary, NameSource)
        if vocabulary == "data":
            self._require_open_names()
            names = dataset_names(self.predictor, dataset.true_vocabulary(), task, self.vectors_of)
            return self._choosing_among(names)
        if vocabulary == "run" or self.predictor.chosen_names or not self.predictor.network.declared.reads_names:
            return self

        lacking = lacking_names(self.vocabulary, dataset.in_split("train", "val") or dataset, [task])
        if not lacking:
            return self
        try:
            run = self.for_dataset(dataset, task, "data")
        except InputError as error:
            note(f"the run keeps its own names, since it cannot take the dataset's: {error}")
            return self
        note(
            f"the run lacks {some(lacking)}, so it chooses among the dataset's names; "
            "`evaluate --vocabulary run` keeps its own"
        )
        return run

    def note_lacking_names(self, truth: GraphSet, tasks: Sequence[Task]) -> None:
        lacking = lacking_names(self.vocabulary, truth, tasks)
        if lacking:
            note(f"the run cannot say {some(lacking)}, so it misses the relations that have those")

    def fingerprints(self) -> Fingerprints:
        return self._read_fingerprints()

    def counts(self, scored_split: str = "test") -> TripletCounts:
        """The triplets that count as seen when this split is scored."""
        return self.knowledge.train_counts if scored_split == "val" else self.knowledge.seen_counts

    @cached_property
    def digest(self) -> str:
        """Equal for two runs only if they predict alike. It covers the weights, the names and the options of `load`."""
        predictor = self.predictor
        names = predictor.names
        options = [float(predictor.reweight), float(predictor.favour_unseen), predictor.debias, self._vectors]
        detector = predictor.encoder.detector
        options.append(detector.revision if detector.is_local else detector.name)  # a revision may need the Hub
        described = [self.description.model_dump_json(), self._thresholds, options, vars(names.vocabulary)]
        digest = hashlib.sha256(f"{self.folder.weights_digest()} {described}".encode())
        for weights in predictor.judge.state_dict().values() if predictor.judge else ():
            digest.update(weights.numpy().tobytes())
        for tensor in (names.offered, names.vectors, names.prior, names.predicate_mix):
            digest.update(b"" if tensor is None else tensor.numpy().tobytes())
        return digest.hexdigest()

    def _choosing_among(self, names: Names) -> "Run":
        run = copy.copy(self)
        run.predictor = replace(self.predictor, chosen_names=names)
        offered_classes = compress(names.vocabulary.objects, names.offered.tolist())
        run.vocabulary = Vocabulary(tuple(offered_classes), names.vocabulary.predicates)
        run._with_lists = {}
        vars(run).pop("digest", None)  # the copy has its own
        return run

    def _fingerprints_if_readable(self) -> Fingerprints:
        """Prediction does not depend on them. Without them, its marks say that the training images are unknown."""
        try:
            return self.fingerprints()
        except InputError:
            return Fingerprints.empty()

    def _require_open_names(self) -> None:
        if not self.predictor.network.declared.reads_names:
            raise InputError(
                f"{self.folder.path} has the model {self.settings.model}, whose names are fixed, unlike the default's"
            )

    def _require_judge(self) -> Judge:
        judge = self.predictor.judge
        if judge:
            self._note_calibration()
            return judge
        if not self.predictor.network.declared.has_judge:
            cause = f"its model {self.settings.model} can have none; train the default model"
        elif not self.folder.is_finished():
            cause = "that is trained after the last epoch; `train --resume` goes on"
        else:
            cause = f"it was trained without one; `train DATA --from {self.folder.path} --judge-only` adds one"
        raise InputError(f"{self.folder.path} gives scores but no probabilities, since it has no judge: {cause}")

    def _note_calibration(self) -> None:
        """Say once that the probabilities cannot be trusted."""
        judge = self.predictor.judge
        if judge and not judge.shape.is_calibrated and not self._has_warned.is_set():
            self._has_warned.set()
            note(f"{self.folder.path}: {NOT_CALIBRATED}")

    def _note_caveats(self) -> None:
        epochs = len(self.folder.history())
        if epochs < self.settings.epochs:
            note(f"{self.folder.path} has finished {epochs} of {self.settings.epochs} epochs; `train --resume` goes on")
        if self.description.saw_test_labels:
            note(f"{self.folder.path}: {UPPER_BOUND}")

    def _note_new_labels(self, graphs: GraphSet) -> None:
        known = self.vocabulary.objects
        new = self.vocabulary.extended(graphs.used_vocabulary()).objects[len(known) :]
        if new:
            how = "meaning" if self.predictor.embed else "looks, as its word vectors are not at hand"
            note(f"the run never saw {some(new)}, and goes by their {how}")

    def _note_familiar_photos(self, dataset: GraphSet) -> None:
        path = Path(dataset.source)
        if not (self.predictor.encoder.yields("cell_boxes") and path.exists()):
            return
        published = recognise(path)
        if published and published.format.name in _FROM_VISUAL_GENOME:
            note(
                f"{published.format.name}'s photos are Visual Genome's, on whose boxes OWL was trained: "
                "the detector has probably seen these objects, so SGCls and SGDet are optimistic"
            )


def _only_reading(predictor: Predictor) -> Predictor:
    """Photos that are only predicted are seldom seen again, so their features are not stored in the cache."""
    return replace(predictor, source=replace(predictor.source, stores=False))
