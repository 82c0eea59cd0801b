"""mma, check_mma and diff through Python. The arithmetic itself is in the conformance suite."""

import json

import ml_dtypes
import numpy as np
import pytest

import tensorbits
from support import E2M1, E4M3, ROOT, normal, same
from tensorbits import Quantized, Scheme, check_mma, diff, encode, mma, quantize, to_layout

CASES = json.loads((ROOT / "xtask/conformance/cases/tensor-cores.json").read_text())


def stored(name):
    tensor = CASES["tensors"][name]
    return np.frombuffer(bytes.fromhex(tensor["bytes"]), tensor["type"]).reshape(10, -1)


def scaled(elements, scales):
    is_mx = scales.dtype == ml_dtypes.float8_e8m0fnu
    scheme = Scheme("mxfp4" if is_mx else "nvfp4", elements.dtype, 64 // scales.shape[1])
    data = tensorbits.pack(elements, ml_dtypes.finfo(elements.dtype).bits)
    return Quantized(scheme, elements.shape, data, scales, None if is_mx else 1)


@pytest.mark.parametrize("unit", tensorbits.UNITS)
def test_every_unit_gives_mma_sims_bits(unit):
    cases = [case for case in CASES["cases"] if case["unit"] == unit]
    assert cases
    for case in cases:
        a, b, c = (stored(case[name]) for name in "abc")
        if case["scales"]:
            a, b = map(scaled, (a, b), map(stored, case["scales"]))
        d = mma(a, b, c, unit, instruction_k=case["instruction_k"])
        same(d, np.frombuffer(bytes.fromhex(case["d"]), c.dtype).reshape(10, 10))


def test_the_schedule_and_the_output():
    a, b = normal(3, 256).astype(E4M3), normal(5, 256, seed=1).astype(E4M3)
    halves = mma(a[:, :128], b[:, :128]) + mma(a[:, 128:], b[:, 128:])
    same(mma(a, b, split_k=2), halves)
    same(mma(a, b, promote_every=128), halves)
    same(mma(a, b, split_k=5, tile_k=128, dtype="bfloat16"), halves.astype("bfloat16"))
    cut = (halves.view(np.uint32) >> 16).astype(np.uint16).view("bfloat16")
    same(mma(a, b, split_k=2, dtype="bfloat16", rounding="toward_zero"), cut)
    out = np.empty((3, 5), np.float32)
    assert mma(a, b, split_k=2, out=out) is out
    same(out, halves)
    with pytest.raises(ValueError, match="overlaps"):
        mma(a, b, out, out=out)


def test_batches_broadcast_in_any_memory_order():
    a, b = normal(2, 1, 4, 40).astype("bfloat16"), normal(3, 40, 6, seed=1).astype("bfloat16")
    d = mma(a, b.swapaxes(1, 2), unit="gfx942")
    assert d.shape == (2, 3, 4, 6)
    same(d[1, 2], mma(a[1, 0], b[2].T.copy(), unit="gfx942"))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    q = quantize(normal(4, 64), "mxfp4")
    fp4 = torch.from_numpy(q.data).view(torch.float4_e2m1fn_x2)
    fp8 = torch.from_numpy(normal(3, 64)).to(torch.float8_e4m3fn)
    want = mma(q.codes().view(E2M1), normal(3, 64).astype(E4M3), unit="sm120_mma")
    same(mma(fp4, fp8, unit="sm120_mma"), want)
    assert check_mma(torch.from_numpy(want).bfloat16(), fp4, fp8, unit="sm120_mma")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mma(x, x, unit="h100"), "unit: expected one of sm70_mma"),
        (lambda x: mma(x, x, unit="sm70_mma"), "two operands of float16, found float32"),
        (lambda x: mma(x.astype(float), x.astype(float)), "found float64"),
        (lambda x: mma(x, x.T), r"b: expected \[..., N, K\] with K = 64"),
        (lambda x: mma(quantize(x, "mxfp4"), quantize(x, "mxfp4")), "units take: sm100_tcgen05"),
        (lambda x: mma(x.view(np.uint8), x.view(np.uint8)), "a: expected a float type"),
        (lambda x: mma(x, x, x), "c: expected dims that broadcast"),
        (lambda x: check_mma(x, x, x), r"got: expected dims \[2, 2\]"),
        (lambda x: diff(x, x[:1]), "got: expected the dims of want"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(2, 64))


def test_check_says_what_is_wrong_and_where():
    a, b = normal(32, 512).astype("bfloat16"), normal(16, 512, seed=1).astype("bfloat16")
    got = mma(a, b, split_k=4)
    check = check_mma(got, a, b)
    check.assert_ok()
    assert check
    assert (check.wrong, check.exact + check.within_bound) == (0, 512)
    assert 0 < check.worst_ratio < 1
    assert (np.abs(got - check.reference) <= check.bounds).all()
    np.testing.assert_allclose(check.reference, a.astype(float) @ b.astype(float).T, atol=1e-9)
    assert check_mma(got, a, b, split_k=4).exact == 512
    assert (check_mma(got, a, b, any_order=True).bounds > check.bounds).all()

    got[-1] = 0
    check = check_mma(got, a, b)
    assert not check
    assert check.pattern == "the last row"
    same(check.verdicts == 2, got == 0)
    with pytest.raises(AssertionError, match="16 of 512 results are wrong"):
        check.assert_ok()


def test_diff_names_the_cause():
    x = normal(128, 256)
    want = quantize(x, "mxfp4")
    swapped = want.data << 4 | want.data >> 4
    swizzled = to_layout(want.scales, "nvidia_scales_128x4")
    planted = [
        ("swapped_nibbles", Quantized("mxfp4", x.shape, swapped, want.scales), want),
        ("swapped_nibbles", swapped, want.data),
        ("scale_layout", Quantized("mxfp4", x.shape, want.data, swizzled), want),
        ("scale_layout", swizzled, want.scales),
        ("scale_rule", quantize(x, "mxfp4", "rceil"), want),
        ("rounding", quantize(x, "mxfp4", rounding="toward_zero"), want),
        ("rounding", encode(x, "e4m3", "stochastic", seed=0), encode(x, "e4m3")),
        ("fnuz", encode(x, "e4m3fnuz"), encode(x, "e4m3")),
        ("transpose", x.T, x),
    ]
    for cause, got, wanted in planted:
        report = diff(got, wanted, source=x)
        assert report.causes[0] == cause, report
        assert f"likely cause: {cause} ({report.details[0]})" in str(report)


def test_diff_lists_the_differences():
    want = np.ones((4, 6), np.float16)
    assert not diff(want, want.copy())
    diff(want, want.astype(float)).assert_equal()
    got = want.copy()
    got[2, 3] = 1.002
    report = diff(got, want)
    assert (bool(report), report.count, report.causes) == (True, 1, [])
    (part,) = report.parts
    assert (part["name"], part["total"], part["pattern"]) == ("values", 24, "row 2, column 3")
    assert part["first"] == [
        {
            "index": (2, 3),
            "block": None,
            "byte": 30,
            "got": float(got[2, 3]),
            "want": 1,
            "got_bits": 0x3C02,
            "want_bits": 0x3C00,
            "steps": 2,
        }
    ]
    with pytest.raises(AssertionError, match="1 of 24 values differ"):
        report.assert_equal()
