import pickle

import pytest
import torch
from PIL import Image

from sgg.features.backbone import Backbone
from sgg.features.extractor import Framing
from sgg.features.owl import detector as open_detector
from sgg.features.owl import int8
from sgg.features.owl.detector import OpenDetector

CPU = torch.device("cpu")
PICTURE = Image.radial_gradient("L").convert("RGB")


def seen_by(folder, runtime, side=64):
    detector = OpenDetector(str(folder), Framing(side), runtime=runtime)
    return detector, detector([detector.prepare(PICTURE)], CPU)[0]


# Seven bits are right on any CPU. Eight overflow on some, so the first case takes what this CPU would choose.
@pytest.mark.parametrize(
    ("fixture", "side", "runtime"),
    [("tiny_owl", 64, int8.int8_runtime()), ("tiny_owlv2", 96, "int7")],
    ids=["this CPU's", "int7"],
)
def test_it_is_near_fp32_and_is_converted_once(fixture, side, runtime, request, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("SGG_CACHE", str(tmp_path))
    monkeypatch.setattr(open_detector, "int8_runtime", lambda: runtime)
    folder = request.getfixturevalue(fixture)
    _, exact = seen_by(folder, "fp32", side)
    state = torch.get_rng_state()

    _, first = seen_by(folder, "auto", side)
    monkeypatch.setattr(OpenDetector, "load", None)
    detector, second = seen_by(folder, "int8", side)

    assert not torch.equal(first["map"], exact["map"])
    for output in ("map", "cell_boxes"):
        torch.testing.assert_close(first[output], exact[output], atol=0.05, rtol=0.02)
    assert torch.cosine_similarity(first["hidden"].float(), exact["hidden"].float(), dim=-1).min() > 0.99
    torch.testing.assert_close(second, first, atol=0, rtol=0)
    assert capsys.readouterr().err.count("converting") == 1
    assert torch.equal(torch.get_rng_state(), state)
    assert pickle.loads(pickle.dumps(detector)).key == detector.key


@pytest.mark.parametrize(
    ("machine", "features", "runtime"),
    [
        ("x86_64", {"avx2": True}, "int7"),
        ("AMD64", {"avx512_f": True, "avx512_vnni": False}, "int7"),
        ("x86_64", {"avx_vnni": True}, "int8"),
        ("x86_64", {"avx512_vnni": True}, "int8"),
        ("arm64", {}, "int8"),
    ],
)
def test_weights_lose_a_bit_where_sums_could_saturate(machine, features, runtime, monkeypatch):
    monkeypatch.setattr(int8.platform, "machine", lambda: machine)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)

    assert int8.int8_runtime() == runtime


def test_what_has_no_int8_takes_the_next_fastest(tiny_owl, tiny_backbone, monkeypatch):
    monkeypatch.setattr("sgg.features.pretrained.has_fast_bf16", lambda _: True)

    assert OpenDetector(str(tiny_owl), Framing(64), runtime="int8").runtime_on(torch.device("cuda")) == "bf16"
    assert Backbone(str(tiny_backbone), Framing(64), runtime="int8").runtime_on(CPU) == "bf16"
