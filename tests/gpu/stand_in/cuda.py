import numpy as np

from tests.gpu.strict import Strict, counts, on_device

xp = Strict(np)


def is_usable():
    return True


def name():
    return "a stand-in"


def memory():
    return 16_000_000_000


def setter():
    return lambda: None


def to_host(array):
    counts["syncs"] += 1
    return on_device(array).copy()
