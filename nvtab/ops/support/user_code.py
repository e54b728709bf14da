"""Handing frames to users' functions, and taking their results back without loss."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, Column, casting, categories
from nvtab.backend.columns import flat_values
from nvtab.backend.cpu.frames import meaning_of
from nvtab.errors import ColumnError
from nvtab.graph import Step
from nvtab.logical_types import CATEGORIES
from nvtab.schema import ColumnSchema, Schema, with_nullable_types
from nvtab.stats import SampleStatistic

T = TypeVar("T")


def on_frame(function: Callable[[Any], T], step: Step, batch: Batch) -> T:
    """Run users' code on the batch as a frame, and explain failures that the data causes."""
    schema = with_nullable_types(Schema(map(step._schema_of, batch)))
    try:
        return function(batch.to_frame(schema))
    except (KeyError, AttributeError) as error:
        for name in [*step.inputs.column_names, *step.dependencies.column_names]:
            if name not in batch and repr(name) in str(error):
                raise ColumnError(f"it needs {name!r}, which this data does not give.") from error
        if isinstance(error, KeyError):
            error.add_note(f"The frame has {list(batch)}. Name further columns as dependencies.")
        raise
    except TypeError as error:
        ordered = [column for column in schema if CATEGORIES in column.properties]
        if "compar" in str(error):  # an unknown value leaves categories with no order
            for column in ordered:
                categories.ranks(batch, column)
        if not ordered or "compar" in str(error):
            raise
    # pandas allows categories no arithmetic and no new values.
    plain = Schema(c._with_type(c.arrow_type) if c in ordered else c for c in schema)
    result = function(batch.to_frame(plain))
    step.warn(
        f"A function cannot work on the ordered categories of {ordered[0].name!r}, so it gets "
        "plain values, which compare without that order. Put a Cast before it to confirm that."
    )
    return result


def column_from(result: Any, batch: Batch) -> Column:
    """Return a function's series or array as a column, row for row with the batch."""
    is_column = hasattr(result, "__len__") and not isinstance(result, str | bytes | Mapping)
    if not is_column or hasattr(result, "columns"):
        raise ColumnError(f"its function must return a column, not {type(result).__name__}.")
    if len(result) != batch.num_rows:
        raise ColumnError(
            f"its function made {len(result)} rows from {batch.num_rows}. To drop rows, use Filter."
        )
    if hasattr(result, "sort_index"):
        result = _aligned(result, batch)
    return batch.backend.from_series(result)


def _aligned(series: Any, batch: Batch) -> Any:
    """Return the series in the order of the rows that its index names."""
    if getattr(series.index.dtype, "kind", "") in ("i", "u"):
        series, xp = series.sort_index(), batch.backend.xp
        if (xp.asarray(series.index.values) == xp.arange(batch.num_rows)).all():
            return series
    # Going by position instead would be a guess: keys can happen to look like row numbers.
    raise ColumnError(
        "its function returned a series whose index is not that of its input, so the rows cannot "
        "be matched. Use column.map(lookup), or return the values in row order with .to_numpy()."
    )


def as_outputs(
    results: Mapping[str, Any], step: Step, batch: Batch, is_declared: bool
) -> dict[str, Column]:
    """Return the results in the outputs' types, which were declared or else found on a sample."""
    made = {name: column_from(result, batch) for name, result in results.items()}
    if is_declared:
        return {c.name: batch.backend.cast(made[c.name], c.arrow_type) for c in step.outputs}
    return {c.name: _as_sampled(made[c.name], c.arrow_type, batch) for c in step.outputs}


def _as_sampled(column: Column, dtype: pa.DataType, batch: Batch) -> Column:
    """Cast a result to the type that it had on the sample. Nobody chose it, so none may round."""
    backend, values, wanted = batch.backend, flat_values(column), ColumnSchema("", dtype).dtype
    is_null = backend.null_count(values) == len(values)
    try:
        if not is_null and dtypes.key_family(column.dtype) != dtypes.key_family(dtype):
            raise ColumnError(f"here it gave {dtypes.key_family(column.dtype)}.")
        if isinstance(values, ArrayColumn) and values.dtype != wanted:
            rounds = casting.both_plain_numbers(values.dtype, wanted) and pa.types.is_floating(
                wanted
            )
            if (
                rounds
                and casting.cast_numbers(backend, values, wanted, may_round=False)[1] is not None
            ):
                raise ColumnError("here that would round a value.")
        return backend.cast(column, dtype)
    except ColumnError as error:
        raise ColumnError(
            f"its function gave {dtypes.type_name(dtype)} on the first rows, but {error} "
            "Make it give one type throughout, or pass dtype=."
        ) from None


def retyped(column: ColumnSchema, dtype: pa.DataType) -> ColumnSchema:
    """Return what is left of a column's description once a function has made new values."""
    scalar = replace(column.with_values(pa.null()), is_list=False, is_ragged=None)
    return replace(scalar, dtype=dtype)


def as_in_sample(column: ColumnSchema, step: Step) -> ColumnSchema:
    """Return an output's description, with the type that OutputTypes has found for it."""
    sample = step.stats.get("sample", {})
    typed = retyped(column, sample.get("types", {}).get(column.name, pa.null()))
    return typed.with_properties(sample.get("meanings", {}).get(column.name, {}))


@dataclass(frozen=True)
class OutputTypes(SampleStatistic):
    """Gives the `types` and `meanings` of the series that `run` makes, and the `extras`."""

    run: Callable[[Batch], Mapping[str, Any]]
    names: Iterable[str] = field(compare=False)
    extras: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def measure(self, sample: Batch) -> tuple[Any, bool]:
        results = self.run(sample) if sample.num_rows else {}
        made = {name: column_from(result, sample) for name, result in results.items()}
        types = {name: made[name].dtype if made else pa.null() for name in self.names}
        meanings = {name: meaning_of(result) for name, result in results.items()}
        values = list(map(flat_values, made.values()))
        is_settled = bool(made) and all(sample.backend.null_count(v) < len(v) for v in values)
        return {"types": types, "meanings": meanings, **self.extras}, is_settled
