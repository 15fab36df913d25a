"""The adapter of the detector: what it changes, and that a run keeps its own."""

import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import sgg
from graphs import InputError
from sgg.features.adapter import SHIPPED, WITNESS, Adapter, adapted
from sgg.features.backbone import Framing
from sgg.features.open_detector import OpenDetector
from sgg.features.pretrained import Pretrained

CHANGED = "owlvit.vision_model.encoder.layers.0.mlp.fc2.weight"
PICTURE = Image.radial_gradient("L").convert("RGB")


def saved_adapter(path, owl, **more):
    up, down = torch.randn(2, 16, 2, generator=torch.Generator().manual_seed(0)).half()
    tensors = {f"{CHANGED}/up": up, f"{CHANGED}/down": down.T.contiguous()}
    save_file(tensors | {WITNESS: load_file(owl / "model.safetensors")[WITNESS]} | more, path)
    return Adapter(path)


def map_of(reader):
    return reader([reader.prepare(PICTURE)], torch.device("cpu"))[0]["map"].float()


def reader_of(run):
    return sgg.load(run, device="cpu").predictor.source.encoder.reader


@pytest.fixture(scope="module")
def adapted_run(tmp_path_factory, toy, on_owl, tiny_owl):
    """Trained while the package shipped an adapter for the tiny detector."""
    folder = tmp_path_factory.mktemp("adapted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sgg.training.origin.SHIPPED", saved_adapter(folder / "shipped.safetensors", tiny_owl))
        sgg.train(toy, folder / "run", on_owl.updated({"epochs": 1}))
    (folder / "shipped.safetensors").unlink()
    return folder / "run"


def test_a_matrix_gains_the_product_and_a_vector_its_change():
    weights = {"conv": torch.ones(2, 1, 1, 2), "bias": torch.ones(2), "kept": torch.ones(2)}
    changes = {"conv/up": [[1], [2]], "conv/down": [[3, 4]], "bias/up": [5, 6]}

    result = adapted(weights, {name: torch.tensor(values) for name, values in changes.items()})

    assert {name: value.tolist() for name, value in result.items()} == {
        "conv": [[[[4, 5]]], [[[7, 9]]]],
        "bias": [6, 7],
    }


@pytest.mark.parametrize(("runtime", "tolerance"), [("fp32", 1e-3), ("int8", 0.1)])
def test_it_acts_as_a_detector_with_the_changed_weights(runtime, tolerance, tiny_owl, tmp_path):
    adapter, merged = saved_adapter(tmp_path / "adapter.safetensors", tiny_owl), tmp_path / "merged"
    weights, changes = load_file(shutil.copytree(tiny_owl, merged) / "model.safetensors"), load_file(adapter.path)
    weights[CHANGED] = weights[CHANGED] + changes[f"{CHANGED}/up"].float() @ changes[f"{CHANGED}/down"].float()
    save_file(weights, merged / "model.safetensors", metadata={"format": "pt"})

    plain, found = (
        map_of(OpenDetector(str(tiny_owl), Framing(64), runtime=runtime, adapter=one)) for one in (None, adapter)
    )

    expected = map_of(OpenDetector(str(merged), Framing(64)))
    assert (found - expected).norm() < tolerance * expected.norm() < (plain - expected).norm()


def test_a_run_keeps_its_adapter_and_shares_no_cached_map_with_a_run_without(adapted_run, open_run, toy):
    with_one, without = reader_of(adapted_run), reader_of(open_run)

    assert sgg.load(adapted_run).settings.adapter and not sgg.load(open_run).settings.adapter
    assert with_one.key != without.key
    assert not torch.allclose(map_of(with_one), map_of(without), atol=0.05)


def test_a_child_inherits_the_adapter_unless_it_is_switched_off(adapted_run, toy, tmp_path):
    sgg.train(toy, tmp_path / "child", start_from=adapted_run)
    assert reader_of(tmp_path / "child").key == reader_of(adapted_run).key

    off = sgg.load(adapted_run).settings.updated({"adapter": False})
    sgg.train(toy, tmp_path / "child", off, start_from=adapted_run, force=True)
    assert reader_of(tmp_path / "child").adapter is None and not (tmp_path / "child/adapter.safetensors").exists()


def test_asking_for_an_adapter_where_there_is_none_is_refused(open_run, on_owl, toy, tmp_path):
    for parent, cause in ((None, "there is one for google/owlvit-base-patch32 alone"), (open_run, "has none")):
        with pytest.raises(InputError, match=cause):
            sgg.train(toy, tmp_path / "run", on_owl.updated({"adapter": True}), start_from=parent)


def test_a_run_that_lost_its_adapter_says_so(adapted_run, tmp_path):
    (shutil.copytree(adapted_run, tmp_path / "run") / "adapter.safetensors").unlink()

    with pytest.raises(InputError, match=r"run.adapter\.safetensors is missing"):
        sgg.load(tmp_path / "run").predict(PICTURE)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({WITNESS: torch.zeros(1, 16)}, "was trained for other weights"),
        ({"nowhere/up": torch.zeros(3)}, "does not fit the detector"),
        ({f"{CHANGED}/up": torch.zeros(5, 2)}, "does not fit the detector"),
    ],
)
def test_an_adapter_for_other_weights_is_refused(fault, cause, tiny_owl, tmp_path):
    adapter = saved_adapter(tmp_path / "adapter.safetensors", tiny_owl, **fault)

    with pytest.raises(InputError, match=cause):
        map_of(OpenDetector(str(tiny_owl), Framing(64), adapter=adapter))


def test_the_shipped_adapter_knows_its_detector_by_name_and_in_a_folder(tiny_owl, tmp_path):
    copy = shutil.copytree(tiny_owl, tmp_path / "copy")
    save_file({WITNESS: load_file(SHIPPED.path)[WITNESS]}, copy / "model.safetensors")

    names = "google/owlvit-base-patch32", copy, "google/owlvit-base-patch16", tiny_owl
    assert [SHIPPED.fits(Pretrained(str(name))) for name in names] == [True, True, False, False]
