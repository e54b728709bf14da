"""Keys to the smoothed mean of a target, without leaking a row's own label."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.op import SAVED_IF_SET, Scope
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Tags, as_names
from nvtab.stats import Request
from nvtab.stats.groups import FoldTotals

Group = tuple[str, ...]

_MOST_FOLDS = 100_000  # a mean adds up all the other folds
_USUAL_FOLDS = 5
_LEAST_FOLD_ROWS = 10
_FOLD = "__fold__"


@dataclass(frozen=True)
class TargetEncoding(BoundOp):
    """`TE_{keys}_{target}` = (sum + p_smooth * prior) / (count + p_smooth) over the key's rows.

    On the data that the workflow was fitted on, the sum, the count and the prior all leave out the
    row's own fold. Other data gets the full totals, and needs no target. An unseen key gets the
    prior, null is a key like any other, and null targets are skipped. A nested group of columns
    is one compound key. The list API also takes `TargetEncoding(cat_groups, cont_target)`.

    Args:
        target: One or more columns, as names or nodes.
        kfold: The number of folds. 1 turns them off, so that each row sees its own label.
        fold_seed: A row's fold is a hash of this and of its position in the source.
        p_smooth: How many rows the prior counts for.
        target_mean: A prior to use instead of the target's mean: a number, or a list or dict
            with one for each target.
        out_col: Names for the outputs, by key and then by target.
        out_dtype: float32 or float64.
        name_sep: What joins the keys of a group in an output's name.
        drop_folds: If False, `__fold__` gives each fitted row's fold, and null for other rows.

    >>> train = pd.DataFrame({"city": ["Oslo", "Oslo", "Rome", "Rome"], "y": [1, 1, 0, 0]})
    >>> workflow = nvt.Workflow(["city"] >> TargetEncoding("y", p_smooth=2)).fit(train)
    >>> workflow.transform(pd.DataFrame({"city": ["Oslo", "Bern"]}))
       TE_city_y
    0       0.75
    1       0.50
    """

    target: Any
    _: KW_ONLY
    kfold: int = 3
    fold_seed: int = 42
    p_smooth: float = 20
    target_mean: Any = None
    out_col: Any = None
    out_dtype: Any = "float32"
    name_sep: str = field(default="_", metadata=SAVED_IF_SET)
    drop_folds: bool = field(default=True, metadata=SAVED_IF_SET)

    takes, gives = "cat", "cont"
    replaces = False

    @classmethod
    def _respell(
        cls, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if len(args) == 2 or (args and "cont_target" in kwargs):
            args, kwargs = args[1:], {**kwargs, "cat_groups": args[0]}
        spelt = {"cat_groups": "columns", "cont_target": "target"}
        unset = [name for name in ("kfold", "fold_seed") if kwargs.get(name) is None]
        return args, {spelt.get(n, n): value for n, value in kwargs.items() if n not in unset}

    def __post_init__(self) -> None:
        self._settle(
            target=checks.column_list(self.target),
            kfold=checks.whole_number(self, "kfold", self.kfold, 1, _MOST_FOLDS),
            fold_seed=checks.whole_number(self, "fold_seed", self.fold_seed),
            out_col=as_names(self.out_col) or None,
            out_dtype=checks.float_type(self, "out_dtype", self.out_dtype or "float32"),
        )
        if not isinstance(self.name_sep, str):
            raise ArgumentError(f"TargetEncoding: name_sep must be text, not {self.name_sep!r}.")
        if not self.target:
            raise ArgumentError("TargetEncoding needs a target.")
        if not isinstance(self.p_smooth, Real) or not 0 <= self.p_smooth < math.inf:
            raise ArgumentError(
                f"TargetEncoding: p_smooth must be 0 or more, not {self.p_smooth!r}."
            )

    @property
    def scope(self) -> Scope:
        return "all" if self.out_col or self._gives_folds else "group"

    @property
    def _gives_folds(self) -> bool:
        return not self.drop_folds and self.kfold > 1

    @property
    def dependencies(self) -> Sequence[Any]:
        return self.target

    def _outputs(self, step: Step) -> dict[str, tuple[Group, int]]:
        """Return each output's keys, and the number of its target."""
        targets = step.dependencies.column_names
        pairs = [(group, i) for group in step.groups for i in range(len(targets))]
        names = self.out_col or [f"TE_{self.name_sep.join(keys)}_{targets[i]}" for keys, i in pairs]
        if len(set(names)) != len(pairs):
            raise ArgumentError(
                f"TargetEncoding makes {len(pairs)} columns, but out_col is {names}."
            )
        return dict(zip(names, pairs, strict=True))

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for key in step.inputs:
            checks.require_key(self, key)
            if key.name in step.dependencies:
                raise ColumnError(f"TargetEncoding by its own target {key.name!r} would leak it.")
        for number, target in enumerate(step.dependencies):
            checks.require_scalar(self, target)
            checks.require(self, target, "numbers")
            self._given_prior(step, number)
        tags = frozenset({Tags.CONTINUOUS})
        yield from (ColumnSchema(name, self.out_dtype, tags) for name in self._outputs(step))
        if self._gives_folds:
            yield ColumnSchema(_FOLD, pa.int32(), _as_numpy=True)

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {
            _stat_name(group): FoldTotals(
                (*group, *step.dependencies.column_names),
                tuple(step.inputs[name].dtype for name in group),
                self.kfold,
                self.fold_seed,
            )
            for group in step.groups
        }

    def check_fit(self, step: Step) -> None:
        totals = next(iter(step.stats.values()))
        for target, counts, sums in zip(
            step.dependencies, totals["counts"], totals["sums"], strict=True
        ):
            if not math.isfinite(sum(sums)):
                raise ColumnError(f"the target {target.name!r} holds infinity. Clip it first.")
            if not sum(counts):
                step.warn(f"TargetEncoding found only nulls in its target {target.name!r}.")
            elif self.kfold > _USUAL_FOLDS and sum(counts) < _LEAST_FOLD_ROWS * self.kfold:
                step.warn(
                    f"TargetEncoding has {self.kfold:,} folds for {int(sum(counts)):,} labels. "
                    "Leaving out so few rows shifts the encoding by a row's own label, which a "
                    f"model can learn. Pass kfold={_USUAL_FOLDS} or fewer."
                )

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [key for name in wanted if name != _FOLD for key in self._outputs(step)[name][0]]

    def uses_positions(self, step: Step) -> bool:
        return step.out_of_fold and self.kfold > 1

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        wanted: dict[Group, list[bound.Target]] = {}
        for name, (group, number) in self._outputs(step).items():
            if name in step.outputs:
                totals = step.stats[_stat_name(group)]
                has_nulls = f"count_{number}" in totals["table"].schema.names
                counts = f"count_{number}" if has_nulls else "rows"
                priors = tuple(self._priors(step, totals, number))
                wanted.setdefault(group, []).append(
                    bound.Target(name, f"sum_{number}", counts, priors)
                )
        records: list[bound.Bound] = [
            bound.TargetMeans(
                group,
                step.stats[_stat_name(group)]["table"],
                tuple(targets),
                self.p_smooth,
                self.kfold,
                self.fold_seed if self.uses_positions(step) else None,
                self.out_dtype,
            )
            for group, targets in wanted.items()
        ]
        if _FOLD in step.outputs:
            seed = self.fold_seed if step.out_of_fold else None
            records.append(bound.Folds(_FOLD, self.kfold, seed))
        return records

    def _priors(self, step: Step, totals: Mapping[str, Any], number: int) -> list[float]:
        """Return the target's mean without each fold in turn, and then with all of them."""
        if (given := self._given_prior(step, number)) is not None:
            return [given] * (self.kfold + 1)
        counts, sums = (_sums_without_each(totals[part][number]) for part in ("counts", "sums"))
        return [
            total / count if count else np.nan for count, total in zip(counts, sums, strict=True)
        ]

    def _given_prior(self, step: Step, number: int) -> float | None:
        given, targets = self.target_mean, step.dependencies.column_names
        if isinstance(given, Mapping) and given.keys() <= set(targets):
            given = given.get(targets[number])
        elif isinstance(given, list | tuple) and len(given) == len(targets):
            given = given[number]
        if given is not None and not (isinstance(given, Real) and math.isfinite(given)):
            raise ArgumentError(
                f"TargetEncoding: target_mean must be a number, or one for each of {targets}, "
                f"but is {self.target_mean!r}."
            )
        return None if given is None else float(given)


def _stat_name(group: Group) -> str:
    return "totals of " + ", ".join(map(repr, group))


def _sums_without_each(values: Sequence[float]) -> list[float]:
    """Return the sum without each value in turn, and then of all. Fractions do not cancel."""
    exact = [*map(Fraction, values), Fraction(0)]
    total = sum(exact)
    return [float(total - each) for each in exact]
