"""Inputs, output buffers, and the entrants that only move bytes."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from races.timing import Entrant

Array = NDArray[Any]
MOVE_BYTES = "move bytes"


def buffer(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, as torch's tensors do. All entrants get such memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def aligned(array: Array) -> Array:
    copy = buffer(array.shape, array.dtype)
    copy[...] = array
    return copy


def output(shape: tuple[int, ...], dtype: DTypeLike, allocate: bool) -> Callable[[], Array]:
    """Gives a new array on each call, or always the same one."""
    if allocate:
        return lambda: np.empty(shape, dtype)
    kept = buffer(shape, dtype)
    return lambda: kept


@cache
def normal(count: int) -> Array:
    """A float32 matrix drawn from N(0, 1): 256 by 256, or 8192 by 4096."""
    columns = 1 << (count.bit_length() - 1) // 2
    shape = (count // columns, columns)
    return aligned(np.random.default_rng(1).standard_normal(shape, dtype=np.float32))


def same_bytes(found: Array, expected: Array) -> bool:
    return np.array_equal(found.reshape(-1).view(np.uint8), expected.reshape(-1).view(np.uint8))


def read_then_write(read: list[Array], written: int, allocate: bool) -> Entrant:
    """Reads the arrays and writes so many bytes, each with NumPy's fastest loop."""
    sources = [array.reshape(-1).view(np.uint8) for array in read]
    target = output((written,), np.uint8, allocate)

    def run() -> None:
        for source in sources:
            source.max()
        target().fill(1)

    return Entrant(MOVE_BYTES, run, None)


def copy(source: Array, dtype: DTypeLike, allocate: bool) -> Entrant:
    """Copies the integers of source, widened or cut to dtype."""
    target = output(source.shape, dtype, allocate)
    return Entrant(MOVE_BYTES, lambda: np.copyto(target(), source, casting="unsafe"), None)
