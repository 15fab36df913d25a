import json
from unittest.mock import Mock

import pytest
from huggingface_hub.utils import hf_raise_for_status
from transformers import AutoModel
from transformers.utils import logging
from transformers.utils.hub import httpx

from graphs.errors import InputError
from graphs.support.hub import loading, pretrained
from graphs.text.word_vectors import embed_names
from plausibility.language_model import LanguageModel


def answer(code):
    """What the Hub's client raises for a made-up 401. Nothing is sent."""
    request = httpx.Request("HEAD", "https://hub.invalid/some/model/resolve/main/config.json")
    hf_raise_for_status(httpx.Response(401, headers={"X-Error-Code": code}, request=request))


@pytest.mark.parametrize(("code", "cause"), [("GatedRepo", "it is gated"), ("RepoNotFound", "check its spelling")])
def test_a_refusal_gives_its_cause_also_when_transformers_wraps_it(code, cause, tmp_path):
    def wrapped(*_, **__):
        try:
            answer(code)
        except OSError as error:
            raise OSError("Something went wrong.") from error

    with pytest.raises(InputError, match=cause), loading("some/model"):
        answer(code)
    with pytest.raises(InputError, match=cause):
        pretrained(Mock(__name__="Model", from_pretrained=wrapped), str(tmp_path))


def test_a_time_out_is_a_message():
    with (
        pytest.raises(InputError, match=r"'some/model': the connection .* failed \(ReadTimeout"),
        loading("some/model"),
    ):
        raise httpx.ReadTimeout("")


@pytest.mark.parametrize(
    "load", [lambda name: pretrained(AutoModel, name), lambda name: embed_names(["cup"], f"hf:{name}"), LanguageModel]
)
def test_a_model_s_own_code_is_neither_run_nor_offered(tmp_path, monkeypatch, load):
    kinds = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForMaskedLM"], "own.Own")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": kinds}), encoding="utf-8")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()", encoding="utf-8")
    monkeypatch.setattr("builtins.input", asked := Mock(return_value="n"))

    with pytest.raises(InputError, match="cannot load the model"):
        load(str(tmp_path))

    assert (asked.called, (tmp_path / "ran").exists()) == (False, False)


def test_transformers_stays_quiet_until_the_last_of_overlapping_loads_ends():
    before = logging.get_verbosity()
    first, second = loading("a/model"), loading("another/model")

    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    meanwhile = logging.get_verbosity()
    second.__exit__(None, None, None)

    assert (meanwhile, logging.get_verbosity()) == (logging.ERROR, before)
