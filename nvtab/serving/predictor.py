"""Raw rows to scores, in this process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError, DataError, GraphError
from nvtab.extras import described_type, needing
from nvtab.io.frames import in_memory, is_table
from nvtab.serving import folders
from nvtab.serving.activation import checked
from nvtab.serving.scored_flow import ScoredFlow
from nvtab.serving.scoring_graph import PLACE, SCORE, in_their_places, scoring_fit
from nvtab.workflow import Workflow, arrays
from nvtab.workflow.id_meanings import with_other_ids
from nvtab.workflow.state import State
from nvtab.workflow.state.layout import Layout
from nvtab.workflow.transform import transformed, warn_now

if TYPE_CHECKING:
    from nvtab.export.graph import Graph
    from nvtab.serving.scorer import Scorer


class Predictor:
    """A trained model behind the workflow that encoded its data. Open one with `load`.

    Attributes:
        workflow: The fitted workflow, as for making a `state`.
    """

    def __init__(self, workflow: Workflow, scorer: Scorer) -> None:
        self.workflow, self._scorer = workflow, scorer
        self._whole_fit = workflow._fitted("Predictor")
        self._scoring = copy.copy(workflow)
        self._scoring._fit = self._fit = scoring_fit(self._whole_fit, scorer)
        plan = self._fit.plan()
        trace = plan.trace(plan.outputs.values(), plan.row_set)
        self._seeing_other_rows = [step for step in trace.steps if step.row_needs.sees_other_rows]

    @classmethod
    def load(
        cls,
        model_dir: Any,
        factory: Callable[[], Any] | None = None,
        *,
        activation: str | None = None,
        functions: Mapping[str, Any] | None = None,
        allow_pickle: bool = False,
    ) -> Predictor:
        """Open what `train(..., workflow=)` wrote, and check that the model suits the workflow.

        Args:
            model_dir: The folder or its `.tar.gz`, as a path or URL.
            factory: What was given to `train`, if anything.
            activation: "sigmoid", "softmax" or "none". By default it follows from the training.
            functions: The workflow's own functions and op classes, as for `Workflow.load`.
            allow_pickle: As for `Workflow.load`.
        """
        with needing("torch", "Predictor"):
            from nvtab.framework_utils.torch.model_folder import model_fn, read_description
            from nvtab.serving.scorer import Scorer

        checked(activation)
        description = read_description(model_dir)
        try:
            model = model_fn(model_dir, factory)
        except RuntimeError as error:
            raise DataError(
                f"The weights in {model_dir} do not suit the model. Pass the factory that train "
                f"was given, if any. {error}"
            ) from error
        workflow = folders.workflow_beside(
            model_dir, functions=functions, allow_pickle=allow_pickle
        )
        fit = workflow._fitted("Predictor")
        scorer = Scorer(model, description, fit.output_schema, model_dir, activation)
        if others := with_other_ids(description.get("ids") or {}, fit):
            raise DataError(
                f"The ids of {others[0]!r} mean other values in the workflow in {model_dir} than "
                "they did in training. Put back the workflow that the model was trained with, or "
                "train again."
            )
        return cls(workflow, scorer)

    def predict(self, data: Any, state: State | None = None) -> np.ndarray:
        """Return the rows' scores as float32, in their order. It is safe from many threads.

        A classifier gives probabilities. One label gives `[B]`; several labels, or more than two
        classes, give `[B, k]`. A row that the workflow drops gets NaN.

        Args:
            data: A list of records, a dict of arrays, a frame or an Arrow table, with or without
                labels.
            state: The events that the rows look back at. Without it, a frame's see one another.
        """
        data = in_memory(data) if is_table(data) else data
        made = self._transformed(data, state)
        if PLACE not in made:
            return made[SCORE]
        count = arrays.Arrays(data, self._fit).count if isinstance(data, Mapping) else len(data)
        return in_their_places(made[SCORE], made[PLACE], count)

    def to_onnx(self, path: Any) -> None:
        """Write the workflow and the model as one ONNX file, from raw rows to `score`."""
        self._onnx_graph().save(path)

    def _transformed(self, data: Any, state: State | None) -> dict[str, np.ndarray]:
        fit = self._fit
        if state is not None:  # it is the whole workflow's, of which the model may need only part
            fit.remembered("layout", lambda: Layout.of(self._whole_fit))
        if is_table(data):
            recall = None if state is None else State._recall(state, fit)
            dataset = self._scoring._dataset(data, fit.schema)
            return transformed(fit, data, dataset, warn_now, False, recall, arrays.from_batch)
        if not isinstance(data, Mapping | list | tuple):
            raise ArgumentError(
                "predict takes a list of records, a dict of arrays or a frame, not "
                f"{described_type(data)}. To score files, run nvtab predict."
            )
        if isinstance(data, Mapping) and data and all(map(arrays.is_one_value, data.values())):
            raise ArgumentError("This is one record. Pass it in a list, as predict([record]).")
        self._check_rows_stand_alone(state is not None)
        return self._scoring._transform_to_arrays(data, state)

    def _check_rows_stand_alone(self, has_state: bool) -> None:
        """The rows of a request are no log, so they must not pass for one another's past."""
        for step in self._seeing_other_rows:
            if not step.row_needs.timeline:
                raise GraphError(
                    f"{step.label} needs other rows. Pass a frame that holds all those of the key."
                )
            if not has_state:
                raise GraphError(
                    f"{step.label} looks at a key's earlier rows. Pass state=, from "
                    "predictor.workflow.state(events); or a frame that holds those rows too."
                )

    def _scored(self, dataset: Dataset, keep: Sequence[str]) -> Dataset:
        """Return the columns to keep and `score`, lazily. The rows see one another."""
        made = self._scoring.transform(dataset, out_of_fold=False)
        return made._with(ScoredFlow(made._flow, keep, self._scorer.shape))

    def _onnx_graph(self) -> Graph:
        with needing("onnx", "Export to ONNX"):
            import onnxscript  # noqa: F401 (torch needs it, but would not name the extra)

            from nvtab.serving.model_graph import model_graph

        return model_graph(self._whole_fit, self._scorer)


def open_saved(
    path: Any,
    factory: Callable[[], Any] | None = None,
    *,
    activation: str | None = None,
    **options: Any,
) -> Predictor | Workflow:
    """Open a model folder as a Predictor, or a saved workflow as a Workflow.

    `options` are `functions` and `allow_pickle`.
    """
    if folders.holds_model(path):
        return Predictor.load(path, factory, activation=activation, **options)
    if factory is not None or activation is not None:
        raise ArgumentError(f"{path} holds only a workflow, which takes no factory or activation.")
    return Workflow.load(path, **options)
