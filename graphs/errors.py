"""The one error that a user's mistake raises."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_FAULTS_LISTED = 50


class InputError(ValueError):
    """Bad input. Its message names the file, place and cause; the command line prints it and exits with 2."""


class DivergedError(InputError):
    """Training met a loss or gradient that is not finite."""


def raise_faults(faults: Sequence[str], title: str) -> None:
    """Raise all faults at once, if there are any. `title`, such as "broken images", follows their number."""
    if len(faults) == 1:
        raise InputError(faults[0])
    if faults:
        unlisted = len(faults) - MAX_FAULTS_LISTED
        lines = [*faults[:MAX_FAULTS_LISTED], *[f"and {unlisted:,} more"] * (unlisted > 0)]
        raise InputError("\n  ".join([f"{len(faults):,} {title}:", *lines]))


def describe(error: "ValidationError") -> str:
    """The first fault of a validation, as `objects[2].box: cause`."""
    fault = error.errors(include_url=False)[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    cause = fault["msg"].removeprefix("Value error, ")
    if place and isinstance(fault["input"], str | int | float):
        cause += f", got {fault['input']!r:.60}"
    return f"{place}: {cause}" if place else cause


def nearest_names(name: str, known: Iterable[str]) -> str:
    """The known names that are spelled most like `name`, for a message."""
    return ", ".join(map(repr, get_close_matches(name, list(known), n=3, cutoff=0)))


def first_unknown(kind: str, names: Iterable[str], known: Collection[str]) -> str | None:
    """A message about the first of `names` that is not known, if there is one."""
    faults = (f"no {kind} {name!r}; nearest: {nearest_names(name, known)}" for name in names if name not in known)
    return next(faults, None)
