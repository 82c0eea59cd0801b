import ml_dtypes
import numpy as np
import pytest

import tensorbits
from support import E2M1, E2M3, E4M3, ML_FORMATS, ml_codes, ml_values, normal, packed, same
from tensorbits import decode, encode, pack, unpack

WIDE = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


def all_codes(name):
    return np.arange(2 ** ml_dtypes.finfo(getattr(ml_dtypes, name)).bits, dtype=np.uint8)


def assert_same_values(found, expected):
    """As `same`, but any NaN will do for another."""
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        same(np.isnan(found), is_nan)
    same(found[~is_nan], expected[~is_nan])


@pytest.mark.parametrize("name", ML_FORMATS)
@pytest.mark.parametrize("source", WIDE)
def test_encode_equals_ml_dtypes(name, source):
    bits = np.arange(2**16, dtype=np.uint16)
    with np.errstate(all="ignore"):
        values = bits.view(np.float16 if source is np.float16 else ml_dtypes.bfloat16)
        values = values[~np.isnan(values)].astype(source)
        expected = ml_codes(values.astype(np.float32), name)
    found = encode(values, name, saturate=False)
    assert_same_values(ml_values(found, name), ml_values(expected, name))


@pytest.mark.parametrize("name", ML_FORMATS)
@pytest.mark.parametrize("dtype", WIDE)
def test_decode_equals_ml_dtypes(name, dtype):
    codes = all_codes(name)
    with np.errstate(all="ignore"):
        expected = ml_values(codes, name).astype(dtype)
    for spelling in (dtype, np.dtype(dtype), np.dtype(dtype).name):
        assert_same_values(decode(codes, name, spelling), expected)


def test_formats_that_ml_dtypes_lacks():
    assert set(tensorbits.FORMATS) - set(ML_FORMATS) == {"hifloat8", "float4_e1m2"}
    assert decode(np.arange(8), "float4_e1m2").tolist() == [n / 4 for n in range(8)]
    assert decode(encode([1.0, 1e9], "hifloat8"), "hifloat8").tolist() == [1, 32768]


def test_a_format_has_several_spellings():
    for spelling in ("fp6", "Float6-E2M3FN", ml_dtypes.float6_e2m3fn, np.dtype(E2M3)):
        assert encode([1, 2, 3, 4], spelling).tolist() == [8, 16, 20, 24]


def test_a_double_is_rounded_once():
    assert encode(-431.99999999999994, E4M3) == 0xFD


def test_overflow_saturates_unless_told_not_to():
    assert encode([465, np.inf], E4M3).tolist() == [0x7E, 0x7E]
    assert encode([465, np.inf], E4M3, saturate=False).tolist() == [0x7F, 0x7F]


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("nearest_even", [2, -2, 3]),
        ("nearest_away", [3, -3, 3]),
        ("toward_zero", [2, -2, 2]),
        ("up", [3, -2, 3]),
        ("down", [2, -3, 2]),
    ],
)
def test_rounding(rounding, expected):
    assert ml_values(encode([2.5, -2.5, 2.9], E2M1, rounding), E2M1).tolist() == expected


def test_stochastic_rounding_is_unbiased_and_repeats_only_with_a_seed():
    values = np.full(100_000, 2.25)
    seeded = encode(values, E2M1, "stochastic", seed=7)
    assert ml_values(seeded, E2M1).mean() == pytest.approx(2.25, abs=0.01)
    same(encode(values, E2M1, "stochastic", seed=7), seeded)
    same(encode(values[999:], E2M1, "stochastic", seed=7, offset=999), seeded[999:])
    assert (encode(values, E2M1, "stochastic", seed=2**64 - 1) != seeded).any()
    assert (encode(values, E2M1, "stochastic") != encode(values, E2M1, "stochastic")).any()


def test_random_bits_carry_into_the_next_value():
    words = [0, 0xBFFF_FFFF, 0xC000_0000]
    codes = encode([2.25] * 3, E2M1, "stochastic", random_bits=words)
    assert ml_values(codes, E2M1).tolist() == [2, 2, 3]


def test_a_scale_divides_and_multiplies():
    values = normal(100)
    codes = encode(values, E4M3, scale=124)
    same(codes, ml_codes(values * 8, E4M3))
    same(decode(codes, E4M3, scale=124), ml_values(codes, E4M3) / 8)


@pytest.mark.parametrize("source", ML_FORMATS)
def test_narrow_input_is_transcoded(source):
    codes = all_codes(source)
    with np.errstate(all="ignore"):
        expected = ml_values(codes, source).astype(ml_dtypes.float8_e5m2).astype(np.float32)
    found = encode(codes.view(source), "float8_e5m2", saturate=False)
    assert_same_values(ml_values(found, "float8_e5m2"), expected)


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("count", [0, 1, 7, 1001])
def test_pack_equals_numpy(bits, count):
    codes = np.random.default_rng(0).integers(0, 2**bits, count, dtype=np.uint8)
    data = packed(codes, bits)
    same(pack(codes, bits=bits), data)
    same(unpack(data, bits=bits, count=count), codes)


def test_packed_codes_in_one_call():
    values = normal(3, 7)
    codes = ml_codes(values, E2M3).ravel()
    data = encode(values, E2M3, packed=True)
    same(data, packed(codes, 6))
    same(pack(codes.view(E2M3), 6), data)
    same(decode(data, E2M3, packed=True, count=21), ml_values(codes, E2M3))


def test_unpack_takes_bytes_and_counts_by_itself():
    assert unpack(b"\x08\x44\x61", 6).tolist() == [8, 16, 20, 24]
    assert unpack(bytearray(b"\x42"), 4).tolist() == [2, 4]
    assert decode(memoryview(b"\x42"), E2M1, packed=True).tolist() == [1, 2]
