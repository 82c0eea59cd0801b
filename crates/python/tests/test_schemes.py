"""Integer and GGUF schemes, and the ways of choosing scales other than a rule."""

import pickle

import numpy as np
import pytest

import tensorbits
from support import E2M1, E8M0, ml_codes, ml_values, normal, same
from tensorbits import Quantized, Scheme, quantize

WITH_ZERO_POINTS = Scheme("int4_g32", zero_points=True)
PARTS = ["zero_points", "minimums", "sub_scales", "sub_minimums"]


def signed(codes, bits):
    return (codes << (8 - bits)).view(np.int8) >> (8 - bits)


def test_integers_are_elements_times_scales():
    x = normal(5, 256)
    for name, bits, run in [("int4", 4, 128), ("int4_g32", 4, 32), ("int8", 8, 256)]:
        q = quantize(x, name)
        scales = q.scales.repeat(run, axis=1)
        same(q.dequantize(), signed(q.codes(), bits) * scales)
        assert (np.abs(q.dequantize() - x) <= scales * 0.5001).all()
        assert [getattr(q, part) for part in PARTS] == [None] * 4
    assert Quantized("int8", (1, 2), np.int8([-3, 4]), [0.5]).dequantize().tolist() == [[-1.5, 2]]


def test_zero_points_shift_the_elements():
    x = np.abs(normal(5, 64))
    q = quantize(x, WITH_ZERO_POINTS, measure=True)
    assert (q.zero_points.dtype, q.zero_points.shape) == (np.int8, (5, 2))
    elements = signed(q.codes(), 4) - q.zero_points.repeat(32, axis=1)
    same(q.dequantize(), elements * q.scales.repeat(32, axis=1))
    assert q.error["sqnr_db"] > quantize(x, "int4_g32", measure=True).error["sqnr_db"] + 4
    assert q == quantize(
        x, "int4:32:float32:zero_point", scales=q.scales, zero_points=q.zero_points
    )
    assert (str(q.scheme), q.scheme.has_zero_points) == ("int4:32:float32:zero_point", True)
    with pytest.raises(ValueError, match=r"zero_points: .* expected an array, found none"):
        Quantized(q.scheme, q.shape, q.data, q.scales)
    with pytest.raises(ValueError, match="zero_points: int4_g32 has none"):
        Quantized("int4_g32", q.shape, q.data, q.scales, zero_points=q.zero_points)


@pytest.mark.parametrize("scheme", [*tensorbits.GGUF_SCHEMES, WITH_ZERO_POINTS], ids=str)
def test_every_part_is_kept(scheme):
    x = normal(3, 512)
    q = quantize(x, scheme, "search", measure=True)
    assert q.error["sqnr_db"] > 9
    further = {part: getattr(q, part) for part in PARTS}
    assert q == Quantized(scheme, q.shape, q.data, q.scales, **further)
    assert q == pickle.loads(pickle.dumps(q))
    assert q == quantize(x, scheme, "search", out=quantize(-x, scheme))
    same(quantize(q.dequantize(), scheme, scales=q).dequantize(), q.dequantize())
    arrays = [q.data, q.scales, *(part for part in further.values() if part is not None)]
    assert q.nbytes == sum(array.nbytes for array in arrays)


def test_given_scales():
    x = normal(4, 64)
    scales = np.random.default_rng(0).integers(125, 129, (4, 2), dtype=np.uint8)
    q = quantize(x, "mxfp4", scales=scales, measure=True)
    same(q.scales, scales)
    same(q.codes(), ml_codes(np.clip(x / ml_values(scales, E8M0).repeat(32, 1), -6, 6), E2M1))
    assert q.error["noise"] == pytest.approx(np.square(q.dequantize() - x).sum(), rel=1e-4)
    nvfp4 = quantize(x, "nvfp4", tensor_scale_divides=True)
    options = {"tensor_scale": nvfp4.tensor_scale, "tensor_scale_divides": True}
    assert quantize(x, "nvfp4", scales=nvfp4.scales, **options) == nvfp4
    assert quantize(-x, "nvfp4", scales=nvfp4) == quantize(-x, "nvfp4", scales=nvfp4, out=nvfp4)


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "int4", "q4_k"])
def test_statistics_lower_the_error_of_the_outputs(scheme):
    weight = normal(16, 256)
    inputs = normal(2000, 256, seed=1) * np.exp(normal(256, seed=2)) + 2 * normal(2000, 1, seed=3)

    def loss(*rule, **options):
        error = quantize(weight, scheme, *rule, **options).dequantize() - weight
        return np.square(inputs @ error.T).sum()

    weighted = loss(importance=np.square(inputs).mean(axis=0))
    assert loss(hessian=inputs.T @ inputs) < weighted < loss("search")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "search", "scales": np.uint8([[127]] * 2)}, "expected scales or scale,"),
        ({"scales": np.uint8([127])}, r"scales: expected shape \(2, 1\)"),
        ({"scales": quantize(normal(2, 32), "mxfp8")}, "scales: expected mxfp4 of shape"),
        ({"zero_points": [0, 0]}, "expected scales beside them"),
        ({"importance": np.ones(31)}, r"importance: expected shape \(32,\)"),
        ({"importance": -np.ones(32)}, "importance"),
        ({"importance": np.ones(32), "scale": "floor"}, "search"),
        ({"like": "quark"}, "one of the makers torchao"),
        ({"hessian": np.eye(32), "importance": np.ones(32)}, "found both"),
        ({"hessian": np.eye(32), "axis": 0}, "hessian: expected a matrix in blocks along axis 1"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        quantize(normal(2, 32), "mxfp4", **options)


@pytest.mark.parametrize("scheme", [*tensorbits.SCHEMES, *tensorbits.GGUF_SCHEMES])
@pytest.mark.parametrize("largest", [58000, 65504])
def test_search_keeps_float16_finite(scheme, largest):
    x = normal(2, 256).astype(np.float16)
    x[0, 3], x[1, 200] = largest, -largest
    rule = "search" if "search" in Scheme(scheme).rules else None
    assert np.isfinite(quantize(x, scheme, rule).dequantize("float16")).all()


def test_like_torchao_is_equal_where_the_default_is_not():
    torch = pytest.importorskip("torch")
    torchao = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    w = torch.randn(512, 1024, generator=torch.Generator().manual_seed(0)).bfloat16()
    w[0, :16], w[1, :16] = 0, 1e-7
    tensor_scale = torchao.per_tensor_amax_to_scale(w.abs().max())
    scales, data = torchao.nvfp4_quantize(w, 16, tensor_scale)
    theirs = Quantized("nvfp4", w.shape, data, scales, tensor_scale)
    assert quantize(w, "nvfp4", like="torchao") == theirs != quantize(w, "nvfp4")
