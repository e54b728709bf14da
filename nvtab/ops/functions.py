"""A user's function as an op."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from nvtab import dtypes
from nvtab.backend import Batch, Column
from nvtab.graph import Node, Op, Step
from nvtab.graph.op import SAVED_IF_SET, Scope
from nvtab.ops.support import checks, user_code
from nvtab.schema import ColumnSchema, Names, tags_to_set
from nvtab.stats import Request


@dataclass(frozen=True)
class LambdaOp(Op):
    """`f(column)` or `f(column, frame)` for each selected column, on one partition at a time.

    A row's result must not depend on other rows. After a node, a bare function does the same as
    this op. The list API also takes `LambdaOp(op_name, f)`.

    Args:
        f: Takes a series, and returns a series or an array as long.
        dependency: Further columns for the frame, beside the selected ones, as names or nodes.
            In the list API the frame has every column by default.
        dtype: The result's type. By default it is the type that the first 10,000 rows give in
            the fit, and any later result that this type cannot hold is an error.
        label: The name under which `f` is saved; by default its own.
        op_name: The suffix that `replace=False` adds, and the default label.
        tags, properties: Added to the results, as by AddMetadata.

    >>> node = ["price"] >> LambdaOp(lambda price, frame: price * frame["count"], "count")
    >>> data = pd.DataFrame({"price": [1.5, 2.0], "count": [2, 3]})
    >>> nvt.Workflow(node).fit_transform(data)
       price
    0    3.0
    1    6.0
    """

    f: Callable[..., Any]
    dependency: Any = None
    _: KW_ONLY
    dtype: Any = None
    label: str | None = None
    op_name: str | None = None
    tags: Names | None = field(default=None, metadata=SAVED_IF_SET)
    properties: Mapping[str, Any] | None = field(default=None, metadata=SAVED_IF_SET)
    _as_numpy: bool = field(default=False, metadata=SAVED_IF_SET)

    @classmethod
    def _respell(
        cls, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        is_named = args and isinstance(args[0], str)
        return (args[1:], {**kwargs, "op_name": args[0]}) if is_named else (args, kwargs)

    def __post_init__(self) -> None:
        checks.function(self, self.f)
        self._settle(
            dependency=checks.column_list(self.dependency),
            dtype=None if self.dtype is None else dtypes.to_type(self.dtype),
            label=self.label or self.op_name,
            tags=tags_to_set(self.tags) or None,
            properties=checks.properties(self, self.properties) or None,
            _as_numpy=self._as_numpy or dtypes.is_numpy_name(self.dtype),
        )

    @property
    def title(self) -> str:
        return self.op_name or "LambdaOp"

    @cached_property
    def _reads_all(self) -> bool:
        """Whether `f` takes the frame too."""
        try:
            parameters = inspect.signature(self.f).parameters.values()
        except (TypeError, ValueError):  # some compiled functions have no signature
            return False
        positional = [
            p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        return len(positional) > 1 and (
            positional[1].default is inspect.Parameter.empty or bool(self.dependency)
        )

    @property
    def scope(self) -> Scope:
        return "all" if self._reads_all else "column"

    @property
    def dependencies(self) -> Sequence[Any]:
        return self.dependency

    def _in_table(self, others: Callable[[], Node]) -> Op:
        needs_table = self._reads_all and not self.dependency
        return replace(self, dependency=others()) if needs_table else self

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return wanted

    def statistics(self, step: Step) -> Mapping[str, Request]:
        if self.dtype is not None:
            return {}
        names = step.inputs.column_names
        read = (*names, *step.dependencies.column_names) if self._reads_all else tuple(names)
        return {"sample": user_code.OutputTypes(read, partial(self._call, step, names), names)}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for column in step.inputs:
            if self.dtype is None:
                made = user_code.as_in_sample(column, step)
            else:
                made = replace(user_code.retyped(column, self.dtype), _as_numpy=self._as_numpy)
            yield made.with_tags(self.tags or ()).with_properties(self.properties or {})

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        if not batch.num_rows:
            return Batch.empty(step.outputs, batch.backend)
        results = self._call(step, step.outputs.column_names, batch)
        return user_code.as_outputs(results, step, batch, self.dtype is not None)

    def _call(self, step: Step, names: Sequence[str], batch: Batch) -> dict[str, Any]:
        def call(name: str, frame: Any) -> Any:
            own = frame.copy(deep=False)  # what one call changes, the next must not see
            return self.f(own[name], own) if self._reads_all else self.f(own[name])

        return user_code.on_frame(lambda frame: {n: call(n, frame) for n in names}, step, batch)


Node.function_op = LambdaOp
