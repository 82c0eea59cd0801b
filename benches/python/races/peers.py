"""The optional peers. Each is loaded when a race first asks for it, and is None if missing."""

import ctypes
import importlib
import os
import sys
from functools import cache
from typing import Any

from races.memory import Array


@cache
def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"{name} is not installed, so it is left out", file=sys.stderr)
        return None


def numkong() -> Any:
    return _module("numkong")


@cache
def torch() -> Any:
    module = _module("torch")
    if module:
        module.set_num_threads(1)
    return module


def torchao(name: str) -> Any:
    """A module of torchao's MX formats."""
    return torch() and _module("torchao") and _module(f"torchao.prototype.mx_formats.{name}")


@cache
def ggml() -> Any:
    path = os.environ.get("TENSORBITS_GGML")
    if not path:
        print("TENSORBITS_GGML is not set, so ggml is left out", file=sys.stderr)
        return None
    return ctypes.CDLL(path)


def ggml_call(name: str, source: Array, target: Array, count: int) -> Array:
    """Runs one of ggml's row functions."""
    pointers = ctypes.c_void_p(source.ctypes.data), ctypes.c_void_p(target.ctypes.data)
    getattr(ggml(), name)(*pointers, ctypes.c_int64(count))
    return target


def bytes_of(tensor: Any) -> Array:
    """The memory of a torch tensor."""
    array: Array = tensor.view(torch().uint8).numpy()
    return array
