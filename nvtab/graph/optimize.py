"""Rewrites of a program that leave its results as they are."""

from collections.abc import Callable
from dataclasses import replace

from nvtab.graph.bound import Copy
from nvtab.graph.program import Program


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


REWRITES: tuple[Callable[[Program], Program], ...] = (skip_copies,)


def optimize(program: Program) -> Program:
    for rewrite in REWRITES:
        program = rewrite(program)
    return program
