"""Warnings about graphs that run, but whose numbers are probably not what was meant."""

from collections.abc import Iterator

from nvtab.graph.plan import Plan
from nvtab.ops import JoinGroupby, ListSlice
from nvtab.schema import Tags
from nvtab.stats import Moments, Vocabulary
from nvtab.stats.quantiles import Quantiles


def cautions(plan: Plan) -> Iterator[str]:
    labels = {ref.slot for ref in plan.outputs.values() if Tags.TARGET in ref.schema.tags}
    for step in plan.used.steps:
        counts_values = any(
            isinstance(request, Moments | Quantiles | Vocabulary)
            for request in step.requests.values()
        )
        for ref in step.measured:
            name, maker = ref.schema.name, ref.maker.op if ref.maker else None
            if counts_values and isinstance(maker, ListSlice) and maker.pad:
                yield (
                    f"{step.op.title} takes the padding of {name!r} for values. Put the padded "
                    "ListSlice after it."
                )
            is_label = ref.slot in labels or Tags.TARGET in ref.schema.tags
            if isinstance(step.op, JoinGroupby) and name in step.step.dependencies and is_label:
                yield (
                    f"JoinGroupby shows each fitted row statistics of {name!r} that include its "
                    "own label. TargetEncoding leaves that out."
                )
