"""Of two commands on one output, one writes it, and the other keeps its result under another name and says so."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

from graphs.errors import InputError
from graphs.support.files import PLACERS, atomic_folder, write_text
from graphs.support.outputs import claimed


@contextmanager
def started(path, force=False):
    """A command that has claimed `path`. It yields the function by which it writes, as if in a process of its own."""
    with claimed([path], command="draw", force=force):
        own = dict(PLACERS)

        def write(text):
            with patch.dict(PLACERS, own):
                write_text(path, text)

        yield write


def results(folder, pattern):
    """The output's content, and then that of the results that were kept beside it."""
    paths = [folder / pattern, *folder.rglob(f"new-*{Path(pattern).suffix}"), *folder.rglob("new-*/a.txt")]
    return [path.read_text(encoding="utf-8") for path in paths]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("has_earlier_result", [False, True])
@pytest.mark.parametrize("has_links", [False, True])
def test_the_later_command_replaces_nothing(force, has_earlier_result, has_links, tmp_path):
    path = tmp_path / "a.txt"
    with nullcontext() if has_links else patch.object(Path, "hardlink_to", side_effect=PermissionError):
        if has_earlier_result:
            with started(path) as write:
                write("old")
        with started(path, force) as write_late, started(path, force) as write_early:
            write_early("one")
            with pytest.raises(InputError, match=r"while this command ran, and stays; the result is in .*new-"):
                write_late("two")
        assert results(tmp_path, "a.txt") == ["one", "two"]

        with started(path) as write:
            write("next")
    assert results(tmp_path, "a.txt") == ["next", "two"]


def test_a_command_that_comes_between_the_other_s_last_look_and_its_rename_loses_nothing(tmp_path):
    path = tmp_path / "a.txt"
    write_text(path, "old")
    rename = Path.replace

    with started(path, force=True) as write_first, started(path, force=True) as write_second:

        def overtaken(source, target):
            with patch.object(Path, "replace", rename), pytest.raises(InputError, match="while this command ran"):
                write_second("two")
            return rename(source, target)

        with patch.object(Path, "replace", overtaken):
            write_first("one")

    assert results(tmp_path, "a.txt") == ["one", "two"]


def test_equal_results_are_no_conflict_and_a_command_may_write_its_file_again(tmp_path):
    with started(tmp_path / "a.txt") as write_first, started(tmp_path / "a.txt") as write_second:
        write_first("same")
        write_second("same")
        write_first("later")
        write_first("last")

    assert results(tmp_path, "a.txt") == ["last"]


def test_a_result_is_kept_if_another_program_holds_the_file_open_on_windows(tmp_path):
    write_text(tmp_path / "a.txt", "old")

    with (
        started(tmp_path / "a.txt", force=True) as write,
        patch.object(Path, "replace", side_effect=PermissionError),
        pytest.raises(InputError, match="open in another program"),
    ):
        write("new")

    assert results(tmp_path, "a.txt") == ["old", "new"]


@pytest.mark.parametrize(("force", "earlier"), [(False, None), (True, None), (True, "old")])
def test_the_later_command_on_a_folder_replaces_nothing(force, earlier, tmp_path):
    folder = tmp_path / "out"
    if earlier:
        write_text(folder / "a.txt", earlier)

    with pytest.raises(InputError, match="while this command ran"), atomic_folder(folder, force=force) as late:
        write_text(late / "a.txt", "two")
        with atomic_folder(folder, force=force) as early:
            write_text(early / "a.txt", "one")
            began = late.stat().st_mtime_ns
            while early.stat().st_mtime_ns <= began:  # until the disk's clock has ticked
                os.utime(early)
            os.utime(early / "a.txt", (0, 0))  # it may have been made long before it is moved

    assert results(tmp_path, "out/a.txt") == ["one", "two"]


def test_a_command_keeps_out_of_a_folder_that_another_is_filling(tmp_path):
    rename = Path.replace
    second = atomic_folder(tmp_path, force=True)
    write_text(second.__enter__() / "a.txt", "two")

    def overtaken(source, target):
        if target == tmp_path / "a.txt":
            with patch.object(Path, "replace", rename), pytest.raises(InputError, match="while this command ran"):
                second.__exit__(None, None, None)
        return rename(source, target)

    with patch.object(Path, "replace", overtaken), atomic_folder(tmp_path, force=True) as first:
        write_text(first / "a.txt", "one")

    assert results(tmp_path, "a.txt") == ["one", "two"]


def test_force_replaces_a_file_that_is_dated_in_the_future(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    os.utime(tmp_path / "a.txt", (2**32, 2**32))

    with atomic_folder(tmp_path, force=True) as scratch:
        write_text(scratch / "a.txt", "new")

    assert results(tmp_path, "a.txt") == ["new"]
