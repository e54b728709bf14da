"""A graph with named inputs and outputs, and its file."""

import posixpath
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, inliner, numpy_helper

from nvtab.errors import ArgumentError, OutputExistsError
from nvtab.export import protos
from nvtab.export.values import TEXT, NotExportableError, Value
from nvtab.io import storage

# ONNX gives a name one meaning, so an output that has an input's name gets this ending.
OUTPUT_SUFFIX = "__out"
MOST_BYTES_IN_ONE_FILE = 2**30
_LEAST_BYTES_SET_APART = 4096
_ALIGNMENT = 2**16  # at which any system can map a file


@dataclass
class Graph:
    """Only the inputs that the outputs need are saved."""

    inputs: Sequence[Value]
    outputs: Mapping[str, Value]

    def inline(self, model: onnx.ModelProto, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return the outputs of another model for these inputs. The model is used up."""
        model = inliner.inline_local_functions(model) if model.functions else model
        graph = model.graph
        given = tuple(inputs[each.name] for each in graph.input)
        names = [each.name for each in graph.output]
        compose.add_prefix_graph(graph, "model/", inplace=True)
        call = Value("Model", given, TEXT, None, {"graph": graph})
        outputs = {}
        for index, (name, output) in enumerate(zip(names, graph.output, strict=True)):
            tensor = output.type.tensor_type
            shape = tuple(each.dim_value or None for each in tensor.shape.dim)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            outputs[name] = call.pick(index, dtype, shape)
        return outputs

    def save(self, path: Any) -> None:
        """Replace the file whole or not at all. Large tables go in a `.data` file beside it."""
        fs, path = storage.locate(path, None)
        if storage.is_folder(fs, path):
            raise ArgumentError(f"{storage.display(fs, path)} is a folder. Name an .onnx file.")
        if not path.lower().endswith(".onnx") and storage.is_file(fs, path):
            raise OutputExistsError(
                f"{storage.display(fs, path)} exists. Only a file that ends in .onnx is replaced."
            )
        folder, name = posixpath.split(path)
        # With a new name each time, no reader can meet the old graph with the new tables.
        data_name = f"{name}.{uuid.uuid4().hex[:8]}.data"
        content, apart = self._serialized(data_name)
        storage.make_lasting_folder(fs, folder)
        is_ours = re.compile(rf"{re.escape(name)}\.[0-9a-f]{{8}}\.data").fullmatch
        outdated = [p for p in storage.paths_in(fs, folder) if is_ours(posixpath.basename(p))]
        if apart:
            _write_arrays(fs, f"{folder}/{data_name}", apart)
        storage.put_file(fs, path, content)
        for each in outdated:
            storage.remove_file(fs, each)

    def _serialized(self, data_name: str) -> tuple[bytes, dict[int, np.ndarray]]:
        """Return the file's bytes, and by offset the arrays that it leaves to `data_name`."""
        nodes = protos.Nodes(self._named_outputs())
        is_large = sum(each.nbytes for each in nodes.arrays.values()) > MOST_BYTES_IN_ONE_FILE
        tensors, apart, offset = [], {}, 0
        for name, array in nodes.arrays.items():
            if is_large and array.dtype != TEXT and array.nbytes >= _LEAST_BYTES_SET_APART:
                tensors.append(_reference(name, array, data_name, offset))
                apart[offset] = array
                offset += array.nbytes + -array.nbytes % _ALIGNMENT
            else:
                tensors.append(numpy_helper.from_array(array, name))
        if sum(each.ByteSize() for each in [*tensors, *nodes.nodes]) > 0.99 * 2**31:
            raise NotExportableError(
                "The workflow's tables hold more text than the 2 GiB of an ONNX file. Put "
                "Categorify on joined text before the join, or lower max_size."
            )
        domains = {"", *(each.domain for each in nodes.nodes)}
        model = helper.make_model(
            nodes.graph(self.inputs, tensors),
            ir_version=protos.IR_VERSION,
            opset_imports=[helper.make_opsetid(d, protos.OPSETS[d]) for d in sorted(domains)],
            producer_name="nvtab",
        )
        return model.SerializeToString(), apart

    def _named_outputs(self) -> dict[str, Value]:
        inputs = {each.attributes["name"] for each in self.inputs}
        named = {}
        for name, value in self.outputs.items():
            free = name + OUTPUT_SUFFIX if name in inputs else name
            if free != name and (free in inputs or free in self.outputs):
                raise NotExportableError(
                    f"The output {name!r} must be called {free!r} in ONNX, but a column has that "
                    "name. Rename one of them."
                )
            named[free] = value
        return named


def _reference(name: str, array: np.ndarray, file: str, offset: int) -> onnx.TensorProto:
    place = {"location": file, "offset": offset, "length": array.nbytes}
    return onnx.TensorProto(
        name=name,
        data_type=protos.tensor_type(array.dtype),
        dims=array.shape,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )


def _write_arrays(fs: Any, path: str, arrays: Mapping[int, np.ndarray]) -> None:
    try:
        with storage.create(fs, path) as file:
            for offset, array in arrays.items():
                file.write(bytes(offset - file.tell()))
                file.write(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
        storage.sync(fs, [path])
    except BaseException:
        storage.remove_file(fs, path)
        raise
