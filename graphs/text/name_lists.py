"""Files that list classes or predicates: one name a line, or the `names` of YOLO's data.yaml."""

import re
from pathlib import Path

import yaml

from graphs.core.vocabulary import name_key
from graphs.errors import InputError

MAX_LENGTH = 2**22
_QUOTED = re.compile(r'"((?:[^"]|"")*)"' r"|'([^']*)'|“([^”]*)”")
_NAMES_KEY = re.compile(r"^names *:", re.MULTILINE)
_BULLET = r"[-*•–]\s"
_PUNCTUATED_NUMBER = r"\d+( *[:.),;=\t]| +- )(?!\d)"  # no digit follows, so that "16:9 screen" stays whole
_BRACKETED_NUMBER = r"[(\[]\d+[)\]]"
_MARKER = re.compile(rf"({_BULLET}|{_PUNCTUATED_NUMBER}|{_BRACKETED_NUMBER})\s*")
_BARE_NUMBER = re.compile(r"(\d{1,9}) +(.+)")
_COMMENT = re.compile(r"\s# .*")
# Several names, a key with its value, a heading, a piece of a nested format, or a quote that stays open.
_NOT_ONE_NAME = re.compile(r"[,;\t\0]|:( |$)|[\[{]$|^\"[^\"]*$")


def read_names(path: Path | str) -> list[str]:
    """The names in the file's order, each once, in its first spelling."""
    text = _read_text(path)
    is_bracketed = text.lstrip().startswith(("[", "{")) and text.rstrip().endswith(("]", "}"))
    spellings = _yaml_names(text, path) if is_bracketed or _NAMES_KEY.search(text) else _names_by_line(text, path)
    names: dict[str, str] = {}
    for spelling in spellings:
        name = " ".join(spelling.split())
        if name:
            names.setdefault(name_key(name), name)
    if not names:
        raise InputError(f"{path} lists no name")
    return list(names.values())


def _read_text(path: Path | str) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_LENGTH + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, with one name a line") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give a text file with one name a line") from None
    if len(text) > MAX_LENGTH:
        raise InputError(f"{path}: longer than the limit of {MAX_LENGTH:,} characters")
    return text


def _names_by_line(text: str, path: Path | str) -> list[str]:
    lines = [line.strip().strip(",; \t") for line in text.split("\n")]  # without a spreadsheet's empty cells
    entries = {number: line for number, line in enumerate(lines, start=1) if line and not _is_remark(line)}
    marked = _after_markers(entries) or _after_bare_numbers(entries, path)
    is_marked_list = 2 * len(marked) > len(entries)
    names = []
    for number, entry in entries.items():
        if is_marked_list and number not in marked:
            raise InputError(
                f"{path}, line {number}: {entry!r:.60} has no number or bullet, as the other lines do; "
                "remove it if it is a title"
            )
        name = marked.get(number, entry)
        if not _QUOTED.fullmatch(name):
            name = _COMMENT.sub("", name).rstrip()
        quoted = _QUOTED.fullmatch(name)
        if quoted:
            name = "".join(quoted.groups("")).replace('""', '"')
        elif _NOT_ONE_NAME.search(name):
            raise InputError(
                f"{path}, line {number}: {entry!r:.60} is not one name; write one a line, without a heading, "
                "and in quotes if it holds a comma or a colon"
            )
        names.append(name)
    return names


def _is_remark(line: str) -> bool:
    """Whether a line is a comment, a Markdown fence, a rule or an empty bullet."""
    return line.startswith(("# ", "```")) or not line.strip("-#")


def _after_markers(entries: dict[int, str]) -> dict[int, str]:
    """The names on the lines that start with a bullet, or with a number and its punctuation."""
    markers = {line: _MARKER.match(entry) for line, entry in entries.items()}
    return {line: entries[line][marker.end() :] for line, marker in markers.items() if marker}


def _after_bare_numbers(entries: dict[int, str], path: Path | str) -> dict[int, str]:
    """The names of a list such as `0 person`, `1 car`. In `2 wheeler`, `3 wheeler`, the numbers are part of them."""
    matches = {line: _BARE_NUMBER.fullmatch(entry) for line, entry in entries.items()}
    names = {line: match[2] for line, match in matches.items() if match}
    numbers = [int(match[1]) for match in matches.values() if match]
    is_numbered = len(names) >= 2 and 2 * len(names) > len(entries)
    numbers_tell_names_apart = 2 * len(set(names.values())) <= len(names)
    if not is_numbered or numbers_tell_names_apart:
        return {}
    if numbers[0] > 1 or numbers != sorted(set(numbers)):
        line = min(names)
        raise InputError(
            f"{path}, line {line}: the lines start with numbers, as {entries[line]!r:.60} does; "
            "remove the numbers, or put the names in quotes if the numbers belong to them"
        )
    return names


def _yaml_names(text: str, path: Path | str) -> list[str]:
    """The names of a YAML or JSON list, or of a mapping from numbers. Either may stand under the key `names`."""
    try:
        # Nodes keep their text, where loading would make booleans of the names "on" and "off".
        node = yaml.compose(text.replace("\t", " "), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: it looks like YAML or JSON, but is not valid; write one name a line") from None
    if isinstance(node, yaml.MappingNode):
        node = next((value for key, value in node.value if key.value == "names"), node)

    if isinstance(node, yaml.SequenceNode):
        items = node.value
    elif isinstance(node, yaml.MappingNode) and all(_is_number(key) for key, _ in node.value):
        items = [value for _, value in node.value]
    else:
        raise InputError(f"{path}, line {node.start_mark.line + 1}: not a list of names; write one name a line")
    for item in items:
        if not isinstance(item, yaml.ScalarNode):
            raise InputError(f"{path}, line {item.start_mark.line + 1}: an entry is not one name; write one a line")
    return [item.value for item in items]


def _is_number(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value.isdecimal()
