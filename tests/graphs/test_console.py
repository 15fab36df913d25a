import os
import subprocess
import sys

import run
from graphs import from_records, write_graphs
from graphs.support.console import note, print_table, results


def test_a_label_that_the_locale_cannot_spell_is_escaped(tmp_path):
    graph = {"id": "1", "split": "train", "objects": [{"label": "café", "box": [0, 0, 9, 9]}]}
    write_graphs(from_records([graph]), tmp_path / "graphs.jsonl")

    command = [sys.executable, run.__file__, "stats", tmp_path]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)

    assert (done.returncode, rb"caf\xe9" in done.stdout) == (0, True)


def test_control_characters_are_spelled_out_wherever_they_are_printed(capsys):
    label = "猫\x1b[2J\x9b\r\x07\u202e"

    note(label)
    results.print(label)
    print_table([label], [[label]], title=label)

    printed = "".join(capsys.readouterr())
    assert printed.split() == [r"猫\x1b[2J\x9b\r\x07\u202e"] * 5
