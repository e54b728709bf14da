"""From raw rows to scores: in this process, as an ONNX file, or behind a server."""

from nvtab.serving.predictor import Predictor

__all__ = ["Predictor"]
