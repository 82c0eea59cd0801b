"""Pickles that the first release wrote still open, with the values that it decoded them to."""

import pickle
from pathlib import Path

import pytest

from support import same

# Written by tensorbits at b67b1d2 with NumPy 2.4: {name: (q, q.dequantize())}.
CASES = pickle.loads((Path(__file__).parent / "pickles/first-release.pickle").read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_an_old_pickle_decodes_to_the_same_values(name):
    quantized, values = CASES[name]
    same(quantized.dequantize(), values)
    assert pickle.loads(pickle.dumps(quantized)) == quantized
