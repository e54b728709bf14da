"""A fitted workflow as an ONNX graph, written from its bound records."""
