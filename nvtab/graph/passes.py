"""The kinds of pass over the data. A schedule is a list of these records."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nvtab.graph.blame import Label
from nvtab.graph.pipeline import Pipeline
from nvtab.graph.plan import NeededStep, Plan
from nvtab.graph.resolve import PlannedStep, Ref, RowSet
from nvtab.schema import Schema
from nvtab.stats import Request


@dataclass(frozen=True, eq=False)
class Measurement:
    """A request for a statistic, and the columns that its names stand for.

    `step` is the step that asks, if one does. `earlier` is a result to add the data to.
    """

    request: Request
    refs: Mapping[str, Ref]
    label: Label
    step: PlannedStep | None = None
    earlier: Any = field(default=None, repr=False)

    @staticmethod
    def for_step(step: PlannedStep, request: Request, earlier: Any = None) -> Measurement:
        refs = {name: step.reads[name] for name in request.columns}
        return Measurement(request, refs, step.label, step, earlier)

    @staticmethod
    def of_inputs(plan: Plan, request: Request, purpose: str) -> Measurement:
        refs = {name: plan.source[name] for name in request.columns}
        return Measurement(request, refs, Label(purpose))

    @property
    def row_set(self) -> RowSet:
        return self.step.row_set if self.step else None

    @property
    def slots(self) -> dict[str, str]:
        return {name: ref.slot for name, ref in self.refs.items()}

    @property
    def schema(self) -> Schema:
        return Schema(ref.schema for ref in self.refs.values())

    @property
    def identity(self) -> Hashable:
        """Measurements that agree in this have one result, so only one of them is run."""
        return self.request, tuple(self.slots.values())


@dataclass(frozen=True)
class SurveyPass:
    """Read the data to find out how to cut it into partitions, as CSV and Avro need."""


@dataclass(frozen=True)
class CountPass:
    """Count each partition's rows, from which their positions follow."""


@dataclass(frozen=True)
class EdgePass:
    """Gather each partition's first and last rows, for steps that see a row's neighbours."""

    pipeline: Pipeline
    steps: Sequence[NeededStep]


@dataclass(frozen=True)
class SamplePass:
    """Learn the types that users' functions give, from the first rows."""

    pipeline: Pipeline
    measurements: Sequence[Measurement]


@dataclass(frozen=True)
class FramePass:
    """Hand a Dask frame to a StatOperator's own fit. A SamplePass then settles its result."""

    pipeline: Pipeline
    measurement: Measurement


@dataclass(frozen=True)
class Scan:
    """The statistics that are fed from one reading of some columns."""

    pipeline: Pipeline
    measurements: Sequence[Measurement]


@dataclass(frozen=True)
class ScanPass:
    """Compute mergeable statistics. No two of its scans read the same input column."""

    scans: Sequence[Scan]

    @property
    def measurements(self) -> list[Measurement]:
        return [each for scan in self.scans for each in scan.measurements]


@dataclass(frozen=True)
class OutputPass:
    """Make the workflow's outputs, for whoever writes, loads or computes them."""

    pipeline: Pipeline


Pass = SurveyPass | CountPass | EdgePass | SamplePass | FramePass | ScanPass | OutputPass


def pipelines_of(each: Pass) -> list[Pipeline]:
    match each:
        case SurveyPass() | CountPass():
            return []
        case ScanPass(scans):
            return [scan.pipeline for scan in scans]
    return [each.pipeline]


def measurements_of(each: Pass) -> Sequence[Measurement]:
    match each:
        case SamplePass() | ScanPass():
            return each.measurements
        case FramePass():
            return [each.measurement]
    return []


def reads_every_row(each: Pass) -> bool:
    """Return False for a sample, unless a shuffle must see all rows before it has its first."""
    return not isinstance(each, SamplePass) or each.pipeline.shuffles
