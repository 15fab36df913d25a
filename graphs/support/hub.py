"""Loading pretrained models quietly, with one message when that fails."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphs.errors import InputError
from graphs.support.downloads import IMAGE_PROCESSOR, TOKENIZER, WEIGHTS, Part, downloaded

# Before a name, this says that the published model is meant, even if a file or folder here has the same name.
# A run's names get it, because a stranger's run must not make us read this machine's files.
PUBLISHED = "published:"

# While transformers builds a model, it replaces functions and defaults of torch for the whole process.
_ONE_AT_A_TIME = threading.RLock()


def is_folder(name: str) -> bool:
    """Whether the model `name` is a folder on this machine, and not a model of the Hub."""
    return not name.startswith(PUBLISHED) and Path(name).is_dir()


def model_folder(name: str, *parts: Part, revision: str | None = None) -> Path:
    """The folder `name`, or the one into which these parts of the Hub's model `name` are downloaded."""
    if is_folder(name):
        return Path(name)
    with loading(name):
        return downloaded(name.removeprefix(PUBLISHED), parts, revision=revision)


def pretrained(kind: Any, name: str, *, revision: str | None = None, **options: Any) -> Any:
    """What a class of transformers makes of the model `name`. Code that comes with a model is never run."""
    # Given the Hub's name, transformers would ask the Hub for news, and would prefer a folder of that name.
    folder = model_folder(name, *_parts_read_by(kind), revision=revision)
    with loading(name), _ONE_AT_A_TIME:
        return kind.from_pretrained(str(folder), trust_remote_code=False, **options)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wrap the calls that load the model `name`. Any number of threads may do so at once."""
    from huggingface_hub.errors import HTTPError  # of its HTTP client, whichever that is; a time-out is no OSError

    try:
        with _QUIET:
            yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, HTTPError) as error:
        raise InputError(f"cannot load the model {name.removeprefix(PUBLISHED)!r}: {_cause(error)}") from None


def _parts_read_by(kind: Any) -> list[Part]:
    """The classes of transformers say in their names what they load."""
    if kind.__name__.endswith("Config"):
        return []
    if kind.__name__.endswith("Tokenizer"):
        return [TOKENIZER]
    if kind.__name__.endswith("ImageProcessor"):
        return [IMAGE_PROCESSOR]
    if kind.__name__.endswith("Processor"):
        return [TOKENIZER, IMAGE_PROCESSOR]
    return [WEIGHTS]


class _Quiet:
    """Silences transformers, whose settings all threads share, from when the first enters until the last leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries = 0

    def __enter__(self) -> None:
        from transformers.utils import logging

        with self._lock:
            if self._entries == 0:
                self._verbosity = logging.get_verbosity()
                self._had_bars = logging.is_progress_bar_enabled()
                logging.set_verbosity_error()
                logging.disable_progress_bar()
            self._entries += 1

    def __exit__(self, *_: object) -> None:
        from transformers.utils import logging

        with self._lock:
            self._entries -= 1
            if self._entries == 0:
                logging.set_verbosity(self._verbosity)
                if self._had_bars:
                    logging.enable_progress_bar()


_QUIET = _Quiet()


def _cause(error: BaseException) -> str:
    """The Hub's errors begin with a bare status, and transformers wraps them in its own."""
    from huggingface_hub.errors import (
        GatedRepoError,
        HfHubHTTPError,
        HTTPError,
        OfflineModeIsEnabled,
        RepositoryNotFoundError,
    )

    for link in (error, error.__cause__):
        if isinstance(link, GatedRepoError):
            return "it is gated: accept its terms on its Hugging Face page, then log in with `hf auth login`"
        if isinstance(link, RepositoryNotFoundError):
            return "no folder and no Hugging Face model has this name; check its spelling, or log in if it is private"
        if isinstance(link, HfHubHTTPError):
            return " ".join(str(link).split())
    if isinstance(error, HTTPError):
        return f"the connection to the Hugging Face Hub failed ({type(error).__name__}: {error}); try again"
    if isinstance(error, OfflineModeIsEnabled):
        return "it is not downloaded, and $HF_HUB_OFFLINE forbids the download"
    if "trust_remote_code" in str(error):
        return "it needs its own Python code, which is never run"
    return str(error).strip().partition("\n")[0]
