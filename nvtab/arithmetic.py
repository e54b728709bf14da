"""Integer arithmetic that Python lacks."""


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide and round up, with no detour through floats."""
    return -(-dividend // divisor)


def even_ranges(count: int, pieces: int) -> list[range]:
    """Cut `range(count)` into so many ranges, whose lengths differ by one at most."""
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
