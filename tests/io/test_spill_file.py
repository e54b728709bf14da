import fsspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvtab.io.spill_file import SpillFile

SIZES = st.lists(st.sampled_from([0, 0, 1, 7, 900, 5000]), min_size=1, max_size=8)


@pytest.mark.parametrize("protocol", ["file", "memory"])
@settings(max_examples=25)
@given(SIZES)
def test_any_run_of_pieces_comes_back(tmp_path_factory, protocol, sizes):
    borders = np.cumsum([0, *sizes]).tolist()
    numbers = range(borders[-1])
    table = pa.table(
        {
            "n": pa.array(numbers, pa.int64()),
            "tags": pa.array([None if n % 5 else [str(n)] for n in numbers], pa.list_(pa.string())),
        }
    )
    fs, path = fsspec.filesystem(protocol), str(tmp_path_factory.mktemp("spill") / "file")
    file = SpillFile.write(table, borders, fs, path)
    for first in range(len(sizes)):
        for stop in range(first, len(sizes) + 1):
            assert file.read(first, stop).equals(table[borders[first] : borders[stop]])
    assert file.read().equals(table)
    fs.rm(path)
