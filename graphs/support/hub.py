"""Loading pretrained models quietly, with one message when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphs.errors import InputError


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """What a class of transformers makes of the model `name`. Code that comes with a model is never run."""
    with loading(name):
        return kind.from_pretrained(name, trust_remote_code=False, **options)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wrap the calls that load the model `name` from the Hugging Face Hub or a folder."""
    from huggingface_hub.errors import HTTPError  # of its HTTP client, whichever that is; a time-out is no OSError
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, HTTPError) as error:
        raise InputError(f"cannot load the model {name!r}: {_cause(error)}") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _cause(error: BaseException) -> str:
    """The Hub's errors begin with a bare status, and transformers wraps them in its own."""
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HTTPError, RepositoryNotFoundError

    for link in (error, error.__cause__):
        if isinstance(link, GatedRepoError):
            return "it is gated: accept its terms on its Hugging Face page, then log in with `hf auth login`"
        if isinstance(link, RepositoryNotFoundError):
            return "no folder and no Hugging Face model has this name; check its spelling, or log in if it is private"
        if isinstance(link, HfHubHTTPError):
            return " ".join(str(link).split())
    if isinstance(error, HTTPError):
        return f"the connection to the Hugging Face Hub failed ({type(error).__name__}: {error}); try again"
    if "trust_remote_code" in str(error):
        return "it needs its own Python code, which is never run"
    return str(error).strip().partition("\n")[0]
