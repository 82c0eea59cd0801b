"""Prints peers/recorded.txt: what other tools make of the inputs that peers/main.rs also generates.

usage: record_peers.py LIBGGML_BASE.so
Needs the packages torchao, compressed-tensors, gguf and ml_dtypes.
"""

import ctypes
import sys
import zlib

import gguf
import ml_dtypes
import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

ROWS, COLUMNS = 64, 512
EXPONENTS = [(-22, 1), (-45, 30), (-170, 45)]


def scrambled(count, seed):
    bits = (np.arange(count, dtype=np.uint32) + np.uint32(seed << 24)) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    return bits ^ (bits >> 13)


def matrix(least, count):
    whole = sum((scrambled(ROWS * COLUMNS, seed) >> 16).astype(np.int64) for seed in range(4))
    picks = np.repeat(scrambled(ROWS * COLUMNS // 32, 4), 32)
    sizes = np.where(picks >> 28 == 0, 0.0, 2.0 ** (least + (picks % count).astype(np.int64)))
    return ((whole - 131070) * sizes).astype(np.float32).reshape(ROWS, COLUMNS)


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


def unpacked(pairs):
    return raw(torch.stack([pairs & 15, pairs >> 4], -1))


def torchao(values, scheme, rule):
    if scheme == "nvfp4":
        tensor_scale = per_tensor_amax_to_scale(values.abs().max())
        scales, codes = nvfp4_quantize(values, 16, tensor_scale)
        return unpacked(codes) + raw(scales) + raw(tensor_scale[None])
    element = {
        "mxfp8_e4m3": torch.float8_e4m3fn,
        "mxfp8_e5m2": torch.float8_e5m2,
        "mxfp4": torch.float4_e2m1fn_x2,
    }.get(scheme, scheme[2:])
    scales, codes = to_mx(values, element, 32, ScaleCalculationMode[rule.upper()])
    return (unpacked(codes) if scheme == "mxfp4" else raw(codes)) + raw(scales)


def llmcompressor(values, scheme, preset):
    options = preset_name_to_scheme(preset, ["Linear"]).weights
    blocks = values.view(ROWS, -1, options.group_size or COLUMNS)
    divisor = generate_gparam(values.min(), values.max()) if scheme == "nvfp4" else None
    scales, _ = calculate_qparams(blocks.amin(-1), blocks.amax(-1), options, divisor)
    elements = quantize(values, scales, None, options, global_scale=divisor)
    if scheme.endswith("fp4"):
        codes = unpacked(pack_fp4_to_uint8(elements))
    else:
        types = {"mxfp6": ml_dtypes.float6_e2m3fn, "int4": ml_dtypes.int4, "int8": np.int8}
        codes = (
            elements.float().numpy().astype(types.get(scheme, ml_dtypes.float8_e4m3fn)).tobytes()
        )
    if scheme == "nvfp4":
        return codes + raw(scales.to(torch.float8_e4m3fn)) + raw(divisor.float().reshape(1))
    return codes + raw(scales.float().to(torch.float8_e8m0fnu if "mx" in scheme else torch.float32))


def record_makers():
    mx = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"]
    rules = ["floor", "ceil", "rceil", "even"]
    presets = {"nvfp4": "NVFP4A16", "mxfp4": "MXFP4A16", "mxfp6": "MXFP6A16", "mxfp8": "MXFP8A16"}
    presets |= {"fp8_channel": "FP8_DYNAMIC", "int4": "W4A16", "int8": "W8A8"}
    for source in ["float32", "bfloat16", "float16"]:
        inputs = [torch.from_numpy(matrix(*span)).to(getattr(torch, source)) for span in EXPONENTS]
        if source != "float16":
            for scheme, rule in [("nvfp4", "max"), *((s, r) for s in mx for r in rules)]:
                made = b"".join(torchao(values, scheme, rule) for values in inputs)
                print("like torchao", scheme, rule, source, zlib.crc32(made))
        for scheme, preset in presets.items():
            made = b"".join(llmcompressor(values, scheme, preset) for values in inputs)
            rule = "floor" if "mx" in scheme else "max"
            print("like llmcompressor", scheme, rule, source, zlib.crc32(made))


def record_gguf(library):
    encode = ctypes.CDLL(library).ggml_quantize_chunk
    encode.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    values = matrix(*EXPONENTS[0])
    importance = (1 << scrambled(COLUMNS, 5) % 6).astype(np.float32)
    names = "q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4 nvfp4"
    for name in names.split():
        kind = gguf.GGMLQuantizationType[name.upper()]
        length, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = (scrambled(values.size // length * size, 6) >> 24).astype(np.uint8)
        if name == "nvfp4":
            blocks = np.minimum(blocks, 254)
        with np.errstate(all="ignore"):
            decoded = gguf.quants.dequantize(blocks, kind)
        made = np.where(np.isnan(decoded), np.float32(1), decoded).tobytes()
        print("read", name, int(kind), size, zlib.crc32(made))
        errors = []
        for weights in [None, importance]:
            pointer = None if weights is None else weights.ctypes.data
            encode(int(kind), values.ctypes.data, blocks.ctypes.data, 0, ROWS, COLUMNS, pointer)
            squares = (gguf.quants.dequantize(blocks, kind).reshape(ROWS, -1) - values) ** 2
            errors.append((squares * (1 if weights is None else weights)).sum(dtype=np.float64))
        print("ggml", name, *(f"{error:.6e}" for error in errors))


print("# Made with torchao 0.18, compressed-tensors 0.20.1, gguf 0.19, llama.cpp b9222.")
record_makers()
record_gguf(sys.argv[1])
