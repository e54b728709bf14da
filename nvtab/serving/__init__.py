"""From raw rows to scores: in this process, as an ONNX file, or behind a server."""
