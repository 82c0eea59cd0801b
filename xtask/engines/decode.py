"""Decodes the parameters of an engine's layers in plain torch, as their kernels read them."""

from typing import Any

import torch
from torch import Tensor

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E2M3 = torch.tensor([(m + 8 * (e > 0)) * 2.0 ** max(e, 1) / 16 for e in range(4) for m in range(8)])


def decibels(found: Tensor, wanted: Tensor) -> float:
    """The SQNR of `found`, or -100 if it has another shape or is not finite."""
    if found.shape != wanted.shape:
        return -100.0
    signal = wanted.double().square().sum().clamp(min=1e-20)
    noise = (found.double() - wanted.double()).square().sum().clamp(min=1e-30)
    return round(float((10 * (signal / noise).log10()).nan_to_num(-100, -100, -100)), 1)


def fields(words: Tensor, width: int, bits: int) -> Tensor:
    """Splits each word of `width` bits into fields, lowest first."""
    shifts = torch.arange(0, width, bits)
    return ((words.long()[..., None] >> shifts) & ((1 << bits) - 1)).flatten(-2)


def elements(codes: Tensor, columns: int) -> Tensor:
    if codes.dtype == torch.int32:
        bits = 32 * codes.shape[1] // columns
        return (fields(codes, 32, bits) - (1 << (bits - 1))).float()
    if codes.dtype != torch.uint8:
        return codes.float()
    if codes.shape[1] * 2 == columns:
        return torch.cat([E2M1, -E2M1])[fields(codes, 8, 4)]
    words = (codes.view(len(codes), -1, 3).long() << torch.tensor([0, 8, 16])).sum(-1)
    return torch.cat([E2M3, -E2M3])[fields(words, 24, 6)]


def decode(own: dict[str, Tensor], columns: int, parts: list[int], divisor: str) -> Tensor:
    """One matrix in float32. `parts` has the rows of each projection that is fused in it."""
    codes = own.get("weight_packed", own.get("weight"))
    scale = own.get("weight_scale", own.get("weight_scale_inv"))
    assert codes is not None
    if scale is None:
        return codes.float()
    if codes.dtype == torch.int32 and len(codes) != sum(parts):
        codes, scale = codes.T, scale.T  # Marlin's experts
    values = elements(codes, columns)
    scale = (scale.float() - 127).exp2() if scale.dtype == torch.uint8 else scale.float()
    if "weight_global_scale" in own:
        # The engines keep one for all parts: the greatest, or for experts the gate's.
        divisors = own["weight_global_scale"].flatten()
        scale = scale / (divisors.max() if divisor == "greatest" else divisors[0])
    if scale.ndim < 2:
        rows = torch.tensor(parts if scale.numel() == len(parts) else [len(values)])
        return values * scale.reshape(-1, 1).repeat_interleave(rows, 0)
    if len(scale) != len(values):
        scale = scale.repeat_interleave(128, 0)[: len(values)]
    return values * scale.repeat_interleave(-(-columns // scale.shape[1]), 1)[:, :columns]


def linear_weight(layer: Any) -> Tensor:
    own = {name: p.data for name, p in layer.named_parameters(recurse=False)}
    parts = getattr(layer, "output_partition_sizes", None) or [layer.output_size]
    return decode(own, layer.input_size, list(parts), "greatest")


def expert_weights(layer: Any, prefix: str, parts: list[int], columns: int) -> Tensor:
    """The stack of matrices whose parameters start with `prefix`."""
    named = layer.named_parameters(recurse=False)
    own = {name.removeprefix(prefix): p.data for name, p in named if name.startswith(prefix)}
    own = {name: p for name, p in own.items() if name.startswith("weight")}
    count = len(next(iter(own.values())))
    experts = ({name: p[expert] for name, p in own.items()} for expert in range(count))
    return torch.stack([decode(expert, columns, parts, "first") for expert in experts])
