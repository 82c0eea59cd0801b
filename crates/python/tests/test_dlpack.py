"""Any CPU array with __dlpack__ serves as input and as out."""

import gc
import weakref

import numpy as np
import pytest

from support import E2M1, E4M3, normal, same
from tensorbits import decode, encode, mma, quantize, to_layout, unpack


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Older(Foreign):
    """One from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [Foreign, Older])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32"])
@pytest.mark.parametrize("key", [..., np.s_[::-1, 1::2], np.s_[:0], np.s_[2, 3, ...]])
def test_input(wrap, dtype, key):
    array = (normal(6, 40) * 9).astype(dtype)[key]
    same(encode(wrap(array), E4M3), encode(array, E4M3))


@pytest.mark.parametrize("wrap", [Foreign, Older])
def test_out_is_written_in_place_and_let_go(wrap):
    q = quantize(normal(4, 64), "mxfp4")
    out = wrap(np.zeros((4, 64), np.float32))
    assert q.dequantize(out=out) is out
    same(out.array, q.dequantize())
    array = weakref.ref(out.array)
    del out
    gc.collect()
    assert array() is None


def test_out_is_checked_like_any_other():
    codes = np.zeros(8, np.uint8)
    with pytest.raises(ValueError, match="C-contiguous"):
        decode(codes, E4M3, out=Foreign(np.zeros(16, np.float32)[::2]))
    with pytest.raises(ValueError, match="overlaps"):
        encode(codes.view(E4M3), E4M3, out=Foreign(codes))
    read_only = np.frombuffer(bytes(32), np.float32)
    with pytest.raises((ValueError, BufferError), match=r"read-?only"):
        decode(codes, E4M3, out=Foreign(read_only))


def test_types_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(normal(4, 64))
    for narrow in (x.bfloat16(), x.bfloat16().T, x.to(torch.float8_e4m3fn)):
        same(encode(Foreign(narrow), E2M1), encode(narrow, E2M1))
        same(mma(Foreign(narrow), Foreign(narrow)), mma(narrow, narrow))
        same(to_layout(Foreign(narrow), "fractal_nz"), to_layout(narrow, "fractal_nz"))
    q = quantize(x, "mxfp4")
    same(
        unpack(Foreign(torch.from_numpy(q.data).view(torch.float4_e2m1fn_x2)), 4), q.codes().ravel()
    )
    out = Foreign(torch.empty(4, 64, dtype=torch.bfloat16))
    q.dequantize("bfloat16", out=out)
    same(out.array.float().numpy(), q.dequantize())
