"""What is downloaded needs no request."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer

import sgg
from graphs import InputError, embed_names
from graphs.support.downloads import PINNED_COMMITS
from graphs.support.hub import PUBLISHED, pretrained
from plausibility.language_model import LanguageModel
from sgg.features.backbone import Backbone, Framing
from sgg.features.detector import Detector
from sgg.features.owl.detector import OpenDetector
from sgg.features.pretrained import Pretrained
from sgg.settings.choices import MINILM

NAME = "some/model"


def result_of(model):
    return model([model.prepare(Image.radial_gradient("L").convert("RGB"))], torch.device("cpu"))


@pytest.fixture
def bert(tmp_path, save_bert):
    return save_bert(tmp_path / "bert")


@pytest.fixture
def sharded_bert(tmp_path, save_bert):
    return save_bert(tmp_path / "bert", max_shard_size="8KB")


@pytest.fixture
def timm_model(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path / "timm", safe_serialization=True)
    return tmp_path / "timm"


@pytest.mark.parametrize(
    ("files", "use"),
    [
        ("bert", lambda name: embed_names(["sock", "light"], f"hf:{name}")),
        ("sharded_bert", lambda name: LanguageModel(name)._model.state_dict()),
        ("tiny_owl", lambda name: result_of(OpenDetector(name, Framing(64)))),
        ("tiny_detector", lambda name: result_of(Detector(name, side=64))),
        ("tiny_backbone", lambda name: result_of(Backbone(name, Framing(64)))),
        ("timm_model", lambda name: result_of(Backbone(name, Framing(64)))),
    ],
)
def test_a_downloaded_model_needs_no_request_and_no_cache_of_ours(files, use, hub, request, monkeypatch):
    monkeypatch.setenv("SGG_CACHE_GB", "0")
    folder = request.getfixturevalue(files)
    hub.publish(NAME, folder)
    online = use(NAME)
    hub.disconnect()

    offline = use(NAME)

    assert hub.requests == []
    torch.testing.assert_close([online, offline], [use(str(folder))] * 2)


def test_training_starts_offline_on_a_model_that_was_downloaded_for_a_run(hub, tiny_owl, on_owl, toy, tmp_path):
    commit = hub.publish(NAME, tiny_owl)
    result_of(OpenDetector(NAME, Framing(64), revision=commit))
    hub.disconnect()

    sgg.train(toy, tmp_path / "run", on_owl.updated({"backbone": NAME, "detector": NAME, "epochs": 1}))

    assert (sgg.load(tmp_path / "run").description.backbone_revision, hub.requests) == (commit, [])


def test_another_branch_on_disk_is_not_taken_for_the_model(hub, bert, tiny_owl):
    other = hub.publish(NAME, bert)
    assert Pretrained(NAME).revision == other
    (ref,) = hub.cache.glob("*/refs/main")
    ref.rename(ref.with_name("experiment"))

    assert hub.publish(NAME, tiny_owl) == Pretrained(NAME).revision


@pytest.mark.parametrize("lost", ["tokenizer.json", "model-00002-*"])
def test_a_download_that_was_interrupted_is_completed(lost, hub, sharded_bert):
    def loaded():
        return pretrained(AutoTokenizer, NAME).tokenize("sock"), pretrained(AutoModel, NAME).config.hidden_size

    hub.publish(NAME, sharded_bert)
    loaded()
    (file,) = hub.cache.glob(f"*/snapshots/*/{lost}")
    file.unlink()

    assert loaded() == (["sock"], 8)


def test_a_missing_model_is_refused_after_one_request_when_the_hub_is_unreachable(hub):
    hub.disconnect()

    with pytest.raises(InputError, match=f"'{NAME}': the connection to the Hugging Face Hub failed"):
        embed_names(["sock"], f"hf:{NAME}")
    assert hub.requests == [f"/api/models/{NAME}"]


def test_the_default_text_encoder_stays_the_same_when_its_authors_change_it(hub, bert, save_bert, tmp_path):
    name = MINILM.removeprefix("hf:")
    hub.publish(name, bert, PINNED_COMMITS[name])
    hub.publish(name, save_bert(tmp_path / "newer", seed=1))

    torch.testing.assert_close(embed_names(["sock"], MINILM), embed_names(["sock"], f"hf:{bert}"))


def test_a_published_model_is_loaded_whatever_folder_has_its_name(hub, bert, tiny_owl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_owl, NAME)
    hub.publish(NAME, bert)

    assert Pretrained(PUBLISHED + NAME).load(AutoModel).config.model_type == "bert"
    assert Pretrained(NAME).load(AutoModel).config.model_type == "owlvit"
    torch.testing.assert_close(embed_names(["sock"], f"{PUBLISHED}hf:{NAME}"), embed_names(["sock"], f"hf:{bert}"))


def test_a_revision_cannot_lead_to_a_folder(hub, bert):
    with pytest.raises(InputError, match="is not a commit"):
        Pretrained(NAME, revision=str(bert)).load(AutoModel)


def test_folders_with_the_names_of_a_run_s_models_are_never_read(
    hub, tiny_owl, bert, on_owl, toy, tmp_path, monkeypatch
):
    hub.publish(NAME, tiny_owl)
    hub.publish("some/text", bert)
    sources = {"backbone": NAME, "detector": NAME, "vectors": "hf:some/text"}
    sgg.train(toy, tmp_path / "run", on_owl.updated({**sources, "epochs": 1}))
    expected = sgg.load(tmp_path / "run").with_names(classes=["sock"]).predict(toy.image_path[0])
    monkeypatch.chdir(tmp_path)
    for name in (NAME, "some/text"):
        Path(name).mkdir(parents=True)  # empty, so that to read it would fail
    hub.disconnect()

    graph = sgg.load("run").with_names(classes=["sock"]).predict(toy.image_path[0])
    sgg.train(toy, "child", start_from="run")
    sgg.train(toy, "child", resume=True)

    assert graph.to_record() == expected.to_record()
    assert sources.items() <= json.loads(Path("child/run.json").read_bytes())["settings"].items()
    assert hub.requests == []
