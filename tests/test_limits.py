"""Input past a stated limit is refused before it costs memory."""

import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from graphs.datasets.graph_file import MAX_LINE_LENGTH
from sgg.data.inputs import MAX_OBJECTS

PROGRAM = """
import resource, sys
from pathlib import Path
from graphs import InputError, read_graphs
from graphs.images.reading import read_image
from sgg.data.inputs import refuse_crowded

held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 2**28,) * 2)
for name in sys.argv[1:]:
    try:
        read_image(name) if name.endswith(".png") else refuse_crowded(read_graphs(name))
    except InputError as error:
        print(error)
"""


def png_header(width, height):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0" * 99))
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_is_refused_within_256_megabytes(tmp_path):
    crowd = {"id": "1", "objects": [{"box": [0, 0, 9, 9]}] * 50_000}
    files = {
        "large.png": (png_header(11_000, 11_000), "limit of 120,000,000 pixels"),
        "huge.png": (png_header(10**6, 10**6), "limit of 120,000,000 pixels"),
        "long.jsonl": (b'{"id": "', f"line 1: longer than the limit of {MAX_LINE_LENGTH:,}"),
        "deep.jsonl": (b'{"id": "1", "note": ' + b"[" * 10**6, "line 1: not valid JSON: recursion limit"),
        "crowd.jsonl": (json.dumps(crowd).encode(), f"50,000 objects, and the limit is {MAX_OBJECTS}"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "long.jsonl").open("ab") as file:
        file.truncate(2**31)  # sparse

    command = [sys.executable, "-c", PROGRAM, *(tmp_path / name for name in files)]
    messages = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()

    assert [cause in message for message, (_, cause) in zip(messages, files.values(), strict=True)] == [True] * 5, (
        messages
    )
