"""The .npz file of `predict --features`, whose rows wait on disk and not in memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from torch import Tensor

from graphs.support.files import atomic


def write_features(path: Path, ids: Sequence[str], graphs: Iterable[Mapping[str, Tensor]]) -> None:
    """Each graph has its `x`, `edge_attr` and `edge_index`."""
    node_ptr, edge_ptr, widths = [0], [0], {"x": 0, "edge_attr": 0}
    with atomic(path) as scratch, ExitStack() as stack:
        spools = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for name in (*widths, "edge_index")
        }
        for graph in graphs:
            for name, width in widths.items():
                spools[name].write(graph[name].float().numpy().tobytes())
                widths[name] = max(width, graph[name].size(1))  # 0 without objects
            spools["edge_index"].write((graph["edge_index"].T + node_ptr[-1]).numpy().tobytes())
            node_ptr.append(node_ptr[-1] + len(graph["x"]))
            edge_ptr.append(edge_ptr[-1] + len(graph["edge_attr"]))

        np.savez(scratch, id=ids, node_ptr=node_ptr, edge_ptr=edge_ptr)
        layouts = {
            "x": ("<f4", False, (node_ptr[-1], widths["x"])),
            "edge_attr": ("<f4", False, (edge_ptr[-1], widths["edge_attr"])),
            "edge_index": ("<i8", True, (2, edge_ptr[-1])),
        }
        with zipfile.ZipFile(scratch, "a") as archive:
            for name, spool in spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    header = dict(zip(("descr", "fortran_order", "shape"), layouts[name], strict=True))
                    np.lib.format.write_array_header_1_0(entry, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, entry)
