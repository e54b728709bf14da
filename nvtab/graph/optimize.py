"""Rewrites of a program that leave its results as they are."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from nvtab.graph.bound import (
    FUSED_ORDER,
    Affine,
    Bound,
    Copy,
    FindRows,
    Fused,
    GroupValues,
    Log1p,
    TargetMeans,
)
from nvtab.graph.program import Instruction, Program
from nvtab.stats.table import Table

_FOUND = "\0rows found"


def skip_copies(program: Program) -> Program:
    """Drop the instructions that hand a column on unchanged, and read the original instead."""
    originals: dict[str, str] = {}
    instructions = []
    for each in program.instructions:
        reads = {name: originals.get(slot, slot) for name, slot in each.reads.items()}
        if isinstance(each.bound, Copy):
            originals[each.writes[each.bound.output]] = reads[each.bound.input]
        else:
            instructions.append(each if reads == each.reads else replace(each, reads=reads))
    outputs = {name: originals.get(slot, slot) for name, slot in program.outputs.items()}
    return replace(program, instructions=instructions, outputs=outputs)


def fuse_chains(program: Program) -> Program:
    """Join a Fill, Clip, Log1p and Affine, where each is the only reader of the one before."""
    readers = Counter(slot for each in program.instructions for slot in each.reads.values())
    readers.update(program.outputs.values())
    writers = {slot: each for each in program.instructions for slot in each.writes.values()}

    def chain_to(last: Instruction) -> list[Instruction]:
        (slot,) = last.reads.values()
        before = writers.get(slot)
        earlier_kinds = FUSED_ORDER[: FUSED_ORDER.index(type(last.bound))]
        if before and readers[slot] == 1 and type(before.bound) in earlier_kinds:
            return [*chain_to(before), last]
        return [last]

    instructions, absorbed = [], set[int]()
    for each in reversed(program.instructions):
        if id(each) not in absorbed:
            chain = chain_to(each) if type(each.bound) in (Log1p, Affine) else [each]
            absorbed.update(map(id, chain))
            instructions.append(each if len(chain) == 1 else _fused(chain))
    return replace(program, instructions=instructions[::-1])


def _fused(chain: Sequence[Instruction]) -> Instruction:
    parts: Any = tuple(each.bound for each in chain)
    label = replace(chain[0].label, text=", then ".join(each.label.text for each in chain))
    bound = Fused(parts[0].input, parts[-1].output, parts)
    return Instruction(bound, chain[0].reads, chain[-1].writes, label)


def share_lookups(program: Program) -> Program:
    """Look keys up once where tables have the same ones, as when one scan has fitted them all."""
    first_of: dict[int, Instruction] = {}
    by_keys: dict[tuple[str, ...], list[Any]] = {}
    for each in (each for each in program.instructions if _can_share(each.bound)):
        bound: Any = each.bound
        earlier = by_keys.setdefault(tuple(each.reads[name] for name in bound.keys), [])
        if first := next((e for e in earlier if bound.table.has_keys_of(e.bound.table)), None):
            first_of[id(each)] = first_of[id(first)] = first
        earlier.append(each)
    instructions = []
    for each in program.instructions:
        if first := first_of.get(id(each)):
            bound = each.bound
            found = {_FOUND: f"{next(iter(first.writes.values()))}{_FOUND}"}
            if each is first:
                finder = FindRows(bound.keys, bound.table, _FOUND)
                instructions.append(Instruction(finder, each.reads, found, each.label))
            each = replace(each, bound=replace(bound, found=_FOUND), reads={**each.reads, **found})
        instructions.append(each)
    return replace(program, instructions=instructions)


def _can_share(bound: Bound) -> bool:
    return isinstance(bound, GroupValues | TargetMeans) and isinstance(bound.table, Table)


REWRITES: tuple[Callable[[Program], Program], ...] = (skip_copies, fuse_chains, share_lookups)


def optimize(program: Program) -> Program:
    for rewrite in REWRITES:
        program = rewrite(program)
    return program
