"""Work that runs ahead of its consumer, and ends when the consumer stops asking."""

import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")
_END = object()


def mapped(function: Callable[[Any], T], items: Iterable[Any], threads: int) -> Generator[T]:
    """The results in order, with `threads` further ones under way."""
    pool = ThreadPoolExecutor(threads, "nvtab-loader-pool")
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close this on a pool's thread, which cannot wait for itself.
        pool.shutdown(wait=not _runs_on("nvtab-loader-pool"), cancel_futures=True)


def prefetched(items: Generator[T], depth: int) -> Generator[T]:
    """The items from a thread of their own. An error there is raised here."""
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room, stop = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((item, None))
                    room.acquire()
                    if stop.is_set():
                        return
            ready.put((_END, None))
        except BaseException as error:
            ready.put((_END, error))

    def end() -> None:
        stop.set()
        room.release()
        if not _runs_on("nvtab-loader"):
            thread.join()

    thread = threading.Thread(target=produce, name="nvtab-loader", daemon=True)
    thread.start()
    # Also at exit: a thread that returns from torch while Python shuts down aborts the process.
    end_once = weakref.finalize(thread, end)
    try:
        while True:
            item, error = ready.get()
            if error is not None:
                raise error
            if item is _END:
                return
            room.release()
            yield item
    finally:
        end_once()


def _runs_on(prefix: str) -> bool:
    return threading.current_thread().name.startswith(prefix)
