"""The `predict` command's work: any number of images, shared among processes, in steps that a kill does not undo."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.records import to_records
from graphs.images.reading import sized_images
from graphs.support.console import note, notes, progress, some
from sgg.devices import failing_together
from sgg.prediction.command.journal import Entry, Journal
from sgg.prediction.command.outputs import Outputs
from sgg.prediction.command.sources import Sources
from sgg.prediction.predicted import PredictedGraph, Predicts, Request
from sgg.prediction.tasks import chosen_task
from sgg.settings.choices import UserTask

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_OPENED_TOGETHER = 4096  # so that the first graph of a large folder does not wait for the headers of all its photos
_SECONDS_BETWEEN_NOTES = 60


class _Due(NamedTuple):
    """An image that has yet to be predicted."""

    row: int  # among the images of all inputs
    key: bytes  # for the journal
    photo_state: str  # from before the photo is read, so that a later change of it is noticed


@dataclass
class _Share:
    """One process's part of the work, which is every `processes`-th image."""

    rank: int
    processes: int
    finished: dict[int, Entry] = field(default_factory=dict)  # by row
    due: dict[str, _Due] = field(default_factory=dict)  # by id
    faults: list[str] = field(default_factory=list)  # about the images that are left out

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def description(self) -> str:
        """The words that follow a count of its images in a note."""
        return f" in the first of {self.processes} processes" if self.processes > 1 else ""


@dataclass(frozen=True)
class Job:
    """Predicts each image into the journal, and then writes the outputs from that.

    Attributes:
        recipe: A text that changes with the run's weights, and with the options that it was loaded with.
        task: Without one, each input gets the task that uses all that it gives.
        sure: Deliver the sure part of each graph.
    """

    run: Predicts
    recipe: str
    request: Request
    task: UserTask | None
    sure: bool
    batch_size: int
    outputs: Outputs
    journal: Journal

    def deliver(self, sources: Sources, *, resume: bool, fabric: "Fabric | None") -> list[str]:
        """Do the work. The first process returns a message for each image that is left out."""
        share = _Share(fabric.global_rank, fabric.world_size) if fabric else _Share(rank=0, processes=1)
        if self.journal.earlier and not resume and share.is_first:
            note("starting anew, although an earlier command was stopped; --resume would take up its work")
        notes.quiet = False  # from here on, each process has its own images to tell of
        with failing_together(fabric):
            graphs = self._plan(sources, share, resume=resume)
            if resume and share.is_first:
                done = f"{len(share.finished):,} images are done as now asked"
                note(f"resuming: {done}, and {len(share.due):,} are left{share.description}")
            self._work(graphs, share)
            if not share.is_first:
                self.journal.close()  # on Windows, the first process could not delete its file otherwise

        shares = [share] * share.processes
        if share.processes > 1:
            torch.distributed.all_gather_object(shares, share)
        return self._finish(sources, shares) if share.is_first else []

    def _plan(self, sources: Sources, share: _Share, *, resume: bool) -> Iterator[PredictedGraph]:
        """Sort the share's images into finished and due ones. Returns a stream that predicts the due ones."""
        earlier = self.journal.earlier_entries() if resume else {}
        streams = []
        first_row = 0
        for part in sources.parts:
            task = chosen_task(part, self.task, tell=share.is_first)
            recipe = f"{self.recipe} {self.request} {task} {self.sure} {self.outputs.kinds}"
            due_in_part = []
            for row, record in enumerate(to_records(part), start=first_row):
                if row % share.processes != share.rank:
                    continue
                image = _Due(row, _digest(json.dumps([recipe, record])), _state(record.get("image")))
                entry = earlier.get((image.key, self._stamp(image))) if earlier else None
                if entry:
                    share.finished[row] = entry
                else:
                    share.due[record["id"]] = image
                    due_in_part.append(row - first_row)
            streams.append(self._stream(part, due_in_part, task, share.faults))
            first_row += len(part)
        return chain.from_iterable(streams)

    def _work(self, graphs: Iterable[PredictedGraph], share: _Share) -> None:
        """Show each graph as it comes, and add it to the journal."""
        if share.is_first and not self.outputs.only_prints:  # printed graphs show the progress themselves
            graphs = _with_progress(graphs, len(share.due), share.description)
        for graph in graphs:
            image = share.due.pop(graph.image_id)
            self.outputs.show(image.row, graph, prints=share.is_first)
            fields = self.outputs.fields(graph.sure() if self.sure else graph)
            share.finished[image.row] = self.journal.add(image.key, self._stamp(image), fields)

    def _finish(self, sources: Sources, shares: Sequence[_Share]) -> list[str]:
        """Write the outputs, in the order of the inputs, and return the faults of all processes."""
        faults = list(sources.faults)
        finished: dict[int, Entry] = {}
        for share in shares:
            faults += share.faults
            finished |= share.finished
        rows = sorted(finished)
        ids = sources.ids
        entries = [finished[row] for row in rows]
        self.outputs.finish(self.journal, [ids[row] for row in rows], entries, faults)
        kept = self.journal.remove(entries)
        if kept:
            note(
                f"the finished graphs of another command, which was stopped, stay in {some(list(map(str, kept)))}; "
                "repeat that command with --resume, or delete them"
            )
        return faults

    def _stamp(self, image: _Due) -> bytes:
        """An image is due again if its photo was replaced, or its drawing removed."""
        return _digest(f"{image.photo_state}, {_state(self.outputs.picture(image.row))}")

    def _stream(
        self, part: GraphSet, rows: Sequence[int], task: UserTask, faults: list[str]
    ) -> Iterator[PredictedGraph]:
        if len(part.y):  # whether boxes fit their images is judged on the whole dataset
            return self._predicted(part, rows, task, faults)
        chunks = part.select(rows).chunks(_OPENED_TOGETHER)
        return chain.from_iterable(self._predicted(chunk, range(len(chunk)), task, faults) for chunk in chunks)

    def _predicted(
        self, graphs: GraphSet, rows: Sequence[int], task: UserTask, faults: list[str]
    ) -> Iterator[PredictedGraph]:
        """The predictions for these rows. An image that cannot be read adds to `faults` instead."""
        graphs, fault_of_row = sized_images(graphs)
        faults.extend(fault_of_row[row] for row in rows if row in fault_of_row)
        usable = graphs.select([row for row in rows if row not in fault_of_row])
        if not len(usable):
            return iter(())
        return self.request.graphs(self.run, usable, task, batch_size=self.batch_size, faults=faults)


def _state(file: Path | str | None) -> str:
    """A text that changes when the file's content does, also behind a link."""
    if file:
        with suppress(OSError, ValueError):
            status = Path(file).stat()
            return f"{status.st_size} {status.st_mtime_ns}"
    return ""


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).hexdigest()[:32].encode()


def _with_progress(graphs: Iterable[PredictedGraph], total: int, whose: str) -> Iterator[PredictedGraph]:
    """Show a bar on a terminal, and a line now and then in a log."""
    last_note = time.monotonic()
    for done, graph in enumerate(progress(graphs, f"Predicting {total:,} images{whose}", total=total), start=1):
        yield graph
        if not notes.is_terminal and time.monotonic() - last_note >= _SECONDS_BETWEEN_NOTES:
            note(f"predicted {done:,} of {total:,} images{whose}")
            last_note = time.monotonic()
