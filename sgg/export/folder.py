"""The three files of an export."""

import json
from pathlib import Path

import onnx
import onnx.parser

from graphs.errors import InputError
from graphs.support.console import note
from graphs.support.files import atomic, require_writable, write_text
from sgg.export.tracing import onnx_model
from sgg.features.owl.detector import OpenDetector
from sgg.prediction.panoramas import plain_aspects
from sgg.runs.run import Run

FILES = MODEL, NAMES, SCRIPT = "model.onnx", "names.json", "predict.py"
# The script tries this on its own CPU, where weights of all 8 bits may overflow.
_PRODUCT = """
<ir_version: 9, opset_import: ["": 20]>
product (uint8[64, 64] a, int8[64, 64] b) => (int32[64, 64] sums) { sums = MatMulInteger(a, b) }
"""


def export(run: Run, out: Path | str) -> None:
    """Write `model.onnx`, `names.json` and `predict.py` into the folder `out`. `Run.with_names` chooses the names."""
    out = Path(out)
    detector = _exportable_detector(run)
    require_writable(out)
    names = {"classes": run.vocabulary.objects, "predicates": run.vocabulary.predicates}
    aspects = plain_aspects(float(run.knowledge.aspect))
    framing = {"side": detector.side, "pad": detector.framing.pad, "aspects": aspects}
    text = json.dumps(names | framing, indent=1) + "\n"
    note(f"converting {run.folder.path} to ONNX")
    model = onnx_model(run.predictor, detector)
    metadata = {NAMES: text}  # the script reads these names, which cannot be another model's
    if detector.runtime_on(run.predictor.encoder.device) == "int8":
        metadata["product"] = onnx.parser.parse_model(_PRODUCT).SerializeToString().hex()
    onnx.helper.set_model_props(model, metadata)
    with atomic(out / MODEL) as scratch:
        onnx.save(model, scratch)
    write_text(out / NAMES, text)
    write_text(out / SCRIPT, Path(__file__).with_name(SCRIPT).read_text(encoding="utf-8"))


def _exportable_detector(run: Run) -> OpenDetector:
    settings = run.settings
    encoder = run.predictor.encoder
    if not run.predictor.network.declared.exports:
        cause = f"it has the model {settings.model}"
    elif encoder.open_detector is None or len(encoder.extractors) > 1:
        cause = "its backbone and detector are not one open-vocabulary detector"
    elif run.predictor.network.norm.reads_boxes:
        cause = f"it has --norm {settings.norm}"
    elif run.predictor.favour_unseen != 1:
        cause = "it was loaded with favour_unseen"
    elif settings.spatial_masks:
        cause = "it has spatial_masks"
    elif encoder.device.type != "cpu":
        cause = 'it is not on the CPU; load it with device="cpu"'
    else:
        return encoder.open_detector
    raise InputError(f"{run.folder.path} cannot be exported: {cause}. A run with the default settings can")
