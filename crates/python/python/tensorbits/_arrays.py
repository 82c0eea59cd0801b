"""Turns whatever is not a contiguous NumPy array into one, for the native module.

torch and ml_dtypes are optional: whoever passes one of their objects has imported them already.
"""

import importlib
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorbits._native import FORMATS, _view_capsule, to_layout

# An array, and the name of the torch type that its integers stand in for, if any.
View = tuple[NDArray[Any], str | None]

_NOT_IN_NUMPY = {"bfloat16", "float4_e2m1fn_x2", *FORMATS}
# From this many elements on, planning a transpose pays even if the plan is used once.
_PLAN_FROM = 1 << 17


def view(x: Any) -> View:
    """Gives x as an array, which shares x's memory if it has any."""
    if _is_torch(x, "Tensor"):
        return _view_tensor(x.detach().resolve_neg() if x.requires_grad or x.is_neg() else x)
    if isinstance(x, bytes):
        return np.frombuffer(x, np.uint8), None
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise TypeError("expected an array without a mask, found a masked one; use its filled()")
    if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
        try:
            return _view_dlpack(x)
        except (BufferError, RuntimeError, TypeError):
            # Such an array may still be able to give NumPy a copy.
            if not hasattr(x, "__array__"):
                raise
    return np.asarray(x), None


def view_to_write(out: Any) -> View:
    """Gives an array that shares the memory of out."""
    if isinstance(out, np.ndarray):
        return view(out)
    if not _is_torch(out, "Tensor"):
        if hasattr(out, "__dlpack__"):
            return _view_dlpack(out)
        raise TypeError(f"out: expected an array or a tensor, found {type(out).__name__}")
    if out.requires_grad:
        raise ValueError("out: expected a tensor without gradients, found one that requires them")
    shared = _view_tensor(out)
    # Autograd must learn that a tensor which it may have saved is changing.
    sys.modules["torch"].autograd.graph.increment_version(out)
    return shared


def _view_dlpack(x: Any) -> View:
    try:
        capsule = x.__dlpack__(max_version=(1, 1))
    except TypeError:
        capsule = x.__dlpack__()
    return _view_capsule(capsule)


def _is_torch(x: object, class_name: str) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), class_name, ()))


def _view_tensor(tensor: Any) -> View:
    if not tensor.is_cpu:
        raise TypeError(f"expected a tensor on the CPU, found one on {tensor.device}")
    integers, name = _stand_in(tensor.dtype)
    try:
        return (tensor.view(integers) if name else tensor).numpy(), name
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"expected a plain dense tensor: {error}") from error


@cache
def _stand_in(dtype: Any) -> tuple[Any, str | None]:
    """Gives torch's integers of the same size and the type's name, if NumPy lacks the type."""
    name, torch = name_of_torch_type(dtype), sys.modules["torch"]
    if name not in _NOT_IN_NUMPY:
        return None, None
    return torch.int16 if name == "bfloat16" else torch.uint8, name


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Gives a C-contiguous copy in the machine's byte order."""
    copy = _untransposed(array) if _is_transposed(array) else array.copy()
    if array.dtype.isnative:
        return copy
    return copy.byteswap(inplace=True).view(array.dtype.newbyteorder("="))


def _is_transposed(array: NDArray[Any]) -> bool:
    return (
        array.size >= _PLAN_FROM
        and array.ndim >= 2
        and array.itemsize in (1, 2, 4, 8)
        and not array.dtype.hasobject
        and array.swapaxes(-1, -2).flags.c_contiguous
    )


def _untransposed(array: NDArray[Any]) -> NDArray[Any]:
    """Copies transposed matrices as a change from NCHW to NHWC, at several times NumPy's speed."""
    stored = array.swapaxes(-1, -2).view(f"u{array.itemsize}")
    images = stored.reshape(-1, *stored.shape[-2:], 1)
    return to_layout(images, "nhwc", source="nchw").view(array.dtype).reshape(array.shape)


def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Gives the same numbers as dtype. Rounding them here would round them twice."""
    is_integer = array.dtype.name.startswith(("bool", "int", "uint"))
    is_float = array.dtype.name.startswith(("float", "bfloat")) and array.itemsize <= 8
    if dtype.kind in "iu" and not is_integer and array.size:
        raise TypeError(f"expected integers, found {array.dtype}")
    if not (is_integer or is_float):
        raise TypeError(f"expected floats or integers of at most 64 bits, found {array.dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        # Each of the two comparisons misses a case: large integers in floats, and negative ones.
        changed = ((result != array) | (result.astype(array.dtype) != array)) & (array == array)
    if changed.any():
        index = int(changed.argmax())
        raise ValueError(f"expected a value of {dtype} at index {index}, found {array.flat[index]}")
    return result


def random_words(bits: Any) -> NDArray[Any]:
    """Gives a flat uint32 copy."""
    return converted(view(bits)[0], np.dtype(np.uint32)).reshape(-1)


def bits_of(fill: Any, dtype: np.dtype[Any]) -> int:
    """Gives the bits of a number as an element of dtype."""
    value = np.asarray(fill)
    if value.size != 1:
        raise TypeError(f"fill: expected a number, found shape {value.shape}")
    return int.from_bytes(converted(value, dtype).tobytes(), "little")


def name_of_torch_type(dtype: Any) -> str:
    """Gives the name, which is also that in NumPy or ml_dtypes."""
    if not _is_torch(dtype, "dtype"):
        raise TypeError(f"expected a name or a dtype, found {dtype!r}")
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> np.dtype[Any]:
    """Gives the dtype of NumPy or ml_dtypes with this name."""
    try:
        module = importlib.import_module("ml_dtypes") if name in _NOT_IN_NUMPY else np
    except ImportError:
        raise TypeError(
            f"NumPy has no {name}: install ml_dtypes, or pass a torch tensor as out"
        ) from None
    dtype: np.dtype[Any] = np.dtype(getattr(module, name))
    return dtype
