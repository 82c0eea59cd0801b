"""What several test modules share."""

import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

import tensorbits

ROOT = Path(__file__).parents[3]
MODEL = ROOT / "crates/checkpoint/samples/tiny-llama"
ML_FORMATS = [name for name in tensorbits.FORMATS if hasattr(ml_dtypes, name)]
E2M1, E2M3, E4M3, E8M0 = "float4_e2m1fn", "float6_e2m3fn", "float8_e4m3fn", "float8_e8m0fnu"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def same(found, expected):
    """Asserts equal types, shapes and bits."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def ml_codes(values, name):
    return values.astype(getattr(ml_dtypes, name)).view(np.uint8)


def ml_values(codes, name):
    return codes.view(getattr(ml_dtypes, name)).astype(np.float32)


def packed(codes, bits):
    """Packs each row by way of NumPy's bit functions."""
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def run_python(script, *arguments, cwd=None):
    """Runs a script in a new interpreter, so that a hang or a crash fails one test."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout
