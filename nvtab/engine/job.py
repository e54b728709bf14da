"""One Dask graph, which is built task by task and then run by an executor."""

from __future__ import annotations

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from nvtab.engine.task_warnings import TaskWarnings
from nvtab.engine.tasks import Graph, Standalone, Task, TaskRef, as_dask_frame, needed_tasks
from nvtab.engine.workers import Workers
from nvtab.io.scratch import Scratch

T = TypeVar("T")


@dataclass(frozen=True)
class _EarlierPass:
    label: str
    result: TaskRef
    value: TaskRef  # under another key, as a cluster may still know the task that made it
    on_done: Callable[[Any], None] | None


class Job(contextlib.AbstractContextManager["Job"]):
    """Adding tasks runs nothing. Leaving the job removes its temporary files.

    A lazy job becomes a Dask frame that the user will run, so it can have no such files.
    """

    def __init__(self, workers: Workers, is_lazy: bool = False) -> None:
        self.workers = workers
        self.executor = workers.executor
        self.is_lazy = is_lazy
        self.is_fit = False  # so that other passes over the same data are likely to follow
        self.token = uuid.uuid4().hex
        self.tasks: Graph = {}
        self.shared: dict[Any, Any] = {}  # the values that `share` was given, by their keys
        self.warnings: set[TaskWarnings] = set()
        self.local_scratch = Scratch()
        self._numbers: Counter[str] = Counter()
        self._earlier: list[_EarlierPass] = []
        self._made: dict[Hashable, Any] = {}

    def __exit__(self, *error: object) -> None:
        self.local_scratch.remove()
        if "scratch" in vars(self):
            self.scratch.remove()

    def new_scratch(self) -> Scratch:
        return Scratch(self.workers.scratch_url)

    @cached_property
    def scratch(self) -> Scratch:
        """For files that tasks pass on. One that the user chose must be seen by every worker."""
        scratch = self.new_scratch()
        if self.workers.scratch_url is not None:
            self.executor.require_visible("the scratch folder", scratch.probe)
        return scratch

    def require_visible(self, what: str, fs: Any, path: str) -> None:
        """Raise if a worker cannot see this file."""
        self.once(path, lambda: self.executor.require_visible(what, lambda: (fs, path)))

    # Building

    def add(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = self._new_key(label)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, label: str, value: Any) -> TaskRef:
        """Add a value that reaches each worker once, however many tasks use it."""
        key = self._new_key(label)
        self._set_value(key, value)
        return TaskRef(key)

    def add_frame(self, frame: Any) -> list[TaskRef]:
        """Take in the tasks of an optimised Dask frame, and return its partitions."""
        self.tasks.update(self.executor.tasks_of(frame))
        return [TaskRef(key) for key in frame.__dask_keys__()]

    def run_first(
        self, label: str, result: TaskRef, on_done: Callable[[Any], None] | None = None
    ) -> TaskRef:
        """Mark a small result that takes a pass of its own, to be run before all later tasks."""
        if self.is_lazy:
            self.tasks[result.key] = self.executor.lazy_pass(self, result)
            return result
        value = TaskRef(self._new_key("earlier"))
        self._earlier.append(_EarlierPass(label, result, value, on_done))
        return value

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave when this job was first asked for this key."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def graph(self, results: Sequence[TaskRef]) -> Graph:
        return needed_tasks(self.tasks, results)

    # Running

    def run(self, label: str, results: Sequence[TaskRef]) -> list[Any]:
        self.run_earlier_passes()
        return self.executor.run(self, label, results)

    def run_earlier_passes(self) -> None:
        """Replace each result that `run_first` marked by its value."""
        while self._earlier:
            each = self._earlier.pop(0)
            (value,) = self.executor.run(self, each.label, [each.result])
            self._set_value(each.value.key, value)
            if each.on_done is not None:
                each.on_done(value)

    def standalone(self, streams: Sequence[Task]) -> Standalone:
        """Return streams that refer only to shared values in a form that runs by itself."""
        self.run_earlier_passes()
        keys = {key for stream in streams for key in stream.dependencies}
        return Standalone(streams, {key: self.shared[key] for key in keys})

    def as_frame(self, partitions: Sequence[TaskRef], meta: Any, label: str) -> Any:
        """Return tasks that give frames as a Dask frame."""
        graph = self.graph(partitions)
        return as_dask_frame(graph, partitions, meta, label, list(self.shared.values()))

    def _new_key(self, label: str) -> tuple[str, int]:
        self._numbers[label] += 1
        return f"{label}-{self.token}", self._numbers[label] - 1

    def _set_value(self, key: Any, value: Any) -> None:
        self.shared[key] = value
        self.tasks[key] = self.executor.value_node(self, key, value)
