import hashlib
import io
import json
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos and annotations, which is not part of the project."""
    folder = Path(os.environ.get("SGG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: SGG_TEST_DATA names its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    with patch.dict(os.environ, SGG_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session", autouse=True)
def brief_judges():
    """With default settings, even the smallest dataset's judge would train for half a minute."""
    with patch("sgg.training.judging.train._FEWEST_STEPS", 3):
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in this process."""

    def call(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            patch.object(sys, "argv", ["sgg", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            run.main()
        return Outcome(stop.value.code or 0, out.getvalue(), err.getvalue())

    return call


@pytest.fixture(scope="session")
def save_bert():
    """Saves a narrow BERT with random weights, which knows three words, in a folder."""

    def save(folder, *, seed=0, **options):
        import torch
        from transformers import BertConfig, BertForMaskedLM, BertTokenizer

        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "traffic", "light", "sock"]
        BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
        torch.manual_seed(seed)
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        BertForMaskedLM(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder, **options)
        return folder

    return save


@dataclass
class PretendHub:
    """Answers the Hub's client in place of the network."""

    cache: Path
    main: dict[str, str] = field(default_factory=dict)  # each model's latest commit
    folders: dict[str, Path] = field(default_factory=dict)  # each commit's files
    requests: list[str] = field(default_factory=list)
    is_reachable: bool = True

    def publish(self, name, folder, commit=None):
        self.main[name] = commit or hashlib.sha1(str(folder).encode()).hexdigest()
        self.folders[self.main[name]] = folder
        return self.main[name]

    def disconnect(self):
        self.is_reachable = False
        self.requests.clear()

    def answer(self, request):
        from transformers.utils.hub import httpx

        self.requests.append(request.url.path)
        if not self.is_reachable:
            raise httpx.ConnectError("unreachable", request=request)
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(?:revision|resolve)/(\w+))?(?:/(.+))?"
        match = re.fullmatch(pattern, request.url.path)
        if not match or match[1] not in self.main:
            return httpx.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        name, revision, file = match.groups()
        commit = self.main[name] if revision in (None, "main") else revision
        if file is None:
            files = [{"rfilename": path.name} for path in self.folders[commit].iterdir()]
            return httpx.Response(200, json={"id": name, "sha": commit, "siblings": files})
        if not (self.folders[commit] / file).is_file():
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = (self.folders[commit] / file).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        return httpx.Response(200, headers=headers, content=content)


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """A Hugging Face Hub without models, and an empty cache of downloads. No request leaves the process."""
    from huggingface_hub import set_client_factory
    from huggingface_hub.utils._http import default_client_factory
    from transformers.utils.hub import httpx

    pretended = PretendHub(tmp_path_factory.mktemp("hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(pretended.cache))
    set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(pretended.answer)))
    yield pretended
    set_client_factory(default_client_factory)
