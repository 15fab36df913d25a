"""A run as an ONNX model, with a script that needs no torch."""

from sgg.export.folder import export

__all__ = ["export"]
