"""The training loop: steps, validation after each epoch, the best weights, and checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.errors import DivergedError, InputError
from graphs.support.console import note, progress
from sgg.devices import failing_together, loaded_ahead
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import RunFolder
from sgg.runs.tensors import load_weights, read_tensors, write_tensors
from sgg.settings.choices import Task
from sgg.training.averages import record_averages
from sgg.training.batches.examples import Example, Examples
from sgg.training.batches.schedule import derived_seed
from sgg.training.checkpoint import Position, save_checkpoint
from sgg.training.step import JointStep, NotFiniteError
from sgg.training.validation import Validated, thresholds, validated

STEPS_BETWEEN_CHECKPOINTS = 500

_RECALL_DEVIATION = 50  # the standard deviation, in points, of finding one relation where recall is near 50%
_PRINTED_LOSSES = ("head", "objects", "boxes", "predicates")  # an epoch's line shows their sum


@dataclass
class Loop:
    """Train a run from `position` to its last epoch.

    With several devices, every process trains and validates, and the main process alone writes files and reports.

    Attributes:
        folder: Where the run is written.
        step: Holds the networks and their optimisers, and updates them on one batch.
        examples: Makes the batch of each step.
        predictor: Predicts with the network that is being trained, for validation.
        validation: The graphs to validate on. There may be none.
        position: How far training has come. The loop advances it.
        train_judge: Follows the last epoch, with the weights that were kept. None if the run gets no judge.
    """

    folder: RunFolder
    step: JointStep
    examples: Examples
    predictor: Predictor
    validation: GraphSet
    position: Position
    train_judge: Callable[[Predictor, RunFolder], None] | None = None
    _upcoming: Iterator[Example] = field(init=False)

    def run(self) -> None:
        fabric = self.step.fabric
        has_weights = fabric.broadcast(self.folder.weights.is_file())
        if not has_weights:  # none were kept yet, or they were lost, so the next epoch must be kept
            self.position.best = None

        # One loader serves all epochs, so that its workers start only once.
        remaining_steps = range(self.position.step, self._total_steps)
        self._upcoming = iter(loaded_ahead(self.examples, remaining_steps, fabric.device))
        try:
            while self._epoch <= self.step.settings.epochs:
                self._train_epoch()
                self._finish_epoch()
        except NotFiniteError as error:
            if not self._is_main_process:  # all processes stop at the same step, and one message is enough
                raise SystemExit(2) from None
            raise DivergedError(self._divergence_message(error)) from None
        except KeyboardInterrupt:
            if self._is_main_process:
                self._leave_usable_run()
            raise
        finally:
            del self._upcoming  # which ends its workers

    @property
    def _is_main_process(self) -> bool:
        return self.step.fabric.is_global_zero

    @property
    def _epoch(self) -> int:
        """The epoch under way. Epochs count from 1."""
        return len(self.position.history) + 1

    @property
    def _total_steps(self) -> int:
        return self.step.settings.epochs * self.examples.steps_per_epoch

    def _train_epoch(self) -> None:
        """Take the steps that are left of this epoch. A resumed run may start in the middle of one."""
        steps_left = self._epoch * self.examples.steps_per_epoch - self.position.step
        examples = islice(self._upcoming, steps_left)
        title = f"Epoch {self._epoch}/{self.step.settings.epochs}"
        for example in progress(examples, title, total=steps_left, show=self._is_main_process):
            self._train_step(example)
            if self.position.step % STEPS_BETWEEN_CHECKPOINTS == 0:
                self._require_own_folder()
                if self._is_main_process:
                    save_checkpoint(self.folder.checkpoint, self.step, self.position)

    def _require_own_folder(self) -> None:
        """Stop before writing into a run that `train --force` has put in this one's place."""
        with failing_together(self.step.fabric):
            if self._is_main_process and self.folder.is_replaced():
                raise InputError(f"another command has replaced the run in {self.folder.path}, so this one stops")

    def _train_step(self, example: Example) -> None:
        position = self.position
        maps = self.examples.maps_of(example)
        # Each step has its own seed, so a resumed run draws the same random numbers as an unbroken one.
        torch.manual_seed(derived_seed(self.step.settings.seed, "step", position.step, self.examples.rank))
        elapsed = (position.step + 0.5) / self._total_steps  # the share of training, at the middle of this step
        values = self.step(example, maps, elapsed=elapsed)

        values["draws"], values["empty_draws"] = example.graphn_draws
        position.sums = {name: position.sums.get(name, 0) + value for name, value in values.items()}
        position.step += 1

    def _finish_epoch(self) -> None:
        """Validate, keep the weights if they are good enough, and record the epoch.

        The checkpoint is written last. After a kill between two files, the epoch's end is simply done again.
        """
        position = self.position
        epoch = self._epoch
        is_last = epoch == self.step.settings.epochs
        self.step.network.declared.finish_epoch(epoch)

        record = self._training_record()
        record["validation"] = self._validate()
        score = self._score(record["validation"])
        record["kept"] = position.best is None or score >= position.best - self._tolerance()
        self._require_own_folder()
        if record["kept"] and self._is_main_process:
            write_tensors(self.folder.weights, self.step.network.state_dict(), {"epoch": epoch})

        position.best = max(score, position.best or 0)
        position.history = [*position.history, record]
        position.sums = {}
        if is_last:
            self._complete_weights()
        if not self._is_main_process:
            return

        self.folder.write_history(position.history)
        if is_last:
            self.folder.finish()
        else:
            save_checkpoint(self.folder.checkpoint, self.step, position)
        note(_summary(record, self.step.settings.epochs))

    def _training_record(self) -> dict[str, Any]:
        """The epoch's mean losses, and the percentage of GraphN's draws that found no triplet."""
        sums = dict(self.position.sums)
        draws = sums.pop("draws")
        empty_draws = sums.pop("empty_draws")
        return {
            "epoch": self._epoch,
            "losses": {name: total / self.examples.steps_per_epoch for name, total in sums.items()},
            "graphn_found_nothing": 100 * empty_draws / draws if draws else None,
        }

    def _validate(self) -> Validated:
        if not len(self.validation.edge_type):
            return {}
        # Each process has its own BatchNorm statistics. All validate with those of the main process, which are stored.
        for buffer in self.step.network.buffers():
            buffer.copy_(self.step.fabric.broadcast(buffer.cpu()))
        tasks: tuple[Task, ...] = ("sgdet",) if self.step.settings.task == "sgdet" else ("sgcls", "predcls")
        return validated(self.validation, self.predictor, tasks, self.step.fabric)

    def _score(self, results: dict[str, Any]) -> float:
        """The mean of the recalls that the model is chosen by. Without validation all epochs tie, and the last wins."""
        recalls = [scores[measure] for scores in results.values() for measure in self.examples.model.chosen_by]
        return sum(recalls) / len(recalls) if recalls else 0

    def _tolerance(self) -> float:
        """How many points an epoch may score below the best one, and still be kept.

        For a model whose last epochs are its best, that is the standard error of the validation's recall.
        """
        if not self.examples.model.settles:
            return 0
        relations = max(len(self.validation.edge_type), 1)
        return _RECALL_DEVIATION / relations**0.5

    def _complete_weights(self) -> None:
        """Store the GAN. Then load the kept weights, measure their means and thresholds, and train the judge."""
        network = self.step.network
        settings = self.step.settings
        if self.step.gan and self._is_main_process:
            write_tensors(self.folder.gan, self.step.gan.state_dict())
        self.step.fabric.barrier()  # the other processes must not read the weights before they are written

        weights, notes = read_tensors(self.folder.weights)
        load_weights(network, weights, self.folder.weights)
        self.step.fabric.barrier()  # Windows cannot replace the file while another process still reads it
        record_averages(network, self.examples.graphs, self.examples.source, settings, self.step.fabric)
        if self._is_main_process:
            write_tensors(self.folder.weights, network.state_dict(), notes)
            self.folder.write_thresholds(thresholds(self.validation, self.predictor, settings.task))
        with failing_together(self.step.fabric):
            if self._is_main_process and self.train_judge:
                self.train_judge(self.predictor, self.folder)

    def _leave_usable_run(self) -> None:
        """After Ctrl+C, store the present weights if no epoch's were kept."""
        if self.position.best is None and not self.folder.is_replaced():
            write_tensors(self.folder.weights, self.step.network.state_dict())
        note(f"interrupted: {self.folder.path} can be used as it is; `train --resume` or the same `experiment` goes on")

    def _divergence_message(self, error: NotFiniteError) -> str:
        kept_epochs = [record["epoch"] for record in self.position.history if record["kept"]]
        if kept_epochs:
            weights = f"keeps the weights of epoch {kept_epochs[-1]}"
        else:
            weights = "has no weights, as no epoch was finished"
        return (
            f"training stopped at step {self.position.step + 1}: {error}. {self.folder.path} {weights}. "
            "A lower learning_rate usually helps."
        )


def _summary(record: dict[str, Any], epochs: int) -> str:
    """The line that is printed after an epoch."""
    loss = sum(record["losses"].get(name, 0) for name in _PRINTED_LOSSES)
    parts = [f"epoch {record['epoch']}/{epochs}: loss {loss:.2f}"]
    if record["validation"]:
        recalls = [f"{task} {scores['R@50']:.1f}" for task, scores in record["validation"].items()]
        parts.append("val R@50 " + ", ".join(recalls))
    if record["graphn_found_nothing"] is not None:
        parts.append(f"GraphN found no triplet for {record['graphn_found_nothing']:.0f}%")
    if record["kept"]:
        parts.append("kept")
    return ", ".join(parts)
