"""rocRoller's casts, against what rocRoller itself gave."""

import json

import numpy as np
import pytest

from support import ROOT
from tensorbits import rocroller

CASES = json.loads((ROOT / "xtask/conformance/cases/rocroller-f6.json").read_text())


def numbers(text):
    return np.array([[int(word, 16) for word in case.split(":")] for case in text.split()], "u4").T


@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn"])
def test_recorded_results(name):
    cases = CASES["formats"][name]
    for scale, runs in cases["nearest"].items():
        bits, codes = numbers(runs)
        assert (rocroller.cast_to_f6(bits.view("f4"), name, int(scale)) == codes).all()
    for scale, table in cases["decode"].items():
        values = rocroller.cast_from_f6(np.arange(64), name, int(scale))
        assert (values.view("u4") == numbers(table)[0]).all()
    bits, scales, random, codes = numbers(cases["stochastic"])
    for scale in np.unique(scales):
        chosen = scales == scale
        found = rocroller.cast_to_f6(bits[chosen].view("f4"), name, scale, random[chosen])
        assert (found == codes[chosen]).all()


def test_the_short_forms():
    assert rocroller.float_to_fp6([0.1, 1.5]).tolist() == [0, 0x0C]
    assert rocroller.fp6_to_float(0x0C) == 1.5
    assert rocroller.bf6_to_float(rocroller.float_to_bf6(100)) == 28
    with pytest.raises(ValueError, match="expected fp6 or bf6"):
        rocroller.cast_to_f6(1, "fp4")
    with pytest.raises(ValueError, match="expected 2 words"):
        rocroller.cast_to_f6([1, 2], "fp6", random=[0])
