"""Dask's tasks and graphs, as the rest of the engine uses them."""

import pickle
import uuid
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cloudpickle

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.backend import Batch
from nvtab.deferred import Deferred, deferred_call

if TYPE_CHECKING:
    import dask
    from dask.task_spec import DataNode, List, Task, TaskRef
else:  # a process that only serves records has no use for Dask
    dask = Deferred("dask")
    DataNode, List, Task, TaskRef = (
        deferred_call("dask.task_spec", name) for name in ("DataNode", "List", "Task", "TaskRef")
    )

__all__ = ["DataNode", "List", "Task", "TaskRef", "dask"]

Graph = dict[Any, Any]

_TREE_WIDTH = 8


def needed_tasks(graph: Graph, results: Sequence[TaskRef]) -> Graph:
    """Return the tasks that these results need."""
    from dask.optimization import cull

    needed, _ = cull(graph, [result.key for result in results])
    return needed


def tree(refs: Sequence[TaskRef], combine: Callable[[List], TaskRef]) -> List:
    """Combine neighbouring results, a few at a time, until few enough are left for one task."""
    while len(refs) > _TREE_WIDTH:
        groups = even_ranges(len(refs), ceil_div(len(refs), _TREE_WIDTH))
        refs = [combine(List(*refs[group.start : group.stop])) for group in groups]
    return List(*refs)


def as_dask_frame(
    graph: Graph, partitions: Sequence[TaskRef], meta: Any, label: str, kept_alive: Sequence[Any]
) -> Any:
    """Return tasks that give frames as a Dask frame, which holds on to `kept_alive`."""
    from dask.dataframe import from_graph

    keys = [ref.key for ref in partitions]
    return from_graph(_OpaqueGraph(graph, kept_alive), meta, (None,) * (len(keys) + 1), keys, label)


class _OpaqueGraph(UserDict[Any, Any]):
    """Dask names a frame by a hash of its tasks, which would pickle all the data in them."""

    def __init__(self, graph: Graph, kept_alive: Sequence[Any] = ()) -> None:
        super().__init__(graph)
        self._token = uuid.uuid4().hex
        self._kept_alive = kept_alive  # fitted tables keep their files while something holds them

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept_alive": ()}

    def __dask_tokenize__(self) -> str:
        return self._token


@dataclass(frozen=True)
class Standalone:
    """Streams of partitions with the values that they refer to, to be run with no scheduler.

    It is safe from many threads at once, and can be sent to another process on this machine.
    """

    streams: Sequence[Task]
    values: Mapping[Any, Any]

    def run(self, index: int) -> Iterator[Batch]:
        return self.streams[index](self.values)

    def __reduce__(self) -> tuple[Any, ...]:  # a workflow may hold lambdas
        return _unpickled, (cloudpickle.dumps((self.streams, self.values)),)


def _unpickled(data: bytes) -> Standalone:
    return Standalone(*pickle.loads(data))
