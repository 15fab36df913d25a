"""Loading pretrained models quietly, with one message when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphs.errors import InputError


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wrap the calls that load the model `name` from the Hugging Face Hub or a folder."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {name!r}: {cause}") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
