"""Every kind of input gives what a clean copy does, and `out` is checked."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tensorbits
from support import E2M1, E4M3, normal, run_python, same
from tensorbits import decode, encode, from_layout, pack, quantize, to_layout, unpack


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def big_endian(array):
    swapped = array.view(f"u{array.itemsize}").byteswap()
    return swapped.view(array.dtype.newbyteorder(">"))


class Subclass(np.ndarray):
    pass


DISGUISES = {
    "fortran": np.asfortranarray,
    "sliced": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": big_endian,
    "big-endian fortran": lambda array: np.asfortranarray(big_endian(array)),
    "subclass": lambda array: array.view(Subclass),
}
ON_VALUES = {
    "encode": lambda x: encode(x, E4M3),
    "stochastic": lambda x: encode(x, E4M3, "stochastic", seed=1),
    "quantize": lambda x: quantize(x, "nvfp4").dequantize(),
    "to_layout": lambda x: to_layout(x, "fractal_nz", c0=16),
}
ON_CODES = {
    "decode": lambda codes: decode(codes, E2M1),
    "pack": lambda codes: pack(codes, 4),
    "unpack": lambda codes: unpack(codes, 4),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("call", ON_VALUES)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", E4M3, "int16"])
def test_values_in_any_memory_order(disguise, call, dtype):
    clean = (normal(19, 70) * 9).astype(dtype)
    same(ON_VALUES[call](DISGUISES[disguise](clean)), ON_VALUES[call](clean))


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("call", ON_CODES)
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_codes_in_any_memory_order(disguise, call, dtype):
    clean = np.random.default_rng(0).integers(0, 16, (19, 70), dtype=np.uint8)
    dtype = "int8" if (call, dtype) == ("unpack", "int32") else dtype
    same(ON_CODES[call](DISGUISES[disguise](clean.astype(dtype))), ON_CODES[call](clean))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "int32", ">u4", "uint64", "int64"])
def test_a_bit_stream_in_words_is_not_taken_for_bytes(dtype):
    words = np.array([0x21, 0x43], dtype)
    calls = [
        lambda data: unpack(data, 4),
        lambda data: decode(data, E2M1, packed=True),
        lambda data: decode(data, E4M3, packed=True),
        lambda data: to_layout(data, "fractal_nz", bits=4, shape=(1, 4)),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="view it as uint8"):
            call(words)
    assert unpack(words.view(np.uint8), 4).size == 4 * words.itemsize
    assert unpack(words.tolist(), 4).tolist() == [1, 2, 3, 4]


def test_short_names():
    names = {"fp4": E2M1, "e2m1": E2M1, "e4m3": E4M3, "E5M2": "float8_e5m2"}
    for short, name in names.items():
        same(encode(normal(50) * 200, short), encode(normal(50) * 200, name))


@pytest.mark.parametrize("dtype", ["float64", ">f4", "bfloat16", E4M3])
@pytest.mark.parametrize("shape", [(701, 203), (3, 450, 101), (2, 2, 3, 11000)])
def test_large_transposes(dtype, shape):
    transposed = normal(*shape).astype(dtype).swapaxes(-1, -2)
    same(encode(transposed, E4M3), encode(transposed.copy(), E4M3))


def test_a_transpose_and_a_broadcast():
    assert encode(np.arange(6.0).reshape(2, 3).T, E2M1).ravel().tolist() == [0, 5, 2, 6, 4, 6]
    assert encode(np.broadcast_to([1.0, 2.0], (2, 2)), E2M1).tolist() == [[2, 4], [2, 4]]


@pytest.mark.parametrize(
    "three",
    [3, 3.0, np.float16(3), ml_dtypes.bfloat16(3), np.array(3.0), np.array(3, ">f4"), np.uint8(3)],
)
def test_scalars_give_no_dims(three):
    same(encode(three, E2M1), np.array(5, np.uint8))
    same(decode(encode(three, E2M1), E2M1), np.array(3, np.float32))
    same(quantize(three, "mxfp4").dequantize(), np.array(3, np.float32))


def test_lists_and_other_integers():
    assert encode([[1, 2.0], (3, True)], E2M1).tolist() == [[2, 4], [5, 2]]
    assert encode(np.array([-3, 2], ml_dtypes.int4), E2M1).tolist() == [13, 4]
    assert decode([2, 4], E2M1).tolist() == [1, 2]
    assert decode([], E2M1).shape == encode([], E2M1).shape == pack([], 4).shape == (0,)


@pytest.mark.parametrize("shape", [(0,), (0, 64), (3, 0), (2, 0, 10**6)])
def test_empty_arrays(shape):
    empty = np.empty(shape, np.float32)
    same(decode(encode(empty, E2M1), E2M1), empty)
    same(from_layout(to_layout(empty, "fractal_nz", c0=8), "fractal_nz", shape), empty)
    for scheme in tensorbits.SCHEMES:
        same(quantize(empty, scheme).dequantize(), empty)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", E4M3])
def test_contiguous_input_is_not_copied(dtype):
    values, out = read_only(unaligned(np.ones(2**20, dtype))), np.empty(2**20, np.uint8)
    tracemalloc.start()
    encode(values, E2M1, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**16
    assert (out == 2).all()


def test_large_results_start_on_a_cache_line():
    for result in [decode(np.zeros(5000 + extra, np.uint8), E4M3) for extra in range(8)]:
        assert result.ctypes.data % 64 == 0
        assert result.flags.writeable
        assert result.flags.c_contiguous


BYTES = np.arange(512, dtype=np.uint8).reshape(16, 32) % 16
WITH_OUT = {
    "encode": (BYTES.astype(np.float32), lambda x, out: encode(x, E2M1, out=out)),
    "decode": (BYTES, lambda x, out: decode(x, E2M1, out=out)),
    "pack": (BYTES, lambda x, out: pack(x, 4, out=out)),
    "unpack": (BYTES, lambda x, out: unpack(x, 4, out=out)),
    "to_layout": (BYTES.astype(np.int16), lambda x, out: to_layout(x, "fractal_nz", out=out)),
    "from_layout": (BYTES.ravel(), lambda x, out: from_layout(x, "fractal_nz", (16, 32), out=out)),
    "dequantize": (
        BYTES,
        lambda x, out: tensorbits.Quantized("mxfp8", (16, 32), x, [127] * 16).dequantize(out=out),
    ),
}


@pytest.mark.parametrize("name", WITH_OUT)
def test_out_is_filled_and_returned(name):
    source, call = WITH_OUT[name]
    expected = call(source, None)
    out = unaligned(np.full_like(expected, 99))
    assert call(source, out) is out
    same(out, expected)


@pytest.mark.parametrize("name", WITH_OUT)
def test_a_wrong_out_is_refused_untouched(name):
    source, call = WITH_OUT[name]
    right = np.full_like(call(source, None), 99)
    for out, error, message in [
        (right[None], ValueError, "expected shape"),
        (right[..., 1:].copy(), ValueError, "expected shape"),
        (right.astype(np.float64), TypeError, f"expected {right.dtype}.*found float64"),
        (right.astype(np.int8), TypeError, "found int8"),
        (right.astype(">f4"), TypeError, "found >f4"),
        (read_only(right), ValueError, "read-only"),
        (np.repeat(right, 2, axis=-1)[..., ::2], ValueError, "C-contiguous"),
        (right.tolist(), TypeError, "found list"),
    ]:
        with pytest.raises(error, match=f"out: .*{message}"):
            call(source, out)
        assert (np.asarray(out) == 99).all()


@pytest.mark.parametrize("name", WITH_OUT)
def test_an_out_may_touch_the_input_but_not_overlap_it(name):
    source, call = WITH_OUT[name]
    expected = call(source, None)
    memory = np.zeros(source.nbytes + expected.nbytes, np.uint8)
    placed = memory[: source.nbytes].view(source.dtype).reshape(source.shape)
    placed[...] = source

    def out_at(start):
        return memory[start:][: expected.nbytes].view(expected.dtype).reshape(expected.shape)

    for start in (0, source.nbytes - 1):
        with pytest.raises(ValueError, match="overlaps"):
            call(placed, out_at(start))
    same(call(placed, out_at(source.nbytes)), expected)


def test_overlap_is_refused_also_where_the_input_is_copied():
    square = np.zeros((8, 8), np.uint8)
    with pytest.raises(ValueError, match="overlaps"):
        to_layout(square.T, "nd", out=square)
    with pytest.raises(ValueError, match="overlaps"):
        encode(square, E2M1, out=square)


def test_out_may_have_the_formats_own_type():
    out = np.empty(2, E2M1)
    assert encode([1, 2], E2M1, out=out).astype(float).tolist() == [1, 2]
    with pytest.raises(TypeError, match="expected uint8 or float8_e4m3fn, found float4_e2m1fn"):
        encode([1, 2], E4M3, out=out)


def test_only_numpy_is_needed():
    script = """
        import sys
        sys.modules["ml_dtypes"] = sys.modules["torch"] = None
        import tensorbits
        q = tensorbits.quantize([1, 2], "nvfp4")
        print(q.dequantize("float16"))
        try:
            q.dequantize("bfloat16")
        except TypeError as error:
            print(error)
    """
    assert run_python(script).startswith("[1. 2.]\nNumPy has no bfloat16: install ml_dtypes")
