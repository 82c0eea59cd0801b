"""A Quantized transposed, sliced and laid out."""

import numpy as np
import pytest

import tensorbits
from support import normal, packed, same
from tensorbits import Scheme, quantize, to_layout

SCHEMES = [*tensorbits.SCHEMES, Scheme("int4_g32", zero_points=True)]


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_values_follow_a_transpose_and_a_slice(scheme):
    q = quantize(normal(3, 131, 259), scheme)
    values = q.dequantize()
    same(q.T.dequantize(), values.swapaxes(1, 2))
    assert q == q.transposed().T
    for key in [1, -1, np.s_[1:], np.s_[..., 128:], np.s_[2, 128:, :133], np.s_[:, :0], ...]:
        same(q[key].dequantize(), values[key])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (np.s_[:, 8:], ValueError, "a start on the edge of a block of 32, found 8"),
        (np.s_[::2], IndexError, "a step of 1"),
        (np.s_[:, 3], IndexError, "a slice along axis 1"),
        (4, IndexError, "integers in range"),
        ((0, 0, 0), IndexError, "at most an index for each dim"),
        ([0, 1], IndexError, "slices, or integers"),
    ],
)
def test_what_cannot_be_sliced(key, error, message):
    with pytest.raises(error, match=message):
        quantize(normal(4, 64), "mxfp4")[key]


def test_codes_of_ragged_rows():
    q = quantize(normal(3, 33), "mxfp6")
    assert q.codes().shape == (3, 33)
    same(packed(q.codes(), 6), q.data)
    # One stream of these codes has as many bytes, in other places.
    with pytest.raises(ValueError, match=r"expected shape \(3, 25\), with each row starting"):
        tensorbits.Quantized("mxfp6", q.shape, tensorbits.pack(q.codes(), 6), q.scales)


def test_a_target_gets_the_same_bytes_whatever_the_axis():
    x = normal(130, 96)
    q = quantize(x, "mxfp4")
    wanted = {
        "blackwell": (q.data, to_layout(q.scales, "nvidia_scales_128x4")),
        "gfx950": (q.data, to_layout(q.scales, "amd_scales_gfx950")),
        "gfx950_preshuffled": (
            to_layout(q.data, "amd_weights_16x16"),
            to_layout(q.scales, "amd_scales_gfx950"),
        ),
    }
    for target, (data, scales) in wanted.items():
        for stored in (q, quantize(x.T, "mxfp4", axis=0)):
            arranged = stored.arranged_for(target)
            same(arranged[0], data)
            same(arranged[1], scales)
