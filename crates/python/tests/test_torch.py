"""torch tensors in and out, and torchao's bytes. Skipped where they are not installed."""

import os

import numpy as np
import pytest

from support import E2M1, E2M3, E4M3, normal, same
from tensorbits import Quantized, decode, encode, from_layout, quantize, to_layout, unpack

torch = pytest.importorskip("torch")

FP8 = [E4M3, "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).numpy()


def weight(dtype=torch.float32):
    return torch.from_numpy(normal(130, 96)).to(dtype)


@pytest.mark.parametrize("name", FP8)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_casts_equal_torchs(name, dtype):
    for values in (weight(dtype), weight(dtype).T, weight(dtype)[3:, ::2], weight(dtype)[:0]):
        narrow = values.to(getattr(torch, name))
        same(encode(values, narrow.dtype), narrow.view(torch.uint8).numpy())
        same(decode(narrow, name), narrow.float().numpy())
        same(encode(narrow, E2M1), encode(narrow.float(), E2M1))


def test_parameters_and_lazy_views():
    expected = encode(weight(torch.bfloat16), E4M3)
    same(encode(torch.nn.Parameter(weight(torch.bfloat16)), E4M3), expected)
    same(encode(torch.tensor(3, dtype=torch.bfloat16), E2M1), np.array(5, np.uint8))
    assert encode(torch.tensor([1 + 2j]).conj().imag, E2M1).tolist() == [12]


def test_out_may_be_a_tensor():
    codes = torch.empty(130, 96, dtype=torch.float8_e4m3fn)
    assert encode(weight(), E4M3, out=codes) is codes
    same(bits(codes), bits(weight().to(codes.dtype)))
    values = torch.empty(130, 96, dtype=torch.bfloat16)
    assert decode(codes, E4M3, torch.bfloat16, out=values) is values
    assert torch.equal(values, codes.to(torch.bfloat16))
    with pytest.raises(TypeError, match="expected float16, found bfloat16"):
        decode(codes, E4M3, torch.float16, out=values)
    with pytest.raises(ValueError, match="overlaps"):
        to_layout(values, "nd", out=values)


def test_autograd_notices_an_overwritten_tensor():
    factor, parameter = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (factor * parameter).sum()
    decode([4, 4], E2M1, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="gradients"):
        decode([4, 4], E2M1, out=parameter)


def test_tensors_without_plain_memory_are_refused():
    with pytest.raises(TypeError, match="on the CPU, found one on meta"):
        encode(torch.ones(2, device="meta"), E4M3)
    for dtype in (torch.float32, torch.bfloat16):
        with pytest.raises(TypeError, match="dense"):
            encode(torch.ones(2, dtype=dtype).to_sparse(), E4M3)


def test_layouts_keep_the_type():
    values = weight(torch.bfloat16)
    blocked = to_layout(values, "fractal_nz")
    same(blocked, to_layout(normal(130, 96).astype("bfloat16"), "fractal_nz"))
    out = torch.empty_like(values)
    assert torch.equal(from_layout(blocked, "fractal_nz", values.shape, out=out), values)


def test_packed_fp4():
    pairs = torch.tensor([0x42], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert decode(pairs, E2M1, packed=True).tolist() == [1, 2]
    assert unpack(pairs, 4).tolist() == [2, 4]
    assert Quantized("mxfp4", 2, pairs, [128]).dequantize().tolist() == [2, 4]
    for call in (encode, decode):
        with pytest.raises(TypeError, match="float4_e2m1fn_x2"):
            call(pairs, E2M1)
    with pytest.raises(TypeError, match="float4_e2m1fn_x2"):
        to_layout(pairs, "fractal_nz")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_data_loader_workers():
    def prepare(values):
        return torch.from_numpy(quantize(values, "mxfp4").data)

    values = normal(1024, 1024)
    expected = prepare(values)
    loader = torch.utils.data.DataLoader(
        [values] * 4,
        batch_size=None,
        collate_fn=prepare,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=200,
    )
    assert [torch.equal(batch, expected) for batch in loader] == [True] * 4


def test_flushing_subnormals_changes_no_result():
    tiny = np.full(32, 2.0**-130, np.float32)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        q = quantize(tiny, "mxfp8")
        restored, flushed = q.dequantize(), tiny * np.float32(1.5)
    finally:
        torch.set_flush_denormal(False)
    same(restored, tiny)
    assert not flushed.any()


@pytest.mark.parametrize("rule", ["floor", "ceil", "rceil", "even"])
@pytest.mark.parametrize("scheme", ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp4"])
def test_mx_equals_torchao(scheme, rule):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    element = {
        "mxfp8_e4m3": torch.float8_e4m3fn,
        "mxfp8_e5m2": torch.float8_e5m2,
        "mxfp6_e2m3": "fp6_e2m3",
        "mxfp4": torch.float4_e2m1fn_x2,
    }[scheme]
    scales, data = mx.to_mx(weight(), element, 32, mx.ScaleCalculationMode(rule))
    q = quantize(weight(), scheme, rule)
    same(q.scales, bits(scales))
    same(q.dequantize(), mx.to_dtype(data, scales, element, 32, torch.float32).numpy())
    if element == "fp6_e2m3":
        same(decode(q.data, E2M3, packed=True), decode(data, E2M3).ravel())
    else:
        assert q == Quantized(scheme, weight().shape, data, scales)


def test_swizzled_scales_equal_torchao():
    utils = pytest.importorskip("torchao.prototype.mx_formats.utils")
    scales = quantize(weight(), "nvfp4").scales
    expected = utils.to_blocked(torch.from_numpy(scales))
    same(to_layout(scales, "nvidia_scales_128x4"), expected.numpy())
