"""Values as ONNX's own messages."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nvtab.export.values import TEXT, Subgraph, Value, in_order

# What torch 2.13 writes. onnxruntime refuses the newer ones that onnx takes by default.
IR_VERSION = 10
OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}
_DOMAINS = {
    "LabelEncoder": "ai.onnx.ml",
    "MurmurHash3": "com.microsoft",
    "Tokenizer": "com.microsoft",
}


class Nodes:
    """The nodes that make some named outputs. `arrays` are their constants, still in NumPy."""

    def __init__(
        self,
        outputs: Mapping[str, Value],
        prefix: str = "nvtab/",
        outer: Mapping[Value, list[str]] | None = None,
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._outputs, self._prefix = outputs, prefix
        self._names = dict(outer or {})
        self._by_content: dict[tuple[Any, ...], str] = {}
        for value in in_order(outputs.values(), lambda v: () if v in self._names else v.inputs):
            if value not in self._names:
                self._names[value] = self._add(value, f"{prefix}{len(self._names)}")
        for name, value in outputs.items():
            self.nodes.append(helper.make_node("Identity", self._names[value], [name]))

    def graph(
        self, inputs: Sequence[Value], tensors: Sequence[onnx.TensorProto]
    ) -> onnx.GraphProto:
        """Return the graph, with those of the inputs that are read."""
        used = [(each.attributes["name"], each) for each in inputs if each in self._names]
        return helper.make_graph(
            self.nodes,
            self._prefix.rstrip("/"),
            [_described(name, value) for name, value in used],
            [_described(name, value) for name, value in self._outputs.items()],
            tensors,
        )

    def _add(self, value: Value, name: str) -> list[str]:
        """Add what makes the value, and return the names of its outputs."""
        inputs, attributes = [self._names[each][0] for each in value.inputs], dict(value.attributes)
        match value.op:
            case "Input":
                if "default" in attributes:  # an input that has a constant may be left out
                    self.arrays[attributes["name"]] = attributes["default"]
                return [attributes["name"]]
            case "Constant":
                return [self._constant(attributes["value"], name)]
            case "Pick":
                return [self._names[value.inputs[0]][attributes["index"]]]
            case "Model":
                return self._model(attributes["graph"], inputs)
        outputs = [f"{name}.{index}" for index in range(attributes.pop("outputs", 1))]
        title = f"{attributes.pop('name')} ({name})" if "name" in attributes else None
        attributes = {
            key: self._attribute(each, f"{name}/{key}/") for key, each in attributes.items()
        }
        inputs = inputs[:1] if value.op == "If" else inputs  # its branches read the others
        domain = _DOMAINS.get(value.op)
        self.nodes.append(
            helper.make_node(value.op, inputs, outputs, title, domain=domain, **attributes)
        )
        return outputs

    def _attribute(self, value: Any, prefix: str) -> Any:
        if isinstance(value, Subgraph):
            outputs = {f"{prefix}output{i}": each for i, each in enumerate(value.outputs)}
            inner = Nodes(outputs, prefix, self._names)
            tensors = [numpy_helper.from_array(a, name) for name, a in inner.arrays.items()]
            return inner.graph(value.inputs, tensors)
        if isinstance(value, np.dtype):
            return tensor_type(value)
        return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value

    def _constant(self, array: np.ndarray, name: str) -> str:
        if array.dtype != TEXT:
            digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
            name = self._by_content.setdefault((array.dtype, array.shape, digest), name)
        self.arrays[name] = array
        return name

    def _model(self, graph: onnx.GraphProto, inputs: Sequence[str]) -> list[str]:
        for ours, theirs in zip(inputs, graph.input, strict=True):
            self.nodes.append(helper.make_node("Identity", [ours], [theirs.name]))
        self.nodes.extend(graph.node)
        self.arrays.update((each.name, numpy_helper.to_array(each)) for each in graph.initializer)
        return [each.name for each in graph.output]


def tensor_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _described(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, tensor_type(value.dtype), value.shape or [None])
