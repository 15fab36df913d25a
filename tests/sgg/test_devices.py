from functools import partial

import pytest
import torch

import sgg
from graphs import InputError
from sgg import devices
from sgg.models import MODELS
from sgg.runs.folder import RunFolder
from sgg.training.step import JointStep

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
FULL = {"augment": "graphn", "norm": "nrm", "lee": True, "spatial_masks": True, "frequency_bias": True, "epochs": 1}


def in_workers(build, keys, _):
    return devices.loaded_ahead(build, keys, torch.device("cuda"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("model", MODELS)
def test_mixed_precision_has_the_loss_of_full_precision(model, device, toy, for_model, tmp_path):
    few, losses = toy.in_split("train").select(range(4)), {}
    for precision in ("fp32", "bf16"):
        settings = for_model(model, **FULL, precision=precision, dropout=0)
        sgg.train(few, tmp_path / precision, settings, device=device, validate=False)
        terms = RunFolder(tmp_path / precision).history()[0]["losses"]
        losses[precision] = {name: value for name, value in terms.items() if not name.endswith("_gradient")}

    assert losses["bf16"] != losses["fp32"]
    assert losses["bf16"] == pytest.approx(losses["fp32"], rel=0.03, abs=0.05 * (model == "egtr"))  # other matches


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_loader_workers_build_the_examples_that_the_main_process_does(full_run, toy, tiny, tmp_path, monkeypatch):
    for module in ("sgg.training.loop", "sgg.prediction.batches"):
        monkeypatch.setattr(f"{module}.loaded_ahead", in_workers)

    sgg.train(toy, tmp_path / "run", tiny.updated({"augment": "graphn", "norm": "nrm", "lee": True}))

    for found, expected in zip(*(RunFolder(run).history() for run in (tmp_path / "run", full_run)), strict=True):
        assert found["losses"] == pytest.approx(expected["losses"], rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_bad_input_in_a_worker_keeps_its_message():
    with pytest.raises(InputError, match=r"^nowhere is not a run"):
        list(devices.loaded_ahead(sgg.load, ["nowhere"], torch.device("cuda")))


@needs_cuda
def test_cuda_predicts_what_the_cpu_does(full_run, toy):
    on_cpu, on_gpu = (sgg.load(full_run, device=kind).predictor.stream(toy, task="predcls") for kind in ("cpu", "cuda"))

    torch.testing.assert_close(next(on_gpu).predicates, next(on_cpu).predicates, atol=5e-3, rtol=0)


@needs_cuda
@pytest.mark.parametrize("model", [name for name in MODELS if name != "egtr"])  # it matches its queries on the host
def test_the_forward_pass_never_waits_for_the_gpu(model, toy, tiny, tmp_path, monkeypatch):
    plain = JointStep.losses

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return plain(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(JointStep, "losses", watched)
    sgg.train(toy, tmp_path / "run", tiny.updated(FULL | {"model": model}), device="cuda")

    assert len(RunFolder(tmp_path / "run").history()) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_workers_that_are_not_forked_train_too(toy, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "cache"))  # cold, so that the backbone is loaded
    monkeypatch.setattr(devices, "DataLoader", partial(devices.DataLoader, multiprocessing_context="spawn"))
    monkeypatch.setattr("sgg.training.loop.loaded_ahead", in_workers)

    sgg.train(toy.in_split("train").select(range(4)), tmp_path / "run", tiny.updated(FULL), validate=False)

    assert len(RunFolder(tmp_path / "run").history()) == 1


@pytest.mark.parametrize(
    ("method", "asked", "starts"),
    [("spawn", "", False), ("fork", "0", False), ("fork", "", True), ("spawn", "1", True)],
)
def test_workers_start_only_where_they_are_safe_or_asked_for(method, asked, starts, monkeypatch):
    monkeypatch.setenv("SGG_WORKERS", asked)
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none: method)
    loaders = []
    monkeypatch.setattr(devices, "DataLoader", lambda items, *_, **options: loaders.append(options) or [items[0]])

    assert list(in_workers(str, [7], None)) == ["7"]
    assert bool(loaders) == starts
