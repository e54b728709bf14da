"""Every call that only CuPy or RAPIDS has, against the real objects. No GPU is needed.

The calls that pandas and NumPy share are checked as `tests/gpu` runs, by its strict objects.
"""

import ast
import inspect
import sys
import weakref
from types import ModuleType
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks import criteo
from tests.gpu.strict import HAS_RAPIDS, check_call

pytestmark = pytest.mark.skipif(not HAS_RAPIDS, reason="it runs in `make test-rapids`")


def results():
    """What the calls and properties give, as their sources and type stubs say."""
    import cudf
    import cupy
    import pylibcudf as plc

    parquet, types, series, column = plc.io.parquet, plc.io.types, cudf.Series, plc.Column
    reading, writing = (
        parquet.ParquetReaderOptionsBuilder,
        parquet.ChunkedParquetWriterOptionsBuilder,
    )
    return {
        **dict.fromkeys(["from_pylibcudf", "from_arrow", "reset_index"], series),
        **dict.fromkeys(["with_mask", "count_elements", "get_sliced_child"], column),
        **dict.fromkeys(
            ["use_pandas_metadata", "column_indices", "ParquetReaderOptions.builder"], reading
        ),
        **dict.fromkeys(
            ["metadata", "key_value_metadata", "row_group_size_rows", "compression"], writing
        ),
        **dict.fromkeys(["row_group_size_bytes", "ChunkedParquetWriterOptions.builder"], writing),
        "ParquetReaderOptionsBuilder.build": parquet.ParquetReaderOptions,
        "ChunkedParquetWriterOptionsBuilder.build": parquet.ChunkedParquetWriterOptions,
        "Column.copy": column,
        "astype": cupy.ndarray,
        "bools_to_mask": (None, 0),
        "child": types.ColumnInMetadata,
        "close": b"",
        "column_metadata": [types.ColumnInMetadata],
        "column_names": ["a"],
        "columns": [column],
        "from_options": parquet.ChunkedParquetWriter,
        "gather": plc.Table,
        "getDeviceProperties": {"name": b""},
        "list_view": plc.column.ListsColumnView,
        "memGetInfo": (0, 0),
        "byte_count": series,
        "sum": 0,
        "read_parquet": types.TableWithMetadata,
        "str": cudf.core.accessors.string.StringMethods,
        "to_pylibcudf": (column, {}),
    }


class Checked:
    """A module, class or instance of RAPIDS that does nothing, but has only the real members."""

    def __init__(self, real, is_instance=False):
        self._real, self._is_instance = real, is_instance

    @staticmethod
    def _result(owner, name):
        def made(kind):
            if isinstance(kind, list | tuple):
                return type(kind)(map(made, kind))
            return Checked(kind, True) if isinstance(kind, type) else kind

        known = results()
        return made(known.get(f"{owner.__name__}.{name}", known.get(name)))

    def __getattr__(self, name):
        found = getattr(self._real, name)
        if isinstance(found, ModuleType | type):
            return Checked(found)
        if not callable(found):
            return self._result(self._real, name) if self._is_instance else found
        takes_self = self._is_instance and not inspect.ismethod(found)

        def call(*arguments, **options):
            check_call(found, [self] * takes_self + list(arguments), options)
            return self._result(self._real, name)

        return call

    def __call__(self, *arguments, **options):
        check_call(self._real, arguments, options)
        return Checked(self._real, True)

    def __len__(self):
        return 1

    def __instancecheck__(self, value):
        return getattr(value, "_real", None) is self._real

    def __or__(self, other):
        return self, other


def statements_of(module):
    functions = (
        n for n in ast.walk(ast.parse(inspect.getsource(module))) if type(n) is ast.FunctionDef
    )
    inner = (n for f in functions for s in f.body for n in ast.walk(s) if isinstance(n, ast.stmt))
    return {(module.__file__, statement.lineno) for statement in inner}


def test_every_line_that_calls_rapids_fits_the_real_signatures(monkeypatch):
    from nvtab.backend.gpu import cuda, rapids

    series, array = Checked(rapids.cudf.Series, True), Checked(rapids.cupy.ndarray, True)
    for module, name in [(cuda, "cupy"), (rapids, "cudf"), (rapids, "cupy"), (rapids, "plc")]:
        monkeypatch.setattr(module, name, Checked(getattr(module, name)))
    schema, ran = pa.schema({"a": pa.list_(pa.int64())}, {"nvtab": "{}"}), set()

    def trace(frame, event, _):
        ran.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    files = (cuda.__file__, rapids.__file__)
    sys.settrace(lambda frame, *_: trace if frame.f_code.co_filename in files else None)
    try:
        cuda.is_usable(), cuda.name(), cuda.memory(), cuda.setter(), cuda.to_host(array)
        assert pool_after(rapids.rmm.mr.CudaMemoryResource()) is not None
        for name in ("to_arrow", "to_array", "list_parts", "null_count", "text_bytes", "parse_hex"):
            getattr(rapids, name)(series)
        rapids.hash_text(series, 1), rapids.from_arrow(pa.array([1]))
        rapids.to_user({"a": series}, 1)
        rapids.from_user(series), rapids.from_user(array), rapids.plain(series)
        rapids.arrow_type(mock.Mock(dtype=np.dtype("int8")))
        (
            rapids.with_nulls(series, array),
            rapids.take(series, array),
            rapids.lists(array, series, array),
        )
        rapids.read_parquet("", [0], [0], None), rapids.read_parquet("", [0], [0], (0, 1))
        for codec in ("none", "snappy", "gzip", "lz4", "zstd"):
            writer = rapids.parquet_writer(None, schema, codec)
            writer.write([series]), writer.close()
            del writer
    finally:
        sys.settrace(None)
    assert statements_of(cuda) | statements_of(rapids) <= ran


def pool_after(current):
    """What `pool_memory` sets if this resource is the current one. The real calls need a GPU."""
    from nvtab.backend.gpu import rapids

    with (
        mock.patch.object(rapids.rmm.mr, "get_current_device_resource", return_value=current),
        mock.patch.object(rapids.rmm.mr, "set_current_device_resource") as chosen,
        mock.patch.object(rapids.rmm.mr, "CudaAsyncMemoryResource") as pool,
    ):
        rapids.pool_memory()
    known = rapids.rmm.mr.CudaAsyncMemoryResource.__doc__
    assert all(name in known for c in pool.call_args_list for name in c.kwargs)
    return chosen.call_args


def test_an_allocator_that_the_user_has_chosen_stays():
    import rmm

    assert pool_after(rmm.mr.ManagedMemoryResource()) is None


def test_the_checks_catch_a_wrong_name_or_argument():
    import cudf
    import pylibcudf as plc

    with pytest.raises(AttributeError):
        Checked(cudf).DataFrame.from_records_of_pandas()
    with pytest.raises(TypeError):
        Checked(cudf.Series, True).hash_values(kind="xxhash64")
    with pytest.raises(TypeError):
        Checked(plc).copying.gather(None)


def test_the_real_option_builders_take_these_arguments(tmp_path):
    """These live on the host, so they can run for real."""
    import pylibcudf as plc

    from nvtab.backend.gpu import rapids
    from nvtab.backend.gpu.on_cudf import parquet

    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    with mock.patch.object(plc.io.parquet, "read_parquet") as read:
        for rows in (None, (5, 2)):
            rapids.read_parquet(str(tmp_path / "a.parquet"), [0, 2], [1, 2], rows)
            assert isinstance(read.call_args.args[0], plc.io.parquet.ParquetReaderOptions)
    rapids.parquet_writer(parquet._Sink(pa.BufferOutputStream()), pa.schema([]), "snappy")


def test_real_dtypes_give_their_arrow_types():
    import cudf

    from nvtab.backend.gpu import rapids

    for dtype, expected in [
        (cudf.ListDtype(cudf.ListDtype("int32")), pa.list_(pa.list_(pa.int32()))),
        (cudf.StructDtype({"a": "int8"}), pa.struct({"a": pa.int8()})),
        (cudf.Decimal64Dtype(12, 2), pa.decimal128(12, 2)),
        (cudf.dtype("str"), pa.string()),
        (np.dtype(object), pa.string()),
        (np.dtype("timedelta64[ms]"), pa.duration("ms")),
        (pd.Int64Dtype(), pa.int64()),
        (pd.DatetimeTZDtype("us", "Europe/Oslo"), pa.timestamp("us", "Europe/Oslo")),
        (pd.ArrowDtype(pa.list_(pa.string())), pa.list_(pa.string())),
    ]:
        assert rapids.arrow_type(mock.Mock(dtype=dtype)) == expected


def test_an_abandoned_writer_dies_before_its_sink():
    from nvtab.backend.gpu import rapids
    from nvtab.backend.gpu.on_cudf import parquet

    order, sink, inner = [], parquet._Sink(None), parquet._Sink(None)
    writer = rapids.parquet_writer(sink, pa.schema([]), "snappy")
    writer._writer = inner
    weakref.finalize(sink, order.append, "sink"), weakref.finalize(inner, order.append, "writer")
    del sink, inner, writer
    assert order == ["writer", "sink"]


def test_dask_takes_cudf_frames_and_dask_cuda_takes_the_scripts_options():
    import cudf
    import dask_cuda
    from dask.dataframe import get_collection_type

    import nvtab.backend.gpu.rapids  # noqa: F401

    assert get_collection_type.dispatch(cudf.DataFrame)(None).__module__.startswith("dask_cudf")
    options = criteo.parse(["--data-path", "a", "--out-path", "b", "--devices", "0,1"])
    signature = inspect.signature(dask_cuda.LocalCUDACluster)
    with mock.patch.object(dask_cuda, "LocalCUDACluster") as made, mock.patch("distributed.Client"):
        criteo.connect(options, mock.Mock())
    bound = signature.bind(*made.call_args.args, **made.call_args.kwargs).arguments
    assert bound["CUDA_VISIBLE_DEVICES"] == "0,1"
    passed_on = inspect.signature(dask_cuda.LocalCUDACluster.__mro__[1]).parameters
    assert set(bound["kwargs"]) <= set(passed_on)
