import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorbits
from support import E2M1, E2M3, E4M3, E8M0, ml_codes, ml_values, normal, packed, same
from tensorbits import Quantized, Scheme, quantize

MX = {
    "mxfp8_e4m3": E4M3,
    "mxfp8_e5m2": "float8_e5m2",
    "mxfp6_e2m3": E2M3,
    "mxfp6_e3m2": "float6_e3m2fn",
    "mxfp4": E2M1,
}


def mx_reference(values, element, run=32):
    """OCP's floor rule in NumPy: packed codes, scale codes and the values they stand for."""
    info = ml_dtypes.finfo(getattr(ml_dtypes, element))
    largest = float(info.max)
    blocks = values.reshape(len(values), -1, run)
    exponents = np.frexp(np.abs(blocks).max(axis=-1))[1] - np.frexp(largest)[1]
    scales = np.ldexp(np.float32(1), exponents)[..., None]
    codes = ml_codes(np.clip(blocks / scales, -largest, largest), element)
    decoded = (ml_values(codes, element) * scales).reshape(values.shape)
    data = packed(codes.reshape(values.shape), info.bits)
    return data, (exponents + 127).astype(np.uint8), decoded


@pytest.mark.parametrize("scheme", MX)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e5m2"])
def test_mx_equals_the_specification(scheme, dtype):
    values = normal(5, 96).astype(dtype)
    data, scales, decoded = mx_reference(values.astype(np.float32), MX[scheme])
    q = quantize(values, scheme)
    assert (q.scheme, q.shape, q.axis, q.tensor_scale) == (scheme, (5, 96), 1, None)
    same(q.data, data)
    same(q.scales, scales)
    same(q.dequantize(), decoded)
    same(q.dequantize("bfloat16"), decoded.astype("bfloat16"))


def test_nvfp4_in_both_dialects():
    values = [5376, 2688, 0, -448]
    for divides, tensor_scale in [(False, 2), (True, 0.5)]:
        q = quantize(values, "nvfp4", tensor_scale_divides=divides)
        assert (q.tensor_scale, q.tensor_scale_divides) == (tensor_scale, divides)
        assert (q.data.tolist(), q.scales.tolist()) == ([0x57, 0x90], [0x7E])
        assert q.dequantize().tolist() == values
    assert quantize(values, "nvfp4", largest_magnitude=10752).tensor_scale == 4
    assert quantize(values, "nvfp4", tensor_scale=8).scales.tolist() == [0x6E]


def test_fp8_scales_are_floats():
    values = normal(130, 200)
    same(quantize(values, "fp8_tensor").scales, np.array(np.abs(values).max() / np.float32(448)))
    channel = quantize(values, "fp8_channel")
    same(channel.scales, np.abs(values).max(axis=1, keepdims=True) / np.float32(448))
    same(channel.dequantize(), ml_values(channel.data, E4M3) * channel.scales)
    assert quantize(values, "fp8_block").scales.shape == (2, 2)


def test_scale_rules():
    assert quantize([957.0], "mxfp8").scales.tolist() == [128]
    assert quantize([957.0], "mxfp8", scale="ceil").scales.tolist() == [129]
    assert quantize([6, 4.5], "nvfp4", tensor_scale=1).dequantize().tolist() == [6, 4]
    assert quantize([6, 4.5], "nvfp4", "search", tensor_scale=1).dequantize().tolist() == [6, 4.5]


def test_blocks_along_another_axis():
    values = normal(64, 6)
    _, scales, decoded = mx_reference(values.T, E2M1)
    for axis in (0, -2):
        q = quantize(values, "mxfp4", axis=axis)
        same(q.scales, scales.T)
        same(q.dequantize(), decoded.T)


def test_rounding_of_the_elements():
    assert quantize([6, 2.9], "mxfp4", rounding="down").dequantize().tolist() == [6, 2]
    values = normal(4096)
    draws = [quantize(values, "mxfp4", rounding="stochastic", seed=s) for s in (1, 1, None, None)]
    assert draws[0] == draws[1] != draws[2] != draws[3]


@pytest.mark.parametrize("scheme", tensorbits.SCHEMES)
def test_measured_error_equals_numpys(scheme):
    values = normal(40, 70)
    q = quantize(values, scheme, measure=True)
    assert q == quantize(values, scheme)
    error = q.dequantize("float64") - values
    sqnr_db = 10 * np.log10(np.square(values, dtype=float).sum() / np.square(error).sum())
    assert q.error["sqnr_db"] == pytest.approx(sqnr_db, abs=1e-3)
    assert q.error["largest_error"] == pytest.approx(np.abs(error).max(), rel=1e-4)


@pytest.mark.parametrize("scheme", tensorbits.SCHEMES)
def test_out_is_overwritten_whole(scheme):
    out = quantize(normal(3, 50), scheme, measure=True)
    data, values = out.data, 100 * normal(3, 50, seed=1)
    assert quantize(values, scheme, out=out) is out
    assert out == quantize(values, scheme)
    assert out.data is data
    assert out.error is None
    with pytest.raises(ValueError, match=r"out: expected .* \(50, 3\) .* found .* \(3, 50\)"):
        quantize(values.T, scheme, out=out)


def test_out_must_not_hold_the_input():
    out = quantize(normal(64), "mxfp8")
    with pytest.raises(ValueError, match="overlaps"):
        quantize(out.data.view(E4M3), "mxfp8", out=out)


def test_a_variation_on_a_scheme():
    scheme, values = Scheme("mxfp8", element=ml_dtypes.float4_e2m1fn, block=16), normal(3, 64)
    assert (scheme.element, scheme.block, scheme.scale_type) == (E2M1, 16, E8M0)
    assert scheme.rules == ("floor", "ceil", "rceil", "even", "search")
    q = quantize(values, scheme)
    same(q.dequantize(), mx_reference(values, E2M1, run=16)[2])
    assert q.scheme == scheme
    assert quantize(values, Scheme(scheme, block=32)).scheme == "mxfp4"
    tiles = Scheme("fp8_tensor", block=(2, 8), scale_type="bfloat16")
    scales = quantize(values, tiles).scales
    assert (scales.dtype, scales.shape) == (ml_dtypes.bfloat16, (2, 8))


def test_bytes_made_elsewhere_are_shared():
    data, scales, decoded = mx_reference(normal(4, 64), E2M1)
    q = Quantized("mxfp4", (4, 64), data, scales.view(E8M0))
    same(q.dequantize(), decoded)
    assert np.shares_memory(q.data, data)
    assert np.shares_memory(q.scales, scales)
    assert q == Quantized("mxfp4", [4, 64], data.tobytes(), scales.ravel().tolist())
    assert q == Quantized("mxfp4", (4, 64), np.asfortranarray(data), np.asfortranarray(scales))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_float_scales_of_any_width(dtype):
    scales = np.array([0.5, 3], dtype)
    q = Quantized("fp8_channel", (2, 1), np.array([[1], [2]], E4M3), scales)
    assert q.dequantize().tolist() == [[0.5], [6]]
    assert np.shares_memory(q.scales, scales) == (dtype == "float32")


VARIED = [*tensorbits.SCHEMES, Scheme("mxint8", block="row"), Scheme("nvfp4", block=(16, 16))]


@pytest.mark.parametrize("scheme", VARIED, ids=str)
@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickling(scheme, protocol):
    q = quantize(normal(33, 500), scheme)
    restored = pickle.loads(pickle.dumps(q, protocol))
    assert restored == q
    same(restored.dequantize(), q.dequantize())


def test_copies_keep_the_axis_and_the_dialect():
    q = quantize(normal(33, 5), "nvfp4", axis=0, tensor_scale_divides=True)
    twin = copy.deepcopy(q)
    assert (twin.axis, twin.tensor_scale_divides) == (0, True)
    assert twin == q
    twin.data[0] ^= 1
    assert twin != q
    assert q != "nvfp4"


def test_repr():
    q = quantize(np.full((2, 32), 5376.0), "nvfp4")
    assert repr(q) == (
        "<tensorbits.Quantized nvfp4, shape (2, 32), axis 1, tensor scale 2.0, 36 bytes>"
    )
    assert repr(Scheme("mxfp6")) == "<tensorbits.Scheme mxfp6_e2m3>"


def test_products_sum_in_order():
    left, right = quantize(normal(7, 70), "mxfp8"), quantize(normal(9, 70, seed=1), "nvfp4")
    terms = left.dequantize("float64")[:, None] * right.dequantize("float64")
    same(tensorbits.matmul(left, right, transposed=True), terms.cumsum(axis=-1)[..., -1])

    right = quantize(normal(70, 9, seed=1), "mxfp4", axis=0)
    terms = left.dequantize("float64")[:, None] * right.dequantize("float64").T
    same(tensorbits.matmul(left, right), terms.cumsum(axis=-1)[..., -1])
    same(left @ right, tensorbits.matmul(left, right))
    assert tensorbits.dot(left, left) == np.square(left.dequantize("float64")).cumsum()[-1]


def test_products_of_batches_and_plain_arrays():
    values = normal(2, 3, 32).astype("bfloat16")
    q = quantize(normal(32, 5), "mxfp4", axis=0)
    terms = values.astype(float)[..., None, :] * q.dequantize("float64").T
    same(values @ q, terms.cumsum(axis=-1)[..., -1])
    same(q.T @ values.swapaxes(1, 2), (values @ q).swapaxes(1, 2))
    assert tensorbits.matmul([[1, 2]], [[3, 4]], transposed=True).tolist() == [[11]]
