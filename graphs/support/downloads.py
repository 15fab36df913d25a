"""The files of a model of the Hugging Face Hub, in the Hub client's cache. What is there needs no request."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from graphs.errors import InputError
from graphs.support.locks import lock

# A run stores the vectors of its own names, and those of new names must come from the same weights.
PINNED_COMMITS = {"sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}


@dataclass(frozen=True)
class Part:
    """The files that one part of a model needs, such as its tokenizer.

    Attributes:
        forms: The sets of files in which the part may come, the preferred one first. One whole set is enough.
        extras: Patterns of further files that belong to the part, if the model has them.
    """

    forms: tuple[tuple[str, ...], ...]
    extras: tuple[str, ...] = ()

    def form_among(self, files: Sequence[str]) -> tuple[str, ...]:
        """The first form that is whole in `files`, or no files if none is."""
        return next((form for form in self.forms if set(form) <= set(files)), ())


CONFIG = Part(forms=(("config.json",),))
IMAGE_PROCESSOR = Part(
    forms=(("preprocessor_config.json",), ("processor_config.json",)),
    extras=("processor_config.json",),
)
TOKENIZER = Part(
    forms=(
        ("tokenizer.json",),
        ("vocab.json", "merges.txt"),
        ("vocab.txt",),
        ("spiece.model",),
        ("spm.model",),
        ("sentencepiece.bpe.model",),
        ("tokenizer.model",),
    ),
    extras=("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "*vocab*", "*.codes"),
)
WEIGHTS = Part(
    forms=(
        ("model.safetensors",),
        ("model.safetensors.index.json",),
        ("pytorch_model.bin",),
        ("pytorch_model.bin.index.json",),
    )
)


def is_commit(revision: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", revision) is not None


def downloaded(name: str, parts: Sequence[Part] = (), *, revision: str | None = None) -> Path:
    """The folder that holds the model's config.json and these `parts`. The folder's name is the commit.

    Args:
        revision: A commit. By default it is the pinned one, or else the one that is on disk, or else the Hub's latest.
    """
    from huggingface_hub.utils import validate_repo_id

    # Both become part of a path, and both may come from a stranger's run.
    validate_repo_id(name)
    if revision is not None and not is_commit(revision):
        raise InputError(f"the revision {revision!r} of the model {name!r} is not a commit of the Hugging Face Hub")

    commit = revision or PINNED_COMMITS.get(name) or _commit_on_disk(name)
    parts = [CONFIG, *parts]
    if commit is None or not all(_holds(_snapshot(name, commit), part) for part in parts):
        commit = _download(name, commit, parts)
    return _snapshot(name, commit)


def _model_cache(name: str) -> Path:
    """The layout below this folder is documented in the Hub client's guide "Understand caching"."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))


def _snapshot(name: str, commit: str) -> Path:
    return _model_cache(name) / "snapshots" / commit


def _commit_on_disk(name: str) -> str | None:
    """The main branch as it was last downloaded, or else the commit that was last downloaded for a run."""
    refs = _model_cache(name) / "refs"
    branches = {path: path.read_text(encoding="utf-8").strip() for path in refs.rglob("*") if path.is_file()}
    if branches.get(refs / "main"):
        return branches[refs / "main"]
    configs = _model_cache(name).glob("snapshots/*/config.json")
    # Another branch may hold another model.
    snapshots = [config.parent for config in configs if config.parent.name not in branches.values()]
    if not snapshots:
        return None
    return max(snapshots, key=lambda folder: folder.stat().st_mtime).name


def _holds(folder: Path, part: Part) -> bool:
    """Merely trying to load a part would not tell: without its files, a tokenizer loads empty."""
    form = part.form_among([file.name for file in folder.glob("*") if file.is_file()])
    return bool(form) and all((folder / shard).is_file() for file in form for shard in _shards(folder / file))


def _shards(file: Path) -> list[str]:
    """The files that an index of weights lists. Any other file lists none."""
    if not file.name.endswith(".index.json"):
        return []
    return sorted(set(json.loads(file.read_bytes())["weight_map"].values()))


def _download(name: str, commit: str | None, parts: Sequence[Part]) -> str:
    """Download what is missing of these parts, and return the commit."""
    from huggingface_hub import constants, hf_hub_download, model_info

    # This request is not repeated, so a Hub that cannot be reached gives its error within the time-out.
    listing = model_info(name, revision=commit, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    files = [file.rfilename for file in listing.siblings or () if "/" not in file.rfilename]
    if not CONFIG.form_among(files):
        raise InputError(f"cannot load the model {name!r}: it has no config.json")

    client_locks = Path(constants.HF_HUB_CACHE, ".locks", _model_cache(name).name)
    client_locks.mkdir(parents=True, exist_ok=True)
    with lock(client_locks / "sgg.lease"):
        # On a disk without flock, the client would wait for ever at a lock that a killed download has left.
        for stale in client_locks.glob("*.lock.soft"):
            stale.unlink(missing_ok=True)
        if commit is None:  # asked for by its branch, the client records which commit that is
            commit = Path(hf_hub_download(name, "config.json")).parent.name
        for part in parts:
            extras = [file for file in files if any(fnmatchcase(file, pattern) for pattern in part.extras)]
            # The files that show a part to be whole come last, so that an interrupted download is taken up again.
            extras.sort(key=lambda file: any(file in form for form in part.forms))
            for file in [*extras, *part.form_among(files)]:
                path = Path(hf_hub_download(name, file, revision=commit))
                for shard in _shards(path):
                    hf_hub_download(name, shard, revision=commit)
    return commit
