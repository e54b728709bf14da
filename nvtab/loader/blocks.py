"""Rows as named arrays, and how large blocks of them are cut into batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nvtab.backend import Array


class Ragged(NamedTuple):
    """Row i holds `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array


Block = dict[Any, Any]  # each value is an array with one entry a row, or a Ragged


def rebatched(
    blocks: Iterable[tuple[Block, int]], sizes: Iterable[int], xp: Any
) -> Iterator[Block]:
    """From blocks with their row counts. A batch is a view, unless it spans blocks."""
    source, block, rows, done = iter(blocks), {}, 0, 0  # type: ignore[var-annotated]
    for missing in sizes:
        pieces = []
        while missing:
            if done == rows:
                (block, rows), done = next(source), 0
            stop = min(done + missing, rows)
            pieces.append({key: _slice(each, done, stop) for key, each in block.items()})
            missing, done = missing - (stop - done), stop
        yield {key: _concat([piece[key] for piece in pieces], xp) for key in block}


def _slice(array: Any, start: int, stop: int) -> Any:
    if not isinstance(array, Ragged):
        return array[start:stop]
    offsets = array.offsets[start : stop + 1]
    first, last = int(offsets[0]), int(offsets[-1])
    return Ragged(array.values[first:last], offsets - first)


def _concat(arrays: Sequence[Any], xp: Any) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    if not isinstance(arrays[0], Ragged):
        return xp.concatenate(arrays)
    offsets, seen = [arrays[0].offsets[:1]], 0
    for each in arrays:
        offsets.append(each.offsets[1:] + seen)
        seen += len(each.values)
    return Ragged(xp.concatenate([each.values for each in arrays]), xp.concatenate(offsets))
