"""A workflow and its model as one ONNX graph, from a raw row to `score`."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nvtab.export import runtime
from nvtab.export.columns import Flat, lists_from
from nvtab.export.graph import Graph
from nvtab.export.protos import OPSETS
from nvtab.export.tensors import NULL
from nvtab.export.values import PER_ROW, NotExportableError, Value, arange, node, unless, where
from nvtab.schema import OFFSETS, VALUES, ColumnSchema, Schema
from nvtab.serving.scored_flow import SCORE_OUTPUT
from nvtab.serving.scorer import Scorer
from nvtab.workflow.fitted import Fit
from nvtab.workflow.onnx_graph import onnx_graph

# For each trial of the exported model, the length of each row's lists. The first is traced.
_TRIALS = ([2, 1, 4], [3], [0, 5, 0, 1, 2, 0], [0, 0])


def model_graph(fit: Fit, scorer: Scorer) -> Graph:
    """Return the graph. It reads only the inputs that the model needs."""
    graph = onnx_graph(fit, scorer.features.column_names)
    if any(each.attributes["name"] == SCORE_OUTPUT for each in graph.inputs):
        raise NotExportableError(
            f"An input is named {SCORE_OUTPUT!r}, as the output must be, and ONNX gives a name one "
            "meaning. Rename that column in the data, and fit again."
        )
    tensors = [
        *(each for column in scorer.cats for each in _ids(column, graph.outputs)),
        *(each for column in scorer.conts for each in _numbers(column, graph.outputs)),
    ]
    model = _exported(_ByColumn(scorer))
    inputs = {each.name: value for each, value in zip(model.graph.input, tensors, strict=True)}
    (score,) = graph.inline(model, inputs).values()
    graph.outputs = {SCORE_OUTPUT: node("Identity", score, shape=(*PER_ROW, *scorer.shape))}
    return graph


def _ids(column: ColumnSchema, outputs: Mapping[str, Value]) -> list[Value]:
    """Return a categorical column as the loader gives it. A list is ragged, whatever its length."""
    name, width = column.name, column.list_length
    values = outputs[name + VALUES if _is_ragged(column) else name]
    nulls = outputs.get(name + VALUES + NULL if column.is_list else name + NULL)
    ids = Flat.of(values, nulls)
    if width is None:
        whole = _whole(ids, name)
        return [whole, outputs[name + OFFSETS]] if column.is_list else [whole]
    rows = ids.values.measure()[:1]
    starts = arange(rows) * width
    items = Flat(ids.values.reshape(-1), ids.mask and ids.mask.reshape(-1), ids.dtype)
    lists = lists_from(items, starts, where(outputs.get(name + NULL), 0, starts * 0 + width), None)
    return [_whole(lists.items, name), lists.offsets]


def _whole(ids: Flat, name: str) -> Value:
    values = ids.values.astype("int64")
    if (nulls := ids.nulls) is None:
        return values
    return unless(nulls, values, f"{name} holds a null, which the model's ids cannot")


def _numbers(column: ColumnSchema, outputs: Mapping[str, Value]) -> list[Value]:
    """Return a continuous column as the loader gives it: float32, with NaN for null."""
    name = column.name
    values = outputs[name + VALUES if _is_ragged(column) else name].astype("float32")
    nulls = outputs.get(name + NULL)
    if not column.is_list:
        return [where(nulls, np.nan, values)]
    values = where(outputs.get(name + VALUES + NULL), np.nan, values)
    if _is_ragged(column):
        return [values, outputs[name + OFFSETS]]
    return [where(nulls and nulls.with_last_axis(), np.nan, values)]


def _is_ragged(column: ColumnSchema) -> bool:
    return column.is_list and column.list_length is None


class _ByColumn(torch.nn.Module):
    """The scores, from a tensor for each column; or two, for one that the loader keeps ragged."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.model, self.scorer = scorer.model, scorer

    def forward(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        given = iter(tensors)
        cats, conts = (self._group(each, given) for each in (self.scorer.cats, self.scorer.conts))
        return self.scorer.activated(self.model(cats, conts))

    def _group(self, columns: Schema, given: Iterator[torch.Tensor]) -> Any:
        parts, lists = [], {}
        for column in columns:
            if self._is_pair(column):
                lists[column.name] = next(given), next(given)
            else:
                parts.append(next(given) if column.is_list else next(given).unsqueeze(1))
        matrix = torch.cat(parts, dim=1) if parts else None
        return (matrix, lists) if lists else matrix

    def _is_pair(self, column: ColumnSchema) -> bool:
        return _is_ragged(column) or (column.is_list and column.name in self.scorer.cats)

    def trial(self, lengths: Sequence[int]) -> list[torch.Tensor]:
        """Return made-up rows. Ids are small, so that some are padding."""
        random, tensors = np.random.default_rng(len(lengths)), list[np.ndarray]()
        for column in self.scorer.features:
            width, is_pair = column.list_length, self._is_pair(column)
            offsets = np.cumsum([0, *([width] * len(lengths) if width else lengths)])
            shape = [offsets[-1]] if is_pair else [len(lengths), width] if width else [len(lengths)]
            if column.name in self.scorer.cats:
                ids = min(column.properties.get("cardinality") or 1, 6)
                tensors.append(random.integers(ids, size=shape))
            else:
                tensors.append(random.random(shape, "float32"))
            tensors += [offsets] if is_pair else []
        return list(map(torch.from_numpy, tensors))


def _exported(module: _ByColumn) -> Any:
    example = module.trial(_TRIALS[0])
    try:
        with _quietly():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[f"input_{number}" for number in range(len(example))],
                dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in example],),
                opset_version=OPSETS[""],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NotExportableError(
            f"torch cannot export the model for any number of rows: {cause} Use x.shape[0] for "
            "len(x), and no Python branch on a tensor's values; or serve it with Predictor."
        ) from error
    assert program is not None
    _check(program, module)
    return program.model_proto


def _check(program: Any, module: _ByColumn) -> None:
    """torch's exporter can succeed and still be wrong, as for other numbers of rows."""
    trials = []
    for tensors in map(module.trial, _TRIALS):
        # A model need not take empty lists.
        with torch.no_grad(), contextlib.suppress(RuntimeError, IndexError, ValueError):
            trials.append((tensors, module(tensors)))
    try:
        program.initialize_inference_session(runtime.open_session)
        for tensors, expected in trials:
            (found,) = program(tensors)
            torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    except Exception as error:
        raise NotExportableError(
            f"The model's ONNX form does not give what the model gives: {error}\nServe it with "
            "Predictor; or if it pools lists, use MultiHotEmbeddings."
        ) from error
    finally:
        program.release()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that a model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
