"""The training loop: steps, validation after each epoch, the best weights, and checkpoints."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from graphs.core.graph_set import GraphSet
from graphs.errors import DivergedError
from graphs.support.console import note, progress
from sgg.devices import loaded_ahead
from sgg.prediction.predictor import Predictor
from sgg.runs.folder import RunFolder
from sgg.runs.migrations import migrated_weights
from sgg.runs.tensors import load_weights, read_tensors, write_tensors
from sgg.settings.choices import Task
from sgg.training.averages import record_averages
from sgg.training.batches.examples import Example, Examples
from sgg.training.batches.schedule import derived_seed
from sgg.training.checkpoint import Position, save_checkpoint
from sgg.training.step import JointStep, NotFiniteError
from sgg.training.validation import thresholds, validated

STEPS_BETWEEN_CHECKPOINTS = 500


@dataclass
class Loop:
    """Every process trains and validates; the first one writes and reports."""

    folder: RunFolder
    step: JointStep
    examples: Examples
    predictor: Predictor
    validation: GraphSet
    position: Position
    _upcoming: Iterator[Example] = field(init=False)

    def run(self) -> None:
        if self.step.fabric.broadcast(not self.folder.weights.is_file()):  # none kept yet, or they were lost
            self.position.best = None
        steps = range(self.position.step, self.step.settings.epochs * self.examples.steps_per_epoch)
        self._upcoming = iter(loaded_ahead(self.examples, steps, self.step.fabric.device))  # for all epochs
        try:
            while len(self.position.history) < self.step.settings.epochs:
                self._train_epoch()
                self._finish_epoch()
        except NotFiniteError as error:
            if not self._leads:  # all processes stop at the same step, and one message is enough
                raise SystemExit(2) from None
            kept = [record["epoch"] for record in self.position.history if record["kept"]]
            weights = f"keeps the weights of epoch {kept[-1]}" if kept else "has no weights, as no epoch was finished"
            raise DivergedError(
                f"training stopped at step {self.position.step + 1}: {error}. {self.folder.path} {weights}. "
                "A lower learning_rate usually helps."
            ) from None
        except KeyboardInterrupt:
            if self._leads:
                if self.position.best is None:
                    write_tensors(self.folder.weights, self.step.network.state_dict())
                going_on = "`train --resume` or the same `experiment` goes on"
                note(f"interrupted: {self.folder.path} can be used as it is; {going_on}")
            raise
        finally:
            del self._upcoming  # which ends its workers

    @property
    def _leads(self) -> bool:
        return self.step.fabric.is_global_zero

    def _train_epoch(self) -> None:
        settings, position = self.step.settings, self.position
        epoch, per_epoch = len(position.history) + 1, self.examples.steps_per_epoch
        steps = epoch * per_epoch - position.step
        examples = islice(self._upcoming, steps)
        for example in progress(examples, f"Epoch {epoch}/{settings.epochs}", total=steps, show=self._leads):
            maps = self.examples.maps_of(example)
            torch.manual_seed(derived_seed(settings.seed, "step", position.step, self.examples.rank))
            values = self.step(example, maps, elapsed=(position.step + 0.5) / (settings.epochs * per_epoch))
            values |= dict(zip(("draws", "empty_draws"), example.graphn_draws, strict=True))
            position.sums = {name: position.sums.get(name, 0) + value for name, value in values.items()}
            position.step += 1
            if position.step % STEPS_BETWEEN_CHECKPOINTS == 0 and self._leads:
                save_checkpoint(self.folder.checkpoint, self.step, position)

    def _finish_epoch(self) -> None:
        """The checkpoint is written last: after a kill between two files, the epoch's end is simply done again."""
        position, sums = self.position, dict(self.position.sums)
        draws, empty_draws = sums.pop("draws"), sums.pop("empty_draws")
        self.step.network.declared.finish_epoch(len(position.history) + 1)
        record: dict[str, Any] = {
            "epoch": len(position.history) + 1,
            "losses": {name: total / self.examples.steps_per_epoch for name, total in sums.items()},
            "graphn_found_nothing": 100 * empty_draws / draws if draws else None,
            "validation": self._validate(),
        }
        recalls = [scores[key] for scores in record["validation"].values() for key in self.examples.model.chosen_by]
        score = sum(recalls) / len(recalls) if recalls else 0  # without validation, the last weights are kept
        # The standard error of a recall near 50%.
        chance = 50 / max(len(self.validation.edge_type), 1) ** 0.5 * self.examples.model.settles
        record["kept"] = position.best is None or score >= position.best - chance
        if record["kept"] and self._leads:
            write_tensors(self.folder.weights, self.step.network.state_dict(), {"epoch": record["epoch"]})
        position.best = max(score, position.best or 0)
        position.history, position.sums = [*position.history, record], {}
        if is_last := record["epoch"] == self.step.settings.epochs:
            self._complete_weights()
        if not self._leads:
            return
        self.folder.write_history(position.history)
        if is_last:
            self.folder.finish()
        else:
            save_checkpoint(self.folder.checkpoint, self.step, position)
        note(_summary(record, self.step.settings.epochs))

    def _complete_weights(self) -> None:
        """Store the GAN, and add to the weights kept the means and thresholds that only they can give."""
        if self.step.gan and self._leads:
            write_tensors(self.folder.gan, self.step.gan.state_dict())
        self.step.fabric.barrier()
        network, (weights, notes) = self.step.network, read_tensors(self.folder.weights)
        load_weights(network, migrated_weights(weights), self.folder.weights)
        record_averages(network, self.examples.graphs, self.examples.source, self.step.settings, self.step.fabric)
        if self._leads:
            write_tensors(self.folder.weights, network.state_dict(), notes)
            self.folder.write_thresholds(thresholds(self.validation, self.predictor, self.step.settings.task))

    def _validate(self) -> dict[str, dict[str, float | None]]:
        if not len(self.validation.edge_type):
            return {}
        for buffer in self.step.network.buffers():  # each process has its own BatchNorm statistics
            buffer.copy_(self.step.fabric.broadcast(buffer.cpu()))
        tasks: tuple[Task, ...] = ("sgdet",) if self.step.settings.task == "sgdet" else ("sgcls", "predcls")
        return validated(self.validation, self.predictor, tasks, self.step.fabric)


def _summary(record: dict[str, Any], epochs: int) -> str:
    loss = sum(record["losses"].get(name, 0) for name in ("head", "objects", "boxes", "predicates"))
    line = f"epoch {record['epoch']}/{epochs}: loss {loss:.2f}"
    if record["validation"]:
        line += ", val R@50 " + ", ".join(f"{task} {at['R@50']:.1f}" for task, at in record["validation"].items())
    if record["graphn_found_nothing"] is not None:
        line += f", GraphN found no triplet for {record['graphn_found_nothing']:.0f}%"
    return line + (", kept" if record["kept"] else "")
