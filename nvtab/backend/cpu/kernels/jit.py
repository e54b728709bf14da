"""How kernels are compiled, and the machine instructions that Numba does not offer."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nvtab.backend.cpu.kernels import numba_internals

Kernel = Callable[..., Any]

# The lowest and the highest bit of each byte of a word.
ONES, TOPS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
as_int64: Any = np.int64  # in a kernel, `int` would leave a byte as narrow as it is
_OPTIONS = {"nogil": True, "error_model": "numpy", **numba_internals.lean_options()}
_freezing = threading.Lock()


def kernel(*written: str, reorder_sums: bool = False) -> Callable[[Kernel], Kernel]:
    """Compile a function that writes only to the arrays named.

    The others are passed as read-only, so that Arrow's buffers and NumPy's share one build.
    A kernel releases the GIL and starts no threads, as Dask supplies those. It cannot allocate.
    """

    def compile_kernel(function: Kernel) -> Kernel:
        liberties = {"reassoc"} if reorder_sums else False
        options = {**_OPTIONS, "fastmath": liberties}
        try:
            compiled = numba.njit(cache=True, **options)(function)
            numba_internals.guard_cache(compiled)
        except RuntimeError:  # there is no writable folder for the cache
            compiled = numba.njit(**options)(function)
        forms = [
            _form_of(each, written) for each in inspect.signature(function).parameters.values()
        ]
        # A dispatcher that may not compile takes a writable array for a read-only one by itself,
        # which is several times as quick as making the views. It is replaced and never changed,
        # as other threads may be going through its builds.
        frozen: Any = None
        builds = 0

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal frozen, builds
            if frozen is not None:
                try:
                    return frozen(*arguments)
                except TypeError:  # new types, or an array that is not contiguous
                    pass
            result = compiled(*[form(value) for form, value in zip(forms, arguments, strict=True)])
            with _freezing:
                if builds < len(compiled.overloads):
                    builds, blank = len(compiled.overloads), numba.njit(**options)(function)
                    frozen = numba_internals.with_builds_of(compiled, blank)
            return result

        return call

    return compile_kernel


def _form_of(parameter: inspect.Parameter, written: tuple[str, ...]) -> Callable[[Any], Any]:
    """A number takes its declared type, or a build for integers could later be handed a float."""
    if parameter.annotation in (int, float, bool, np.uint64):
        return parameter.annotation
    return np.asarray if parameter.name in written else _read_only


def helper(function: Kernel) -> Kernel:
    """Compile a function that only kernels call."""
    return numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function)


def _read_only(value: Any) -> Any:
    if type(value) is not np.ndarray:
        return value
    view = np.ascontiguousarray(value).view()
    view.setflags(write=False)
    return view


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic(prefer_literal=True)
def scratch(_typing: Any, size: Any, kind: Any) -> Any:
    """Room on the stack for a constant number of values. It can be indexed, and nothing else."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        room = cgutils.alloca_once(builder, ir.ArrayType(item, size.literal_value))
        return builder.bitcast(room, item.as_pointer())

    return types.CPointer(kind.dtype)(size, kind), generate


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        int32, bytes_at = ir.IntType(32), ir.IntType(8).as_pointer()
        shape = ir.FunctionType(ir.VoidType(), [bytes_at, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=shape)
        pointer = builder.bitcast(address, bytes_at)
        builder.call(function, [pointer, int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return types.void(array, index), generate


@intrinsic
def load_word(_typing: Any, data: Any, index: Any) -> Any:
    """The eight bytes at `data[index]`, which must all lie within `data`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, index), generate


@intrinsic
def store_word(_typing: Any, data: Any, index: Any, word: Any) -> Any:
    """Set the eight bytes at `data[index]`, which must all lie within `data`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(data, index, types.uint64), generate


@helper
def load_prefix(data: np.ndarray, start: int, length: int) -> np.uint64:
    """Up to eight bytes as a little-endian word, padded with zeros."""
    if length >= 8:
        return load_word(data, start)
    if start + 8 <= len(data):
        return load_word(data, start) & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1))
    word = np.uint64(0)
    for i in range(length):
        word |= np.uint64(data[start + i]) << np.uint64(8 * i)
    return word


@intrinsic
def load_like(_typing: Any, array: Any, address: Any, index: Any) -> Any:
    """Item `index` of the values at `address`, which have the type of `array`'s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[1], context.get_data_type(array.dtype).as_pointer())
        return builder.load(builder.gep(start, [arguments[2]]))

    return array.dtype(array, address, index), generate


@intrinsic
def array_at(_typing: Any, like: Any, address: Any, size: Any) -> Any:
    """The values at an address as an array of the type of `like`. `numba.carray` must allocate."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(like)(context, builder, arguments[0])
        array.data = builder.inttoptr(arguments[1], array.data.type)
        array.shape, array.nitems = cgutils.pack_array(builder, [arguments[2]]), arguments[2]
        return array._getvalue()

    return like(like, types.int64, types.int64), generate
