from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import typer
from PIL import Image
from torchvision.ops import generalized_box_iou_loss
from transformers import DetrForObjectDetection

import sgg
from benchmarks import gpu
from graphs import InputError
from sgg import devices
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.detector import Detector, best_boxes, detector_input
from sgg.features.photos import Photo
from sgg.models import MODELS
from sgg.models.egtr.model import Egtr
from sgg.models.egtr.set_losses import giou_losses
from sgg.prediction.stream import stream
from sgg.runs.folder import RunFolder
from sgg.training.step import JointStep
from tests.sgg.pretend_cuda import CPU, CUDA, PretendCuda

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:.*CUDA is not available")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
FULL = {"augment": "graphn", "norm": "nrm", "lee": True, "spatial_masks": True, "frequency_bias": True, "epochs": 1}


def in_workers(build, keys, _):
    return devices.loaded_ahead(build, keys, CUDA)


@pytest.fixture
def eager_workers(monkeypatch):
    monkeypatch.setattr(devices, "KEYS_PER_WORKER", 1)


@pytest.fixture
def pretend(monkeypatch):
    """Within it, `train` and `load` take the pretended device."""

    def launch(**_):
        fabric = devices.launch(device="cpu")
        fabric.strategy._root_device, fabric.accelerator.setup_device = CUDA, lambda _: None
        return fabric

    monkeypatch.setenv("SGG_WORKERS", "0")
    monkeypatch.setattr("sgg.training.train.launch", launch)
    monkeypatch.setattr("sgg.runs.run.pick_device", lambda name: CPU if name == "cpu" else CUDA)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
    return PretendCuda()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("model", MODELS)
def test_mixed_precision_has_the_loss_of_full_precision(model, device, toy, for_model, tmp_path):
    few, losses = toy.in_split("train").select(range(4)), {}
    # On CUDA, one seed gives other masks in another precision.
    no_dropout = dict.fromkeys(("dropout", "node_dropout", "feature_dropout", "label_dropout"), 0)
    for precision in ("fp32", "bf16"):
        settings = for_model(model, **FULL, precision=precision, **no_dropout)
        sgg.train(few, tmp_path / precision, settings, device=device, validate=False)
        terms = RunFolder(tmp_path / precision).history()[0]["losses"]
        losses[precision] = {name: value for name, value in terms.items() if not name.endswith("_gradient")}

    assert losses["bf16"] != losses["fp32"]
    assert losses["bf16"] == pytest.approx(losses["fp32"], rel=0.03, abs=0.05 * (model == "egtr"))  # other matches


@pytest.mark.usefixtures("eager_workers")
def test_workers_start_once_and_build_what_the_main_process_does(full_run, toy, tiny, tmp_path, monkeypatch):
    starts = []
    monkeypatch.setattr("sgg.training.loop.loaded_ahead", lambda *given: starts.append(1) or in_workers(*given))
    monkeypatch.setattr("sgg.prediction.batches.loaded_ahead", in_workers)

    sgg.train(toy, tmp_path / "run", tiny.updated({"augment": "graphn", "norm": "nrm", "lee": True}))

    for found, expected in zip(*(RunFolder(run).history() for run in (tmp_path / "run", full_run)), strict=True):
        assert found["losses"] == pytest.approx(expected["losses"], rel=1e-3)
    assert len(starts) == 1


@pytest.mark.usefixtures("eager_workers")
def test_bad_input_in_a_worker_keeps_its_message():
    with pytest.raises(InputError, match=r"^nowhere is not a run"):
        list(devices.loaded_ahead(sgg.load, ["nowhere"], torch.device("cuda")))


def test_fetching_a_photo_never_asks_cuda_which_a_forked_worker_may_not(open_run, toy, monkeypatch):
    encoder = sgg.load(open_run, device="cpu").predictor.encoder
    monkeypatch.setattr(encoder.open_detector, "runtime", "auto")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    source = CachedEncoder(replace(encoder, device=torch.device("cuda")))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: pytest.fail("CUDA was asked"))

    assert source.fetch(Photo(toy.image_path[0])).work[0].shape == (3, 64, 64)


@needs_cuda
def test_cuda_predicts_what_the_cpu_does(full_run, toy):
    on_cpu, on_gpu = (
        stream(sgg.load(full_run, device=kind).predictor, toy, task="predcls") for kind in ("cpu", "cuda")
    )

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
@pytest.mark.usefixtures("eager_workers")
def test_workers_that_are_not_forked_train_too(toy, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path / "cache"))  # cold, so that the backbone is loaded
    monkeypatch.setattr(devices, "DataLoader", partial(devices.DataLoader, multiprocessing_context="spawn"))
    monkeypatch.setattr("sgg.training.loop.loaded_ahead", in_workers)

    sgg.train(toy.in_split("train").select(range(4)), tmp_path / "run", tiny.updated(FULL), validate=False)

    assert len(RunFolder(tmp_path / "run").history()) == 1


@pytest.mark.parametrize(
    ("method", "asked", "keys", "starts"),
    [
        ("spawn", "", 8, False),
        ("fork", "0", 8, False),
        ("fork", "", 8, True),
        ("spawn", "1", 8, True),
        ("fork", "", 1, False),
    ],
)
def test_workers_start_only_where_they_are_safe_and_worth_it(method, asked, keys, starts, monkeypatch):
    monkeypatch.setenv("SGG_WORKERS", asked)
    monkeypatch.setattr("multiprocessing.get_start_method", lambda allow_none: method)
    loaders = []
    monkeypatch.setattr(devices, "DataLoader", lambda items, *_, **options: loaders.append(options) or [items[0]])

    assert list(in_workers(str, [7] * keys, None))[:1] == ["7"]
    assert bool(loaders) == starts


def test_the_pretended_device_refuses_and_waits_as_cuda_does(pretend):
    with pretend:
        there, here = torch.arange(3, device=CUDA), torch.arange(3)
        for mixed in (lambda: there + here, lambda: here[there], lambda: torch.cat([here, there]), there.numpy):
            with pytest.raises(RuntimeError, match="wrong device"):
                mixed()
        assert there[there > 0].tolist() == [1, 2]

    assert [wait.split()[1] for wait in pretend.waits] == ["__getitem__", "tolist"]


def test_the_default_model_trains_and_predicts_with_every_tensor_on_its_device(pretend, toy, on_owl, tmp_path):
    settings, few = on_owl.updated(FULL | {"flip": True}), toy.in_split("test")[:2]
    names = toy.vocabulary.objects[:3], toy.vocabulary.predicates[:2]

    def predictions(device):
        run = sgg.load(tmp_path / "run", device=device)
        others = run.with_names(*names), sgg.load(tmp_path / "run", device=device, debias="tde")
        asked = [(run, task) for task in run.predictor.tasks] + [(other, "sgdet") for other in others]
        return [next(stream(one.predictor, few, task=task, features=True)).ranked().edge_score for one, task in asked]

    with pretend:
        sgg.train(toy[:12], tmp_path / "run", settings)
        found = predictions("cuda")

    assert pretend.waits
    assert RunFolder(tmp_path / "run").thresholds()
    torch.testing.assert_close(found, predictions("cpu"), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("model", "waits"), [("imp", 1), ("egtr", 2)])
def test_a_step_waits_for_its_losses_and_egtr_also_to_match(
    model, waits, pretend, toy, for_model, tmp_path, monkeypatch
):
    plain, seen = JointStep.__call__, []

    def watched(*arguments, **options):
        pretend.waits.clear()
        values = plain(*arguments, **options)
        seen[:] = pretend.waits
        return values

    monkeypatch.setattr(JointStep, "__call__", watched)
    settings = for_model(model, **FULL | {"epochs": 2, "gradient_clip": 1e9})  # clipping sees through the pretence
    with pretend:
        sgg.train(toy.in_split("train")[:4], tmp_path / "run", settings, validate=False)

    assert len(seen) == waits, seen


def test_a_batch_of_new_photos_waits_once(pretend, full_run):
    photos = [Photo("", picture=Image.new("RGB", (60 + 9 * number, 50))) for number in range(4)]
    with pretend:
        source = sgg.load(full_run).predictor.source
        source(photos)
        pretend.waits.clear()
        source(photos)

    assert len(pretend.waits) == 1, pretend.waits


@pytest.mark.parametrize(("runtime", "precision"), [("fp32", "ieee"), ("auto", "tf32")])
def test_only_exact_runs_forgo_tf32(runtime, precision, pretend, full_run, toy):
    def precisions():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    before, seen = precisions(), set()
    with pretend:
        run = sgg.load(full_run)
        encoder = run.predictor.encoder
        encoder.backbone.runtime = encoder.detector.runtime = runtime
        for network in (run.predictor.network.model, encoder.detector._loaded):
            network.register_forward_hook(lambda *_: seen.add(precisions()))
        run.predict(Image.open(toy.image_path[0]))

    assert seen == {(precision, precision)}
    assert precisions() == before


@pytest.mark.parametrize(("runtime", "passes"), [("fp32", [2, 1, 1]), ("auto", [3, 1])])
def test_the_detector_batches_images_of_different_sizes(runtime, passes, pretend, tiny_detector, toy):
    detector, sizes = Detector(str(tiny_detector), side=64, runtime=runtime), [(64, 64), (64, 96), (104, 64), (64, 64)]
    images = [
        detector.prepare(Image.open(path).resize(size)) for path, size in zip(toy.image_path, sizes, strict=False)
    ]
    with torch.no_grad():
        outputs = [detector._loaded(**detector_input(detector._processor, image)) for image in images]
    alone, seen = [best_boxes(detector._processor, output)[0] for output in outputs], []
    on_cpu = [detector([image], CPU)[0]["proposals"][:, :4] for image in images]
    detector._loaded.register_forward_hook(lambda *call: seen.append(len(call[2].logits)))

    with pretend:
        together = [result["proposals"][:, :4] for result in detector(images, CUDA)]

    assert seen == passes
    torch.testing.assert_close(on_cpu, alone, atol=0, rtol=0)
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=0)


def test_egtr_s_transformer_is_detr_s(tiny_detector):
    detr = DetrForObjectDetection.from_pretrained(tiny_detector, dropout=0.1).model.train()
    cells = torch.randn(2, 32, 3, 3)

    torch.manual_seed(0)
    found = Egtr._transformer(SimpleNamespace(detr=detr, training=True), cells)
    torch.manual_seed(0)

    torch.testing.assert_close(found, detr(inputs_embeds=cells.flatten(2).mT).last_hidden_state, atol=0, rtol=0)


def test_egtr_s_box_loss_is_torchvision_s():
    corners = torch.rand(2, 50, 2, 2, generator=torch.Generator().manual_seed(0)).sort(dim=2).values.flatten(2)
    found, true = corners.requires_grad_()
    ours, theirs = giou_losses(found, true), generalized_box_iou_loss(found, true)

    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), found) for loss in (ours, theirs)))


def test_the_gpu_benchmark_runs_at_toy_size_and_notices_a_wrong_result(capsys, monkeypatch):
    def wrong_in_bf16(rig, graphs, device, runtime, plain=gpu.results):
        found = plain(rig, graphs, device, runtime)
        return found | ({"maps": found["maps"].flip(0)} if runtime == "bf16" else {})

    monkeypatch.setattr(gpu, "results", wrong_in_bf16)
    with pytest.raises(typer.Exit):
        gpu.main(toy=True)

    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert [row[:2] for row in rows if row[-1] == "DIFFERS"] == [["bf16", "maps"]] * 2
    speeds = [float(row[-1]) for row in rows if row[0] in ("sgcls", "sgdet", "with", "without")]
    assert len(speeds) == 2 * (2 + 4)
    assert min(speeds) > 0
