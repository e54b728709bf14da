"""Custom ops that work on frames, as NVTabular's do."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nvtab import dtypes
from nvtab.backend import Batch, Column
from nvtab.errors import ColumnError
from nvtab.graph import ColumnSelector, Node, Op, Step
from nvtab.graph.nodes import as_node
from nvtab.graph.selection import as_selection
from nvtab.ops.support import checks, user_code
from nvtab.schema import ColumnSchema
from nvtab.stats import FrameStatistic, Request, SampleStatistic

# NVTabular's, which take or give its own schema classes.
_UNCALLED_HOOKS = (
    *("compute_output_schema", "compute_column_schema", "compute_input_schema", "compute_selector"),
    *("validate_schemas", "_compute_dtype", "_compute_tags", "_compute_properties"),
)


class Operator:
    """Subclass this to write an op on frames. Its outputs are typed on a sample in the fit.

    It is saved as its class's name and its attributes.

    >>> class Double(Operator):
    ...     def transform(self, col_selector, df):
    ...         return df[col_selector.names] * 2
    >>> data = pd.DataFrame({"a": [1, 2]})
    >>> nvt.Workflow(["a"] >> Double()).fit_transform(data)
       a
    0  2
    1  4
    """

    def __init__(self, *, columns: Any = None, replace: bool | None = None) -> None:
        """`columns` and `replace` are for the list API."""
        self._list_options = {"columns": columns, "replace": replace}

    def transform(self, col_selector: ColumnSelector, df: Any) -> Any:
        """Return a frame with the same rows and the columns of `column_mapping`."""
        raise NotImplementedError(f"{type(self).__name__} must define transform.")

    @property
    def dependencies(self) -> Any:
        """Further columns that `df` needs, as names or nodes."""
        return getattr(self, "_dependencies", [])

    @dependencies.setter
    def dependencies(self, columns: Any) -> None:
        self._dependencies = columns

    def column_mapping(self, col_selector: ColumnSelector) -> Mapping[str, Sequence[str]]:
        """Return each output's name, and the inputs that it comes from. By default names stay."""
        inputs, outputs = col_selector.names, self.output_column_names(col_selector)
        names = as_selection(outputs).names
        return {name: [name] if name in inputs else inputs for name in names}

    def output_column_names(self, col_selector: ColumnSelector) -> Any:
        """Return the outputs' names, as a list or a selector. `column_mapping` can say more."""
        return col_selector

    def __rrshift__(self, columns: Any) -> Node:
        return as_node(columns) >> self

    def _as_op(self) -> Op:
        return FrameOp(self, **getattr(self, "_list_options", {}))


class StatOperator(Operator):
    """An Operator with a fit. The workflow fits a copy of it, in a pass of its own.

    >>> class Centre(StatOperator):
    ...     def fit(self, col_selector, ddf):
    ...         return ddf[col_selector.names].mean()
    ...     def fit_finalize(self, stats):
    ...         self.means = stats
    ...     def transform(self, col_selector, df):
    ...         return df[col_selector.names] - self.means
    >>> data = pd.DataFrame({"a": [1.0, 3.0]})
    >>> nvt.Workflow(["a"] >> Centre()).fit_transform(data)
         a
    0 -1.0
    1  1.0
    """

    def fit(self, col_selector: ColumnSelector, ddf: Any) -> Any:
        """Return statistics of a Dask frame. They may be lazy, even in lists, tuples and dicts."""
        raise NotImplementedError(f"{type(self).__name__} must define fit.")

    def fit_finalize(self, stats: Any) -> None:
        """Store the computed statistics as attributes."""
        raise NotImplementedError(f"{type(self).__name__} must define fit_finalize.")

    def clear(self) -> None:
        """Forget any earlier statistics. It is called before each fit."""


@dataclass(frozen=True)
class FrameOp(Op):
    """An Operator under the contract that the engine knows."""

    operator: Operator

    scope = "all"
    replaces = False  # outputs under the names of inputs replace them all the same

    @property
    def title(self) -> str:
        return type(self.operator).__name__

    @property
    def dependencies(self) -> Sequence[Any]:
        given = self.operator.dependencies
        return checks.column_list(given() if callable(given) else given)

    def _mapping(self, step: Step) -> Mapping[str, Sequence[str]]:
        return self.operator.column_mapping(ColumnSelector(step.groups))

    def _made_from(self, step: Step, output: str) -> Iterable[str]:
        return [output] if output in step.inputs else self._mapping(step)[output]

    def statistics(self, step: Step) -> Mapping[str, Request]:
        read = tuple(dict.fromkeys([*step.inputs.column_names, *step.dependencies.column_names]))
        if isinstance(self.operator, StatOperator):
            return {"sample": _OwnFit(read, partial(self._fit, step, read))}
        return {"sample": self._sampler(step, read, self.operator, {})}

    def _fit(
        self, step: Step, read: tuple[str, ...], frame: Any, evaluate: Callable[[Any], Any]
    ) -> SampleStatistic:
        own: Any = copy.deepcopy(self.operator)
        own.clear()
        own.fit_finalize(evaluate(own.fit(ColumnSelector(step.groups), frame)))
        return self._sampler(step, read, own, {"fitted": own})

    def _sampler(
        self, step: Step, read: tuple[str, ...], operator: Operator, extras: Mapping[str, Any]
    ) -> SampleStatistic:
        run = partial(self._call, step, operator)
        return user_code.OutputTypes(read, run, list(self._mapping(step)), extras)

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for name, sources in self._mapping(step).items():
            is_single = len(sources) == 1 and sources[0] in step.inputs
            source = step.inputs[sources[0]].with_name(name) if is_single else ColumnSchema(name)
            column, dtype = user_code.as_in_sample(source, step), self._hook("output_dtype")
            if dtype is not None:
                column = column._with_type(dtypes.to_type(dtype))
                column = replace(column, _as_numpy=dtypes.is_numpy_name(dtype))
            column = column.with_tags(self._hook("output_tags") or ())
            yield column.with_properties(self._hook("output_properties") or {})

    def _hook(self, name: str) -> Any:
        given = getattr(self.operator, name, None)
        return given() if inspect.ismethod(given) else given

    def check_fit(self, step: Step) -> None:
        for name in (name for name in _UNCALLED_HOOKS if hasattr(self.operator, name)):
            step.warn(
                f"nvtab never calls {self.title}.{name}. Describe the outputs with column_mapping, "
                "output_dtype, output_tags and output_properties."
            )

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        if not batch.num_rows:
            return Batch.empty(step.outputs, batch.backend)
        results = self._call(step, step.stats["sample"].get("fitted", self.operator), batch)
        return user_code.as_outputs(results, step, batch, self._hook("output_dtype") is not None)

    def _call(self, step: Step, operator: Operator, batch: Batch) -> dict[str, Any]:
        result = user_code.on_frame(
            partial(operator.transform, ColumnSelector(step.groups)), step, batch
        )
        for name in self._mapping(step):
            if name not in getattr(result, "columns", ()):
                raise ColumnError(
                    f"transform must return a frame with {name!r}, as column_mapping says."
                )
        return {name: result[name] for name in self._mapping(step)}


@dataclass(frozen=True)
class _OwnFit(FrameStatistic):
    run: Callable[[Any, Callable[[Any], Any]], SampleStatistic] = field(repr=False)

    def compute(self, frame: Any, evaluate: Callable[[Any], Any]) -> SampleStatistic:
        return self.run(frame, evaluate)
