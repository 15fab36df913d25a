import os
import subprocess
import sys

import run
from graphs import from_records, write_graphs
from graphs.support.console import note, notes, print_table, results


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


def test_a_title_wider_than_its_table_stays_on_one_line(capsys):
    title = "holidays/2023/a long walk on the beach " * 3 + "17"

    print_table(["a"], [["b"]], title=title)

    assert capsys.readouterr().out.splitlines() == [title, "a", "b"]


def test_further_processes_keep_their_notes_but_tell_their_errors(cli, tmp_path, monkeypatch):
    write_graphs(from_records([{"id": "1", "objects": [{"label": "cup", "box": [0, 0, 9, 9]}]}]), tmp_path / "a.jsonl")
    monkeypatch.setattr(notes, "quiet", False)  # so that it is put back

    monkeypatch.setenv("LOCAL_RANK", "0")
    assert "has no splits" in cli("stats", tmp_path / "a.jsonl").err
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert cli("stats", tmp_path / "a.jsonl").err == ""
    assert cli("stats", tmp_path / "absent.jsonl").err.startswith("error:")
