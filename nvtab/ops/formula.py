"""A column that is worked out from others by a formula."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.graph import Step, bound
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.ops.support.formula_syntax import names_in, parse
from nvtab.ops.support.formula_types import typed_value
from nvtab.schema import ColumnSchema, Tags


@dataclass(frozen=True)
class Formula(BoundOp):
    """The column `name`, worked out from the selected columns as `text` says.

    The text may have arithmetic, comparisons, `and`, `or`, `not`, and the functions `where`,
    `isnull`, `abs`, `log1p`, `sqrt`, `exp`, `floor`, `min` and `max`. It is parsed, and never run
    as Python. Null spreads, and dividing by 0 gives null. The result is bool, int64 or float64,
    and is a target if the text names one.

    >>> data = pd.DataFrame({"clicks": [1, 0, 3], "views": [4, 0, 6]})
    >>> nvt.Workflow(["clicks", "views"] >> Formula("clicks / views", "rate")).fit_transform(data)
       rate
    0  0.25
    1   NaN
    2  0.50
    """

    text: str
    name: str

    gives = "cont"
    replaces = False
    scope = "all"

    def __post_init__(self) -> None:
        parse(self.title, self.text)
        checks.one_name(self, "name", self.name)

    @property
    def _names(self) -> tuple[str, ...]:
        return names_in(parse(self.title, self.text))

    @property
    def _own_columns(self) -> Any:
        return self._names if self.columns is None else self.columns

    def _record(self, step: Step) -> bound.Calculate:
        term, dtype = typed_value(self, parse(self.title, self.text), step.inputs)
        return bound.Calculate(term, self.name, dtype)

    def _targets(self, step: Step) -> list[str]:
        return [name for name in self._names if Tags.TARGET in step.inputs[name].tags]

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        column = ColumnSchema(self.name, self._record(step).dtype, frozenset({Tags.CONTINUOUS}))
        return [column.with_tags(Tags.TARGET) if self._targets(step) else column]

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return self._names

    def _made_from(self, step: Step, output: str) -> Iterable[str]:
        # One label among its columns makes it a label, lest that leak in as a feature.
        return self._targets(step) or self._names

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [self._record(step)]
