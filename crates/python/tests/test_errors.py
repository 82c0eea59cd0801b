"""Bad arguments raise ValueError or TypeError with a message that says what is wrong."""

import numpy as np
import pytest

from support import E2M1, E4M3
from tensorbits import (
    Quantized,
    Scheme,
    decode,
    dot,
    encode,
    from_layout,
    matmul,
    pack,
    quantize,
    set_num_threads,
    to_layout,
    unpack,
)

ONES = np.ones((4, 64), np.float16)
Q = quantize(ONES, "mxfp4")
LATE_NAN = np.append(np.zeros(2**20), np.nan)
NZ = "fractal_nz"

WRONG_VALUES = [
    (lambda: encode([1, np.nan], E2M1), "float4_e2m1fn has no NaN.* index 1,"),
    (lambda: encode(LATE_NAN, E2M1), "index 1048576,"),
    (lambda: encode(1, "e9m9"), 'one of the formats float8_e4m3fn, .* found "e9m9"'),
    (lambda: encode(1, E4M3, "nearest"), "one of the roundings"),
    (lambda: encode(1, E4M3, seed=1), "stochastic"),
    (lambda: encode(1, E4M3, "stochastic", seed=-1), "from 0 to 18446744073709551615, found -1"),
    (lambda: encode(1, E4M3, scale=256), "from 0 to 255, found 256"),
    (lambda: encode(1, E4M3, scale=255), "which is NaN"),
    (lambda: encode(1, E4M3, random_bits=[0]), "stochastic"),
    (lambda: encode([1, 2], E4M3, "stochastic", random_bits=[0]), "expected 2 words"),
    (lambda: encode([1], E4M3, "stochastic", random_bits=np.int32([-1])), "found -1"),
    (lambda: encode([2**60 + 1], E4M3), "float64 at index 0, found 1152921504606846977"),
    (lambda: encode([[1], [2, 3]], E4M3), "inhomogeneous"),
    (lambda: decode([1, 16], E2M1), "4-bit code at index 1, found 0x10"),
    (lambda: decode([1, 256], E4M3), "uint8 at index 1, found 256"),
    (lambda: decode(np.int8([-1]), E4M3), "found -1"),
    (lambda: decode([1], E4M3, np.int32), 'found "int32"'),
    (lambda: decode([1], E4M3, count=1), "packed=True"),
    (lambda: decode([1], E2M1, packed=True, count=2**62), "found 1"),
    (lambda: pack([64], 6), "6-bit code at index 0"),
    (lambda: pack([0], 0), "1 to 8 bits, found 0"),
    (lambda: unpack([0], 9), "1 to 8 bits, found 9"),
    (lambda: unpack([0, 0], 6, count=4), "expected 3 bytes for 4 codes of 6 bits, found 2"),
    (lambda: unpack([0], 4, count=2**64), "found 18446744073709551616"),
    (lambda: quantize(ONES, "fp4"), "one of the schemes"),
    (lambda: quantize(ONES, "nvfp4", "floor"), "nvfp4 takes the scale rules max, search"),
    (lambda: quantize(ONES, "mxfp4", axis=2), r"axis of shape \(4, 64\), found 2"),
    (lambda: quantize(ONES, "mxfp4", axis=-3), "found -3"),
    (lambda: quantize(ONES, "mxfp4", axis=2**70), "expected an axis"),
    (lambda: quantize(ONES, "mxfp4", tensor_scale=1), "has no tensor scale"),
    (lambda: quantize(ONES, "nvfp4", tensor_scale=0), "positive"),
    (lambda: quantize(ONES, "nvfp4", tensor_scale=10**400), "expected a float"),
    (lambda: quantize([1, np.inf], "nvfp4"), "finite value at index 1"),
    (lambda: quantize([1, np.nan], "nvfp4", tensor_scale_divides=True), "finite value at index 1"),
    (lambda: Scheme("mxfp4", block=0), "at least one value"),
    (lambda: Scheme("mxfp4", block="column"), "block: expected"),
    (lambda: Scheme("mxfp4", scale_type="int8"), "scale_type: expected"),
    (lambda: Quantized("mxfp4", (4, 64), Q.data[1:], Q.scales), r"data: expected shape \(4, 32\)"),
    (lambda: Quantized("mxfp4", (4, 64), Q.data, Q.scales.T), r"scales: .* found \(2, 4\)"),
    (lambda: Quantized("mxfp4", (4, -1), Q.data, Q.scales), "found -1"),
    (lambda: Quantized("mxfp4", (2**40, 2**40), Q.data, Q.scales), "fit in memory"),
    (lambda: Quantized("nvfp4", 2, [0], [0]), "expected a tensor scale"),
    (lambda: Quantized("fp8_tensor", 1, [0], 0.1), "float32 at index 0, found 0.1"),
    (lambda: matmul(Q, Q), r"right: expected \[..., K, N\] with K = 64"),
    (lambda: dot(Q, quantize(1, "mxfp4")), "equal"),
    (lambda: to_layout(ONES, "nz"), "expected a layout"),
    (lambda: to_layout(ONES, "nc1hwc0"), "one of nchw, nhwc, hwcn, found nd"),
    (lambda: to_layout(ONES, "nc1hwc0", "nchw"), "expected 4 dims, found 2"),
    (lambda: to_layout(ONES.astype("f4"), NZ), "expected a C0"),
    (lambda: to_layout(ONES, NZ, c0=0), "C0 of at least 1"),
    (lambda: to_layout(ONES, NZ, fill=1e9), "float16"),
    (lambda: to_layout(Q.data, NZ, bits=4), "expected the shape"),
    (lambda: to_layout(Q.data, NZ, bits=5, shape=1), "4 or 6"),
    (lambda: to_layout(Q.data, NZ, bits=4, shape=(4, 32)), r"4-bit elements of shape \(4, 32\)"),
    (lambda: from_layout(to_layout(ONES, NZ), NZ, (64, 4)), r"shape \(1, 4, 16, 16\), found"),
    (lambda: from_layout(ONES, NZ, (2**40, 2**40)), "expected"),
    (lambda: from_layout(ONES, NZ, 2**63), "expected"),
    (lambda: set_num_threads(0), "1 to 1024 threads, found 0"),
    (lambda: set_num_threads(10**6), "1 to 1024 threads"),
]
WRONG_TYPES = [
    (lambda: encode("1.5", E4M3), "found <U3"),
    (lambda: encode(None, E4M3), "found object"),
    (lambda: encode([1j], E4M3), "found complex128"),
    (lambda: encode(np.zeros(1, "M8[s]"), E4M3), "found datetime64"),
    (lambda: encode(np.ma.array([1.0], mask=[True]), E4M3), "mask"),
    (lambda: encode(1, None), "a name or a dtype, found None"),
    (lambda: decode([1.0], E4M3), "codes: expected uint8 or float8_e4m3fn, found float64"),
    (lambda: decode(np.ones(1, "float8_e5m2"), E4M3), "found float8_e5m2"),
    (lambda: decode(np.ones(2, E2M1), E2M1, packed=True), "found float4_e2m1fn"),
    (lambda: pack(np.ones(2, E2M1), 6), "a type of 6 bits, found float4_e2m1fn"),
    (lambda: quantize(ONES, 4), "a scheme's name or a Scheme, found int"),
    (lambda: quantize(ONES, "mxfp4", out=Q.data), "Quantized"),
    (lambda: Quantized("mxfp4", 2, [0], np.ones(1, E4M3)), "scales: expected uint8 or float8_e8m0"),
    (lambda: Quantized("fp8_tensor", 1, [0], np.uint8([127])), "scales: expected floats"),
    (lambda: dot(Q, ONES), "Quantized"),
    (lambda: to_layout(ONES.astype(object), NZ, c0=4), "found object"),
    (lambda: to_layout(ONES.astype(complex), NZ, c0=4), "found complex128"),
]


@pytest.mark.parametrize(("call", "message"), WRONG_VALUES)
def test_wrong_value(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("call", "message"), WRONG_TYPES)
def test_wrong_type(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="a long double is a double here")
def test_a_long_double_is_not_rounded_twice():
    with pytest.raises(TypeError, match="at most 64 bits"):
        encode(np.longdouble(1), E4M3)
