"""Text files with one class or predicate a line."""

import re
from pathlib import Path

from graphs.core.vocabulary import name_key
from graphs.errors import InputError

MAX_LENGTH = 2**22
_QUOTED = re.compile(r'"((?:[^"]|"")*)"' r"|'([^']*)'|“([^”]*)”")


def read_names(path: Path | str) -> list[str]:
    """The names in the file's order, each once, in its first spelling."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_LENGTH + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, with one name a line") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a text file with one name a line") from None
    if len(text) > MAX_LENGTH:
        raise InputError(f"{path}: longer than the limit of {MAX_LENGTH:,} characters")
    names: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        name = line.strip().strip(",; \t")  # a spreadsheet's empty cells
        if quoted := _QUOTED.fullmatch(name):
            name = "".join(quoted.groups("")).replace('""', '"')
        elif name.startswith("# "):
            continue
        elif re.search(r"[,;\t\0]|^[\[{]$", name):
            raise InputError(
                f"{path}, line {number}: {name!r:.60} is not one name; write one a line, in quotes if it holds a comma"
            )
        if name := " ".join(name.split()):
            names.setdefault(name_key(name), name)
    if not names:
        raise InputError(f"{path} lists no name")
    return list(names.values())
