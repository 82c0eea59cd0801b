"""Block quantising from float32 and back.

torchao must give our values. ggml has other scale rules, so it and we must reach a known SQNR.
torchao has no way to write into a buffer, so it only runs where results are allocated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tensorbits
from races import peers
from races.memory import Array, buffer, normal, output, read_then_write
from races.timing import Entrant, Race, at_each_size

# On N(0, 1), about a decibel below what the standard rule gives.
LEAST_SQNR_DB = {"mxfp8": 29.5, "mxfp6": 29.5, "mxfp4": 17.5, "nvfp4": 19.5}
# The bytes of 64 values.
GGML_BYTES = {"mxfp4": 34, "nvfp4": 36}
# For GGUF's own schemes: ggml's spelling, the bytes of 256 values, and the SQNR to reach.
GGUF = {
    "q8_0": ("q8_0", 272, 44.0),
    "q4_0": ("q4_0", 144, 20.0),
    "q4_k": ("q4_K", 144, 22.0),
    "q6_k": ("q6_K", 210, 34.0),
    "iq4_xs": ("iq4_xs", 136, 21.0),
}


def races() -> Iterator[Race]:
    for scheme in LEAST_SQNR_DB:
        yield from at_each_size(f"quantize {scheme}", partial(quantizers, scheme))
        yield from at_each_size(f"dequantize {scheme}", partial(dequantizers, scheme))
    for scheme in GGUF:
        yield from at_each_size(f"quantize {scheme}", partial(gguf_quantizers, scheme))


def is_near(expected: Array, least_sqnr_db: float, found: Array) -> bool:
    error = (found.reshape(expected.shape) - expected).ravel()
    return bool(error @ error <= expected.ravel() @ expected.ravel() * 10 ** (-least_sqnr_db / 10))


def torchao_calls(scheme: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """torchao's quantise, which gives a tuple of tensors, and the dequantise that takes them."""
    torch, mx, nv = peers.torch(), peers.torchao("mx_tensor"), peers.torchao("nvfp4_tensor")

    def to_nvfp4(values: Any) -> Any:
        tensor_scale = nv.per_tensor_amax_to_scale(values.abs().max())
        return *nv.nvfp4_quantize(values, 16, tensor_scale), tensor_scale

    def from_nvfp4(scales: Any, data: Any, tensor_scale: Any) -> Any:
        return nv.NVFP4Tensor(data, scales, 16, torch.float32, tensor_scale).dequantize()

    if scheme == "nvfp4":
        return to_nvfp4, from_nvfp4
    elements = {"mxfp8": torch.float8_e4m3fn, "mxfp6": "fp6_e2m3", "mxfp4": torch.float4_e2m1fn_x2}
    element = elements[scheme]
    return (
        lambda values: mx.to_mx(values, element, 32),
        lambda scales, data: mx.to_dtype(data, scales, element, 32, torch.float32),
    )


def eager_and_compiled(
    call: Callable[..., Any], arguments: tuple[Any, ...], is_right: Callable[[Any], bool]
) -> Iterator[Entrant]:
    torch = peers.torch()
    # Past a few shapes of one function, torch would go back to eager mode.
    torch.compiler.reset()
    yield Entrant("torchao", partial(call, *arguments), is_right)
    compiled = torch.compile(call, dynamic=False)
    yield Entrant("torchao compiled", partial(compiled, *arguments), is_right)


def ggml_quantize(scheme: str, values: Array, blocks: Callable[[], Array]) -> Array:
    return peers.ggml_call(f"quantize_row_{scheme}_ref", values, blocks(), values.size)


def ggml_dequantize(scheme: str, blocks: Array, values: Callable[[], Array]) -> Array:
    target = values()
    return peers.ggml_call(f"dequantize_row_{scheme}", blocks, target, target.size)


def quantizers(scheme: str, count: int, allocate: bool) -> Iterator[Entrant]:
    values = normal(count)
    ours, is_good = (
        tensorbits.quantize(values, scheme),
        partial(is_near, values, LEAST_SQNR_DB[scheme]),
    )
    for name, rule in (("tensorbits", None), ("tensorbits search", "search")):
        out = None if allocate else tensorbits.quantize(buffer(values.shape, np.float32), scheme)
        run = partial(tensorbits.quantize, values, scheme, rule, out=out)
        yield Entrant(name, run, lambda result: is_good(result.dequantize()))

    if scheme in GGML_BYTES and peers.ggml():
        blocks = output((count // 64 * GGML_BYTES[scheme],), np.uint8, allocate)
        decoded = output(values.shape, np.float32, allocate=True)
        yield Entrant(
            "ggml",
            partial(ggml_quantize, scheme, values, blocks),
            lambda result: is_good(ggml_dequantize(scheme, result, decoded)),
        )

    if allocate and peers.torchao("mx_tensor"):
        quantize, dequantize = torchao_calls(scheme)
        yield from eager_and_compiled(
            quantize,
            (peers.torch().from_numpy(values),),
            lambda result: is_ours(ours, dequantize(*result)),
        )
    yield read_then_write([values], ours.nbytes, allocate)


def gguf_quantizers(scheme: str, count: int, allocate: bool) -> Iterator[Entrant]:
    name, size, least_sqnr_db = GGUF[scheme]
    values = normal(count)
    is_good = partial(is_near, values, least_sqnr_db)
    out = None if allocate else tensorbits.quantize(values, scheme)
    run = partial(tensorbits.quantize, values, scheme, "search", out=out)
    yield Entrant("tensorbits", run, lambda result: is_good(result.dequantize()))

    # ggml's searches take seconds on the large size, and their speed does not depend on it.
    if peers.ggml() and count < 1 << 20:
        blocks = output((count // 256 * size,), np.uint8, allocate)
        decoded = output(values.shape, np.float32, allocate=True)
        yield Entrant(
            "ggml",
            partial(ggml_quantize, name, values, blocks),
            lambda result: is_good(ggml_dequantize(name, result, decoded)),
        )


def dequantizers(scheme: str, count: int, allocate: bool) -> Iterator[Entrant]:
    values = normal(count)
    ours, is_good = (
        tensorbits.quantize(values, scheme),
        partial(is_near, values, LEAST_SQNR_DB[scheme]),
    )
    out = None if allocate else buffer(values.shape, np.float32)
    yield Entrant("tensorbits", lambda: ours.dequantize(out=out), is_good)

    if scheme in GGML_BYTES and peers.ggml():
        empty = output((count // 64 * GGML_BYTES[scheme],), np.uint8, allocate=False)
        blocks, target = (
            ggml_quantize(scheme, values, empty),
            output(values.shape, np.float32, allocate),
        )
        yield Entrant("ggml", partial(ggml_dequantize, scheme, blocks, target), is_good)

    if allocate and peers.torchao("mx_tensor"):
        quantize, dequantize = torchao_calls(scheme)
        parts = quantize(peers.torch().from_numpy(values))
        yield from eager_and_compiled(dequantize, parts, partial(is_ours, ours))
    yield read_then_write([ours.data, ours.scales], values.nbytes, allocate)


def is_ours(ours: tensorbits.Quantized, values: Any) -> bool:
    """Equal but for a few values on a tie, since torchao's NVFP4 multiplies by a reciprocal."""
    return is_near(ours.dequantize(), 55, values.numpy())
