"""Times the exact tensor-core product beside torch's float64 product and MMA-Sim, on one thread.

Prints one JSON line for each measurement, as arrays.py does. It needs torch. MMA-Sim takes part if
mmasim is installed: it is timed on one 128 by 256 tile of the result, and its time is scaled up.
"""

import importlib
import importlib.util
import json
import time
from collections.abc import Iterator
from typing import Any

import torch

import tensorbits
from races.timing import Entrant, Race, best_times

SIDE = 1024
TILE_ROWS, TILE_COLUMNS = 128, 256
# The unit, the operands, and MMA-Sim's class, GPU and instruction.
PRODUCTS = [
    ("sm90_wgmma", "float8_e4m3fn", "WGMMA", "Hopper", "m64n256k32.f32.e4m3.e4m3"),
    ("sm90_wgmma", "bfloat16", "WGMMA", "Hopper", "m64n256k16.f32.bf16.bf16"),
    (
        "sm100_tcgen05",
        "nvfp4",
        "TCGen05MMABlockScale",
        "Blackwell",
        "m128n256k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3",
    ),
]


def encoded(values: Any, name: str) -> Any:
    if name in tensorbits.SCHEMES:
        return tensorbits.quantize(values, name, tensor_scale=1)
    return values.to(getattr(torch, name))


def parts_of(operand: Any) -> list[Any]:
    """The elements, and any scales, as MMA-Sim takes them."""
    if not isinstance(operand, tensorbits.Quantized):
        return [operand]
    scales = torch.from_numpy(operand.scales).view(torch.float8_e4m3fn)
    return [torch.from_numpy(operand.data), scales]


def simulate(instruction: Any, a: Any, b: Any) -> Any:
    """MMA-Sim's result for the first tile, one instruction at a time."""
    steps = SIDE // instruction.k
    results = []
    for first in range(0, TILE_ROWS, instruction.m):
        rows = [part[first : first + instruction.m].chunk(steps, 1) for part in parts_of(a)]
        columns = [part[:TILE_COLUMNS].T.chunk(steps) for part in parts_of(b)]
        d = torch.zeros(instruction.m, TILE_COLUMNS)
        for step in range(steps):
            scales = [side[1][step] for side in (rows, columns) if len(side) > 1]
            d = instruction(rows[0][step], columns[0][step], d, *scales)
        results.append(d)
    return torch.cat(results)


def measure(unit: str, name: str, kind: str, *instruction: str) -> dict[str, float]:
    x, y = torch.randn(2, SIDE, SIDE, dtype=torch.float64)
    a, b = encoded(x, name), encoded(y, name)

    def is_right(d: Any) -> bool:
        return bool(tensorbits.check_mma(d, a, b, unit=unit).worst_ratio < 1)

    def entrants() -> Iterator[Entrant]:
        yield Entrant("tensorbits", lambda: tensorbits.mma(a, b, unit=unit), is_right)
        yield Entrant("torch float64", lambda: x @ y.T, None)

    times = best_times(Race(name, SIDE**3, entrants))
    if importlib.util.find_spec("mmasim"):
        model = getattr(importlib.import_module("mmasim.nv_ptx"), kind)(*instruction)
        start = time.perf_counter()
        tile = simulate(model, a, b)
        times["mmasim"] = (time.perf_counter() - start) * SIDE**2 / tile.numel()
        ours = tensorbits.mma(a, b, unit=unit)[:TILE_ROWS, :TILE_COLUMNS]
        tensorbits.diff(ours, tile).assert_equal()
    return times


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tensorbits.set_num_threads(1)
    for unit, name, *model in PRODUCTS:
        for entrant, seconds in measure(unit, name, *model).items():
            line = {"work": f"mma, {name} on {unit}, {SIDE}³", "entrant": entrant}
            print(json.dumps(line | {"seconds": seconds, "values": SIDE**3}), flush=True)


if __name__ == "__main__":
    main()
