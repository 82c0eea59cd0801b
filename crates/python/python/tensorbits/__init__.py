"""Low-precision tensors on the CPU: FP8, FP6 and FP4, block quantisation, layouts and checkpoints.

Every call takes NumPy arrays, CPU torch tensors, lists and numbers, and returns NumPy arrays.
FORMATS, SCHEMES and LAYOUTS list the names that the calls know.
"""

# Loads NumPy now, so that a broken one fails the import and not the first call.
from tensorbits import _arrays  # noqa: F401
from tensorbits._native import (
    FORMATS,
    LAYOUTS,
    SCHEMES,
    Quantized,
    Scheme,
    __version__,
    decode,
    dequantize_checkpoint,
    dot,
    encode,
    from_layout,
    get_num_threads,
    matmul,
    pack,
    quantize,
    quantize_checkpoint,
    set_num_threads,
    to_layout,
    unpack,
)

__all__ = [
    "FORMATS",
    "LAYOUTS",
    "SCHEMES",
    "Quantized",
    "Scheme",
    "__version__",
    "decode",
    "dequantize_checkpoint",
    "dot",
    "encode",
    "from_layout",
    "get_num_threads",
    "matmul",
    "pack",
    "quantize",
    "quantize_checkpoint",
    "set_num_threads",
    "to_layout",
    "unpack",
]
