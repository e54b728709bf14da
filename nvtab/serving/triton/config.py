"""A model's `config.pbtxt`, from the inputs and outputs of its ONNX file."""

import onnx

# Below this line, the file is the user's.
END = "# nvtab export rewrites what is above this line, and keeps what you add below it.\n"

_TYPES = {"FLOAT": "FP32", "DOUBLE": "FP64", "FLOAT16": "FP16"}  # the others are named alike


def config_of(graph: onnx.GraphProto) -> str:
    """Return the settings, up to `END`. Triton takes the model's name from its folder."""
    optional = {each.name for each in graph.initializer}
    lines = [
        'backend: "python"',
        "# Lists are values and offsets, which Triton cannot join into larger batches.",
        "max_batch_size: 0",
        *(_tensor("input", each, each.name in optional) for each in graph.input),
        *(_tensor("output", each, False) for each in graph.output),
    ]
    return "\n".join([*lines, END])


def _tensor(role: str, value: onnx.ValueInfoProto, is_optional: bool) -> str:
    tensor = value.type.tensor_type
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type)
    fields = [
        f"name: {_quoted(value.name)}",
        f"data_type: TYPE_{_TYPES.get(kind, kind)}",
        f"dims: {[each.dim_value or -1 for each in tensor.shape.dim]}",
    ]
    if is_optional:
        fields.append("optional: true")
    return f"{role} {{ {' '.join(fields)} }}"


def _quoted(text: str) -> str:
    """Return a string of protobuf's text format, with an octal escape for each unusual byte."""
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
