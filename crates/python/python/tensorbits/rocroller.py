"""The FP6 and BF6 conversions of AMD's rocRoller, bit for bit, for checking kernels against it.

Use encode and decode for anything else. rocRoller flushes what lies below the least subnormal, and
its stochastic rounding is biased.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorbits._native import _cast_from_f6 as cast_from_f6
from tensorbits._native import _cast_to_f6 as cast_to_f6

__all__ = [
    "bf6_to_float",
    "cast_from_f6",
    "cast_to_f6",
    "float_to_bf6",
    "float_to_fp6",
    "fp6_to_float",
]


def float_to_fp6(x: ArrayLike) -> NDArray[np.uint8]:
    """cast_to_f6 for FP6, unscaled and to nearest."""
    return cast_to_f6(x, "fp6")


def fp6_to_float(codes: ArrayLike) -> NDArray[np.float32]:
    """cast_from_f6 for FP6, unscaled."""
    return cast_from_f6(codes, "fp6")


def float_to_bf6(x: ArrayLike) -> NDArray[np.uint8]:
    """cast_to_f6 for BF6, unscaled and to nearest."""
    return cast_to_f6(x, "bf6")


def bf6_to_float(codes: ArrayLike) -> NDArray[np.float32]:
    """cast_from_f6 for BF6, unscaled."""
    return cast_from_f6(codes, "bf6")
