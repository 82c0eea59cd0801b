"""Low-precision tensors on the CPU: FP8, FP6 and FP4, block quantisation, layouts and checkpoints.

Every call takes NumPy arrays, CPU torch tensors, any other CPU array with __dlpack__, lists and
numbers, and returns NumPy arrays. FORMATS, SCHEMES, GGUF_SCHEMES, LAYOUTS and UNITS list the names
that the calls know.
"""

# Loads NumPy now, so that a broken one fails the import and not the first call.
from tensorbits import _arrays, graph, rocroller  # noqa: F401
from tensorbits._native import (
    FORMATS,
    GGUF_SCHEMES,
    LAYOUTS,
    SCHEMES,
    UNITS,
    Check,
    Diff,
    Quantized,
    Scheme,
    __version__,
    check_checkpoint,
    check_mma,
    compare_checkpoint,
    decode,
    dequantize_checkpoint,
    diff,
    dot,
    encode,
    evaluate_checkpoint,
    from_layout,
    get_num_threads,
    inspect_checkpoint,
    matmul,
    mma,
    pack,
    quantize,
    quantize_checkpoint,
    set_num_threads,
    to_layout,
    unpack,
)
from tensorbits._statistics import gather_statistics

__all__ = [
    "FORMATS",
    "GGUF_SCHEMES",
    "LAYOUTS",
    "SCHEMES",
    "UNITS",
    "Check",
    "Diff",
    "Quantized",
    "Scheme",
    "__version__",
    "check_checkpoint",
    "check_mma",
    "compare_checkpoint",
    "decode",
    "dequantize_checkpoint",
    "diff",
    "dot",
    "encode",
    "evaluate_checkpoint",
    "from_layout",
    "gather_statistics",
    "get_num_threads",
    "graph",
    "inspect_checkpoint",
    "matmul",
    "mma",
    "pack",
    "quantize",
    "quantize_checkpoint",
    "rocroller",
    "set_num_threads",
    "to_layout",
    "unpack",
]
