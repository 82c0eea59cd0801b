import numpy as np
import pytest

import tensorbits
from support import E2M1, E2M3, packed, same
from tensorbits import from_layout, to_layout
from tensorbits.graph import Mapping


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 113 + 1).reshape(shape).astype(dtype)


def padded(array, multiples, fill=0):
    widths = [(0, -dim % multiple) for dim, multiple in zip(array.shape, multiples, strict=True)]
    return np.pad(array, widths, constant_values=fill)


def fractal_nz(matrix, c0, fill=0):
    whole = padded(matrix, (16, c0), fill)
    return whole.reshape(-1, 16, whole.shape[1] // c0, c0).transpose(2, 0, 1, 3)


@pytest.mark.parametrize(
    ("dtype", "c0", "given"),
    [
        ("uint8", 32, None),
        ("float8_e4m3fn", 32, None),
        ("float16", 16, None),
        ("bfloat16", 16, None),
        ("int16", 4, 4),
        ("float32", 8, 8),
        ("int64", 16, 16),
    ],
)
def test_fractal_nz_equals_numpy(dtype, c0, given):
    matrix = numbered((19, 35), dtype)
    expected = fractal_nz(matrix, c0)
    same(to_layout(matrix, "fractal_nz", c0=given), expected)
    same(from_layout(expected, "fractal_nz", (19, 35)), matrix)
    same(from_layout(expected.ravel(), "fractal_nz", (19, 35), c0=given), matrix)


def test_named_axes():
    nchw = numbered((2, 19, 3, 5), "float16")
    nhwc = nchw.transpose(0, 2, 3, 1)
    blocked = padded(nchw, (1, 16, 1, 1)).reshape(2, 2, 16, 3, 5).transpose(0, 1, 3, 4, 2)
    same(to_layout(nchw, "nc1hwc0", source="nchw"), blocked)
    same(to_layout(nhwc, "nc1hwc0", source="nhwc"), blocked)
    same(from_layout(blocked, "nc1hwc0", nhwc.shape, target="nhwc"), nhwc)
    same(from_layout(nchw, "nchw", nhwc.shape, target="nhwc"), nhwc)
    same(
        to_layout(blocked, "fractal_z", source="nc1hwc0", shape=nchw.shape),
        to_layout(nchw, "fractal_z", source="nchw"),
    )


def test_nvidia_scales():
    scales = numbered((130, 5), "uint8")
    tiles = padded(scales, (128, 4)).reshape(2, 4, 32, 2, 4).transpose(0, 3, 2, 1, 4)
    same(to_layout(scales, "nvidia_scales_128x4"), tiles.ravel())
    same(from_layout(tiles.reshape(64, 32), "nvidia_scales_128x4", (130, 5)), scales)


@pytest.mark.parametrize("layout", tensorbits.LAYOUTS)
def test_every_layout_keeps_every_element(layout):
    if layout in ("ncdhw", "ndhwc", "dhwcn", "ndc1hwc0", "fractal_z_3d"):
        plain, shape = "ncdhw", (3, 19, 2, 4, 5)
    else:
        plain, shape = ("nd" if layout == "nd" else "nchw"), (3, 19, 4, 5)
    values = numbered(shape, "uint8")
    stored = to_layout(values, layout, source=plain, fill=0)
    same(np.sort(stored[stored != 0]), np.sort(values.ravel()))
    same(from_layout(stored, layout, shape, target=plain), values)


def test_the_fill_is_a_value():
    matrix = numbered((3, 5), "float16")
    same(to_layout(matrix, "fractal_nz", fill=-1.5), fractal_nz(matrix, 16, -1.5))
    assert np.isnan(to_layout(matrix, "fractal_nz", fill=np.nan)).sum() == 256 - 15
    assert to_layout(np.zeros((1, 1), np.uint8), "amd_scales_gfx950").max() == 0x7F


@pytest.mark.parametrize(("bits", "c0", "given"), [(4, 64, None), (6, 32, 32)])
def test_bit_streams(bits, c0, given):
    codes = numbered((19, 35), "uint8") % 2**bits
    data, expected = packed(codes.ravel(), bits), packed(fractal_nz(codes, c0).ravel(), bits)
    same(to_layout(data, "fractal_nz", c0=given, bits=bits, shape=(19, 35)), expected)
    same(from_layout(expected, "fractal_nz", (19, 35), c0=given, bits=bits), data)


@pytest.mark.parametrize(("scheme", "bits"), [("mxfp4", 4), ("mxfp6", 6)])
@pytest.mark.parametrize("shape", [(3, 33), (2, 35), (19, 34), (1, 7), (2, 3, 33), (4, 64)])
def test_the_rows_of_quantized_data_start_on_bytes(scheme, bits, shape):
    q = tensorbits.quantize(np.random.default_rng(0).standard_normal(shape), scheme)
    stream = np.unpackbits(q.data, axis=-1, count=shape[-1] * bits, bitorder="little")
    codes = np.packbits(stream.reshape(*shape, bits), axis=-1, bitorder="little")[..., 0]
    matrices = codes.reshape(-1, *shape[-2:])
    expected = packed(np.stack([fractal_nz(matrix, 32) for matrix in matrices]).ravel(), bits)
    same(to_layout(q.data, "fractal_nz", bits=bits, shape=q.shape, c0=32), expected)
    same(from_layout(expected, "fractal_nz", shape, c0=32, bits=bits, packed_rows=True), q.data)


def test_ragged_rows_in_another_shape_are_refused():
    with pytest.raises(
        ValueError, match=r"rows of bytes in shape \(3, 25\), found shape \(5, 15\)"
    ):
        to_layout(np.zeros((5, 15), np.uint8), "fractal_nz", bits=6, shape=(3, 33), c0=32)


def test_a_mapping_of_ones_own():
    mapping = Mapping.from_cute("Sw<2,1,3> o ((2,3),20):((1,48),2)")
    rows, columns = np.indices((6, 20))
    offsets = rows % 2 + rows // 2 * 48 + columns * 2
    matrix = numbered((6, 20), "float16")
    expected = np.full(136, -1, "float16")
    expected[offsets ^ (offsets >> 3 & 6)] = matrix
    same(to_layout(matrix, mapping, fill=-1), expected)
    same(from_layout(expected, mapping, (6, 20)), matrix)
    for wrong, message in [
        (lambda: to_layout(matrix.T, mapping), r"dims \[20, 6\], found \[6, 20\]"),
        (lambda: to_layout(matrix, mapping, c0=4), "without c0"),
        (lambda: to_layout(matrix, Mapping.from_cute("(6,20):(20,2)")), "one element at offset 20"),
        (lambda: to_layout(matrix, Mapping.named("nd", ["R", "C"])), "for the symbol R"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrong()


def test_narrow_types_get_the_c0_of_their_width():
    codes = numbered((19, 35), "uint8") % 16
    same(to_layout(codes.view(E2M1), "fractal_nz"), fractal_nz(codes, 64).view(E2M1))
    with pytest.raises(ValueError, match="no default for 6-bit"):
        to_layout(codes.view(E2M3), "fractal_nz")


def test_kept_plans_are_not_confused():
    for _ in range(2):
        for columns in range(1, 40):
            for dtype, c0, fill in [("uint8", 32, 0), ("uint8", 32, 1), ("uint16", 16, 0)]:
                matrix = numbered((3, columns), dtype)
                same(to_layout(matrix, "fractal_nz", fill=fill), fractal_nz(matrix, c0, fill))
