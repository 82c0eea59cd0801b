"""Writes tensor-cores.json: products from MMA-Sim, for every unit and kind of operand.

    python tensor-cores.py OUT.json [SEED]

It needs torch and mmasim 2.1.1. Another seed gives other cases for `--vectors`.
"""

import importlib.metadata
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from mmasim import amd, nv_ptx
from mmasim.arithmetic.helper import decode_uint8_to_fp6_fp4

K = 64


@dataclass(frozen=True)
class Element:
    name: str
    dtype: Any
    exponent_bits: int
    mantissa_bits: int
    nan: int | None = None
    infinity: int | None = None

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits


ELEMENTS = {
    "f16": Element("float16", torch.float16, 5, 10, 0x7E01, 0x7C00),
    "bf16": Element("bfloat16", torch.bfloat16, 8, 7, 0x7FC1, 0x7F80),
    "tf32": Element("float32", torch.float32, 8, 23, 0x7FC00000, 0x7F800000),
    "e4m3": Element("float8_e4m3fn", torch.float8_e4m3fn, 4, 3, 0x7F),
    "e5m2": Element("float8_e5m2", torch.float8_e5m2, 5, 2, 0x7E, 0x7C),
    "fp8": Element("float8_e4m3fnuz", torch.float8_e4m3fnuz, 4, 3, 0x80),
    "bf8": Element("float8_e5m2fnuz", torch.float8_e5m2fnuz, 5, 2, 0x80),
    "e3m2": Element("float6_e3m2fn", torch.uint8, 3, 2),
    "e2m3": Element("float6_e2m3fn", torch.uint8, 2, 3),
    "e2m1": Element("float4_e2m1fn", torch.uint8, 2, 1),
}
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def typed(codes: Any, kind: str) -> Any:
    """Codes as MMA-Sim takes them. It keeps FP4 in bits 5 to 2 of a byte."""
    dtype = ELEMENTS[kind].dtype
    return (codes << 2 if kind == "e2m1" else codes).to(INTEGERS[dtype.itemsize]).view(dtype)


def values(codes: Any, kind: str) -> Any:
    array = typed(codes, kind)
    return (decode_uint8_to_fp6_fp4(array, kind) if array.dtype == torch.uint8 else array).double()


def random_codes(kind: str, count: int, least: int, greatest: int) -> Any:
    """Finite values whose exponent fields lie between the two, as far as the format has them."""
    element = ELEMENTS[kind]
    top = 2**element.exponent_bits - (2 if element.infinity else 1)
    exponents = torch.randint(least, greatest + 1, (count,)).clamp(0, top)
    mantissas = torch.randint(2**element.mantissa_bits, (count,))
    signs = torch.randint(2, (count,))
    codes = signs << (element.bits - 1) | exponents << element.mantissa_bits | mantissas
    return torch.where(values(codes, kind).isfinite(), codes, 1)


def operand(kind: str, cancels: bool) -> Any:
    """Ten rows, each with a difficulty of its own."""
    element = ELEMENTS[kind]
    one = 2 ** (element.exponent_bits - 1) - 1
    top = 2**element.exponent_bits
    sign = 1 << (element.bits - 1)

    def ordinary() -> Any:
        return random_codes(kind, K, one - 3, one + 1)

    # Both operands repeat each value, and one flips its sign, so that products cancel in pairs.
    pairs = ordinary()[::2].repeat_interleave(2)
    if cancels:
        pairs[1::2] ^= sign * (values(pairs[1::2], kind) != 0)
    sparse = random_codes(kind, K, 0, top) * (torch.rand(K) < 0.1)
    # The longest sum that a step can have.
    just_below_two = torch.full((K,), ((one + 1) << element.mantissa_bits) - 1)
    with_nan, with_infinities = ordinary(), ordinary()
    if element.nan:
        with_nan[K - 3] = element.nan
    if element.infinity:
        with_infinities[5] = element.infinity
        with_infinities[40] = element.infinity | (sign if cancels else 0)
    spread = random_codes(kind, K, one - 14, one + 14)
    subnormal = random_codes(kind, K, -2, 1)
    # Its square is about the least f32, if the format reaches that far.
    tiny = random_codes(kind, K, one - 76, one - 62)
    huge = random_codes(kind, K, min(top - 3, one + 61), min(top, one + 64))
    rows = [ordinary(), spread, subnormal, tiny, huge, pairs, sparse, just_below_two]
    return torch.stack([*rows, with_nan, with_infinities])


def accumulators(kind: str) -> Any:
    element = ELEMENTS[kind]
    one = 2 ** (element.exponent_bits - 1) - 1
    ranges = [(one - 2, one + 5), (one - 30, one + 30), (-3, 2), (2 * one - 1, 2 * one)]
    choices = torch.stack([random_codes(kind, 100, *limits) for limits in ranges])
    choices = torch.cat([choices, torch.zeros(3, 100, dtype=torch.int64)])
    codes = choices[torch.randint(len(choices), (100,)), torch.arange(100)].reshape(10, 10)
    codes[0, 1] = 1 << (element.bits - 1)
    # In rows and columns of small values: MMA-Sim drops these beside large FP8 products on CDNA 3.
    codes[2, 3] = element.nan
    codes[3, 2] = element.infinity
    return codes


def block_scales(kind: str, block: int) -> Any:
    shape = (10, K // block)
    if kind == "ue4m3":
        scales = torch.randint(0x20, 0x50, shape)
        scales[1] = torch.randint(0x7F, shape[1:])
        scales[2] = torch.randint(9, shape[1:])
        scales[4, 0], scales[6, 1], scales[7, 0], scales[8, 1] = 0x7E, 0, 0xB9, 0x7F
        return scales
    scales = torch.randint(122, 132, shape)
    scales[1] = torch.randint(100, 150, shape[1:])
    scales[3] = torch.randint(55, 66, shape[1:])
    scales[4] = torch.randint(180, 192, shape[1:])
    scales[2, 0], scales[6, 1], scales[8, 1] = 0, 254, 255
    return scales


@dataclass(frozen=True)
class Case:
    unit: str
    model: Any
    a: str
    b: str
    c: str = "tf32"
    scales: tuple[str, int] | None = None
    instruction_k: int | None = None


@dataclass(frozen=True)
class ThroughF16:
    """FP8 through mma.sync on Hopper and Blackwell, which MMA-Sim lacks. The recordings show that
    it is two of their f16 instructions and an addition."""

    f16: Any
    k: int = 32

    def dpa(self, a: Any, b: Any, c: Any) -> Any:
        dot = torch.zeros_like(c)
        for half in (torch.arange(32) % 4 < 2, torch.arange(32) % 4 >= 2):
            dot = self.f16.dpa(a.half()[..., half], b.half()[..., half], dot)
        return dot + c


ACCUMULATORS = {"f32": "tf32", "f16": "f16"}
FP8_PAIRS = [("e4m3", "e4m3"), ("e5m2", "e4m3")]
NARROW_PAIRS = [("e4m3", "e4m3"), ("e5m2", "e2m1"), ("e2m3", "e3m2"), ("e2m1", "e2m1")]
FP4_SCALES = [("ue8m0", 32), ("ue8m0", 16), ("ue4m3", 16)]


def mma_cases() -> Iterator[Case]:
    generations = {"sm80_mma": "Ampere", "sm89_mma": "Ada Lovelace", "sm90_mma": "Hopper"}
    generations |= {"sm100_mma": "Blackwell", "sm120_mma": "RTX Blackwell"}
    for d, c in ACCUMULATORS.items():
        halves = f"{d}.f16.f16.{d}"
        yield Case("sm70_mma", nv_ptx.MMA("Volta", f"m8n8k4.{halves}"), "f16", "f16", c)
        yield Case("sm75_mma", nv_ptx.MMA("Turing", f"m16n8k8.{halves}"), "f16", "f16", c)
        yield Case("sm75_mma", nv_ptx.MMA("Turing", f"m8n8k4.{halves}"), "f16", "f16", c, None, 4)
        yield Case("sm90_mma", nv_ptx.MMA("Hopper", f"m16n8k8.{halves}"), "f16", "f16", c, None, 8)
        for unit, arch in generations.items():
            model = nv_ptx.MMA(arch, f"m16n8k16.{halves}")
            yield Case(unit, model, "f16", "f16", c)
            if arch in ("Hopper", "Blackwell"):
                yield from (Case(unit, ThroughF16(model), a, b, c) for a, b in FP8_PAIRS)
        for a, b in FP8_PAIRS:
            types = f"{d}.{a}.{b}.{d}"
            yield Case("sm89_mma", nv_ptx.MMA("Ada Lovelace", f"m16n8k32.{types}"), a, b, c)
            model = nv_ptx.MMA("RTX Blackwell", f"m16n8k16.{types}")
            yield Case("sm120_mma", model, a, b, c, None, 16)
        for a, b in NARROW_PAIRS:
            model = nv_ptx.MMA("RTX Blackwell", f"m16n8k32.kind::f8f6f4.{d}.{a}.{b}.{d}")
            yield Case("sm120_mma", model, a, b, c)
    for unit, arch in generations.items():
        yield Case(unit, nv_ptx.MMA(arch, "m16n8k16.f32.bf16.bf16.f32"), "bf16", "bf16")
        yield Case(unit, nv_ptx.MMA(arch, "m16n8k8.f32.tf32.tf32.f32"), "tf32", "tf32")
    model = nv_ptx.MMA("Hopper", "m16n8k4.f32.tf32.tf32.f32")
    yield Case("sm90_mma", model, "tf32", "tf32", instruction_k=4)


def warp_group_cases() -> Iterator[Case]:
    wide = [("f32", "f16", 16), ("f16", "f16", 16), ("f32", "bf16", 16), ("f32", "tf32", 8)]
    for d, kind, k in wide:
        types, c = f"{d}.{kind}.{kind}", ACCUMULATORS[d]
        yield Case("sm90_wgmma", nv_ptx.WGMMA("Hopper", f"m64n8k{k}.{types}"), kind, kind, c)
        name = f"m64n8k{k}.kind::{kind.removeprefix('b')}.{types}"
        yield Case("sm100_tcgen05", nv_ptx.TCGen05MMA("Blackwell", name), kind, kind, c)
    for d, c in ACCUMULATORS.items():
        for a, b in FP8_PAIRS:
            yield Case("sm90_wgmma", nv_ptx.WGMMA("Hopper", f"m64n8k32.{d}.{a}.{b}"), a, b, c)
        for a, b in NARROW_PAIRS:
            model = nv_ptx.TCGen05MMA("Blackwell", f"m64n8k32.kind::f8f6f4.{d}.{a}.{b}")
            yield Case("sm100_tcgen05", model, a, b, c)


def scaled_cases() -> Iterator[Case]:
    kinds = [(32, "mxf8f6f4", a, b, ("ue8m0", 32)) for a, b in NARROW_PAIRS]
    kinds += [(64, "mxf4nvf4", "e2m1", "e2m1", scales) for scales in FP4_SCALES]
    for k, kind, a, b, (scale, block) in kinds:
        name = f"n8k{k}.kind::{kind}.block{block}.f32.{a}.{b}"
        models = {
            "sm100_tcgen05": nv_ptx.TCGen05MMABlockScale("Blackwell", f"m128{name}.{scale}"),
            "sm120_mma": nv_ptx.MMABlockScale("RTX Blackwell", f"m16{name}.f32.{scale}"),
        }
        unusual_k = 32 if (k, a) == (32, "e2m1") else None
        for unit, model in models.items():
            yield Case(unit, model, a, b, "tf32", (scale, block), unusual_k)


def amd_cases() -> Iterator[Case]:
    rows = [
        ("gfx908", "CDNA1", "16x16x16f16", "f16", "f16", None),
        ("gfx908", "CDNA1", "16x16x8bf16", "bf16", "bf16", None),
        ("gfx90a", "CDNA2", "16x16x16f16", "f16", "f16", None),
        ("gfx90a", "CDNA2", "16x16x16bf16_1k", "bf16", "bf16", None),
        ("gfx90a", "CDNA2", "4x4x2bf16", "bf16", "bf16", 2),
        ("gfx942", "CDNA3", "16x16x16_f16", "f16", "f16", None),
        ("gfx942", "CDNA3", "4x4x4_16b_f16", "f16", "f16", 4),
        ("gfx942", "CDNA3", "16x16x16_bf16", "bf16", "bf16", None),
        ("gfx942", "CDNA3", "16x16x8_xf32", "tf32", "tf32", None),
        ("gfx942", "CDNA3", "16x16x32_fp8_fp8", "fp8", "fp8", None),
        ("gfx942", "CDNA3", "16x16x32_bf8_fp8", "bf8", "fp8", None),
        ("gfx942", "CDNA3", "32x32x16_bf8_bf8", "bf8", "bf8", 16),
    ]
    for unit, arch, name, a, b, k in rows:
        yield Case(unit, amd.MFMA(arch, f"f32_{name}"), a, b, instruction_k=k)


def product(case: Case, a: Any, b: Any, c: Any, scales: list[Any]) -> Any:
    """Runs one instruction after another over K, for every pair of rows."""
    depth = case.model.k
    a, b, d = typed(a, case.a), typed(b, case.b), typed(c, case.c)
    if depth == 64:
        a, b = (decode_uint8_to_fp6_fp4(codes, "e2m1") for codes in (a, b))
    sides = [a, b, *(codes.to(torch.uint8).view(case.model.s_type) for codes in scales)]
    sides = [
        (side[None] if index % 2 else side[:, None]).expand(10, 10, -1)
        for index, side in enumerate(sides)
    ]
    for parts in zip(*(side.chunk(K // depth, dim=-1) for side in sides), strict=True):
        d = case.model.dpa(parts[0], parts[1], d, *parts[2:])
    # Only some of the models give a NaN particular bits.
    nan = 2 ** (8 * d.itemsize - 1) - 1
    return torch.where(d.isnan(), nan, d.view(INTEGERS[d.itemsize]))


def hexadecimal(codes: Any, size: int) -> str:
    return str(codes.to(INTEGERS[size]).contiguous().numpy().tobytes().hex())


def main() -> None:
    torch.manual_seed(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    tensors = {f"{s} {kind}": operand(kind, s == "b") for kind in ELEMENTS for s in "ab"}
    tensors |= {f"c {kind}": accumulators(kind) for kind in ("tf32", "f16")}
    stored = {}
    for name, codes in tensors.items():
        element = ELEMENTS[name[2:]]
        stored[name] = {"type": element.name, "bytes": hexadecimal(codes, element.dtype.itemsize)}
    for name, kind, block in [(f"{s} {k} {b}", k, b) for k, b in FP4_SCALES for s in "ab"]:
        tensors[name] = block_scales(kind, block)
        type_name = "float8_e8m0fnu" if kind == "ue8m0" else "float8_e4m3fn"
        stored[name] = {"type": type_name, "bytes": hexadecimal(tensors[name], 1)}

    lines = []
    for case in (*mma_cases(), *warp_group_cases(), *scaled_cases(), *amd_cases()):
        names = {"a": f"a {case.a}", "b": f"b {case.b}", "c": f"c {case.c}"}
        scales = [f"{s} {case.scales[0]} {case.scales[1]}" for s in "ab"] if case.scales else []
        a, b, c = (tensors[name] for name in names.values())
        d = product(case, a, b, c, [tensors[name] for name in scales])
        line = {"unit": case.unit, "instruction_k": case.instruction_k, **names}
        lines.append(json.dumps(line | {"scales": scales or None, "d": hexadecimal(d, d.itemsize)}))

    origin = f"tensor-cores.py with mmasim {importlib.metadata.version('mmasim')}"
    tensor_lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in stored.items())
    with open(sys.argv[1], "w", encoding="utf-8") as out:
        out.write(f'{{"origin": "{origin}", "rows": 10, "k": {K},\n"tensors": {{\n')
        out.write(",\n".join(tensor_lines) + '},\n"cases": [\n' + ",\n".join(lines) + "]}\n")


if __name__ == "__main__":
    main()
