"""The .npz file of `predict --features`, whose rows wait on disk and not in memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from torch import Tensor

from graphs.core.graph_set import GraphSet
from graphs.support.console import note
from graphs.support.files import atomic


class FeatureFile:
    def __init__(self, spools: dict[str, IO[bytes]]) -> None:
        self._spools = spools
        self._widths = {"x": 0, "edge_attr": 0}
        self._ids: list[str] = []
        self._node_ptr, self._edge_ptr = [0], [0]

    def add(self, graphs: GraphSet, x: Tensor, edge_attr: Tensor) -> None:
        rows = {"x": x.float(), "edge_attr": edge_attr.float(), "edge_index": graphs.edge_index.T + self._node_ptr[-1]}
        for name, spool in self._spools.items():
            spool.write(rows[name].numpy().tobytes())
        self._widths = {
            name: max(width, rows[name].size(1)) for name, width in self._widths.items()
        }  # 0 without objects
        self._ids += graphs.image_id
        self._node_ptr += (graphs.node_ptr[1:] + self._node_ptr[-1]).tolist()
        self._edge_ptr += (graphs.edge_ptr[1:] + self._edge_ptr[-1]).tolist()

    def _write(self, path: Path) -> None:
        nodes, edges = self._node_ptr[-1], self._edge_ptr[-1]
        np.savez(path, id=self._ids, node_ptr=self._node_ptr, edge_ptr=self._edge_ptr)
        layouts = {
            "x": ("<f4", False, (nodes, self._widths["x"])),
            "edge_attr": ("<f4", False, (edges, self._widths["edge_attr"])),
            "edge_index": ("<i8", True, (2, edges)),
        }
        with zipfile.ZipFile(path, "a") as archive:
            for name, spool in self._spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    header = dict(zip(("descr", "fortran_order", "shape"), layouts[name], strict=True))
                    np.lib.format.write_array_header_1_0(entry, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, entry)


@contextmanager
def feature_file(path: Path) -> Iterator[FeatureFile]:
    with atomic(path) as scratch, ExitStack() as stack:
        names = "x", "edge_attr", "edge_index"
        yield (
            file := FeatureFile({name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in names})
        )
        file._write(scratch)
    note(f"wrote a vector for each object and relation to {path}")
