"""The `predict` command's work: any number of images, shared among processes, in steps that a kill does not undo."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from graphs.core.graph_set import GraphSet
from graphs.core.records import to_records
from graphs.images.reading import sized_images
from graphs.support.console import note, notes, progress
from sgg.devices import failing_together
from sgg.prediction.journal import Journal, Place
from sgg.prediction.outputs import Outputs
from sgg.prediction.predicted import PredictedGraph, Predicts, Request
from sgg.prediction.sources import Sources, chosen_task
from sgg.settings.choices import Task

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_OPENED_TOGETHER = 4096
_SECONDS_BETWEEN_NOTES = 60


@dataclass(frozen=True)
class Job:
    """`recipe` tells what else a graph depends on: the run's weights, and how it was loaded."""

    run: Predicts
    recipe: str
    request: Request
    task: Task | None
    sure: bool
    batch_size: int

    def deliver(
        self, given: Sources, outputs: Outputs, journal: Journal, *, resume: bool, fabric: "Fabric | None"
    ) -> list[str]:
        """Returns, in the first process, a message for each image that is left out."""
        rank, processes = (fabric.global_rank, fabric.world_size) if fabric else (0, 1)
        if journal.earlier and not resume and rank == 0:
            note("starting anew, although an earlier command was stopped; --resume would take up its work")
        notes.quiet = False  # from here on, each process has its own images to tell of
        with failing_together(fabric):
            share = self._share(given, outputs, journal, resume=resume, rank=rank, processes=processes)
        shares = [share] * processes
        if processes > 1:
            torch.distributed.all_gather_object(shares, share)
        if rank > 0:
            return []
        faults = [*given.faults, *(fault for _, own in shares for fault in own)]
        ids, places = given.ids, {row: place for own, _ in shares for row, place in own.items()}
        rows = sorted(places)
        outputs.finish(journal, [ids[row] for row in rows], [places[row] for row in rows], faults)
        if places:
            journal.remove()
        return faults

    def _share(
        self, given: Sources, outputs: Outputs, journal: Journal, *, resume: bool, rank: int, processes: int
    ) -> tuple[dict[int, Place], list[str]]:
        """Predict every `processes`-th image. Returns where the journal has each, by its row among all images."""
        earlier = journal.places() if resume else {}
        places: dict[int, Place] = {}
        due: dict[str, tuple[int, bytes]] = {}
        faults: list[str] = []
        streams, first = [], 0
        for part in given.parts:
            task, rows = chosen_task(part, self.task, tell=rank == 0), []
            recipe = f"{self.recipe} {self.request} {task} {self.sure} {outputs.kinds}"
            for index, record in enumerate(to_records(part)):
                if (row := first + index) % processes == rank:
                    digest = _digest(json.dumps([recipe, record]).encode(), record.get("image"))
                    if earlier and (place := earlier.pop(_digest(digest, outputs.picture(row)), None)):
                        places[row] = place
                    else:
                        due[record["id"]] = row, digest
                        rows.append(index)
            streams.append(self._graphs(part, rows, task, faults))
            first += len(part)
        earlier.clear()
        whose = f" in the first of {processes} processes" * (processes > 1)
        if resume and rank == 0:
            note(f"resuming: {len(places):,} images are done as now asked, and {len(due):,} are left{whose}")

        graphs: Iterable[PredictedGraph] = chain.from_iterable(streams)
        if rank == 0 and (outputs.target or any(outputs.kinds)):  # otherwise the graphs themselves show the progress
            graphs = _with_progress(graphs, len(due), whose)
        for graph in graphs:
            row, digest = due.pop(graph.image_id)
            outputs.show(row, graph, prints=rank == 0)
            fields = outputs.fields(graph.sure() if self.sure else graph)
            places[row] = journal.add(_digest(digest, outputs.picture(row)), fields)
        return places, faults

    def _graphs(self, part: GraphSet, rows: Sequence[int], task: Task, faults: list[str]) -> Iterator[PredictedGraph]:
        def predicted(graphs: GraphSet, rows: Iterable[int]) -> Iterator[PredictedGraph]:
            graphs, broken = sized_images(graphs)
            rows = list(rows)
            faults.extend(broken[row] for row in rows if row in broken)
            if not (usable := graphs.select([row for row in rows if row not in broken])):
                return iter(())
            return self.request.graphs(self.run, usable, task, batch_size=self.batch_size, faults=faults)

        if len(part.y):  # whether boxes fit their images is judged on the whole dataset
            return predicted(part, rows)
        chunks = part.select(rows).chunks(_OPENED_TOGETHER)
        return chain.from_iterable(predicted(chunk, range(len(chunk))) for chunk in chunks)


def _digest(content: bytes, file: Path | str | None) -> bytes:
    """It changes when the file does: a photo that was replaced, or a drawing that was removed, is due again."""
    with suppress(OSError, ValueError):
        if file:
            status = Path(file).stat()
            content += f" {status.st_size} {status.st_mtime_ns}".encode()
    return hashlib.sha256(content).hexdigest()[:32].encode()


def _with_progress(graphs: Iterable[PredictedGraph], total: int, whose: str) -> Iterator[PredictedGraph]:
    """A bar on a terminal, and a line now and then in a log."""
    told = time.monotonic()
    for done, graph in enumerate(progress(graphs, f"Predicting {total:,} images{whose}", total=total), start=1):
        yield graph
        if not notes.is_terminal and time.monotonic() - told >= _SECONDS_BETWEEN_NOTES:
            note(f"predicted {done:,} of {total:,} images{whose}")
            told = time.monotonic()
