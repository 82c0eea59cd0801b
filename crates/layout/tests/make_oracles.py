"""Writes oracles.json: what outside tools say about fragments, CuTe layouts and bank conflicts.

    pip install tensor-layouts==0.3.2 nvidia-cutlass==4.2.0.0 amd-aiter==0.1.7.post2.dev18 torch
    python crates/layout/tests/make_oracles.py

A list of numbers is kept as its digest: from 0, h = (h * 1000003 + number + 1) % (2^31 - 1).
"""

import ast
import importlib.util
import itertools
import json
import math
import random
from pathlib import Path

import pycute
import tensor_layouts
import torch
from tensor_layouts import analysis, atoms_nv

ORIGIN = (
    "Generated for this project by make_oracles.py, with tensor-layouts 0.3.2, the pycute of "
    "nvidia-cutlass 4.2.0.0 and the shuffles of amd-aiter 0.1.7.post2.dev18. The A of wgmma and "
    "the FP4 mma are the layouts in the headers of CUTLASS 4.5.0. AMD's fragments are the formulas "
    "that ROCm/amd_matrix_instruction_calculator prints. Nothing was checked on hardware."
)

ATOMS = {
    "mma_m8n8k4_f64": "SM80_8x8x4_F64F64F64F64_TN",
    "mma_m8n8k16_i8": "SM80_8x8x16_S32S8S8S32_TN",
    "mma_m16n8k4_tf32": "SM80_16x8x4_F32TF32TF32F32_TN",
    "mma_m16n8k4_f64": "SM90_16x8x4_F64F64F64F64_TN",
    "mma_m16n8k8_f16": "SM80_16x8x8_F32F16F16F32_TN",
    "mma_m16n8k8_bf16": "SM80_16x8x8_F32BF16BF16F32_TN",
    "mma_m16n8k8_tf32": "SM80_16x8x8_F32TF32TF32F32_TN",
    "mma_m16n8k8_f64": "SM90_16x8x8_F64F64F64F64_TN",
    "mma_m16n8k16_f16": "SM80_16x8x16_F32F16F16F32_TN",
    "mma_m16n8k16_bf16": "SM80_16x8x16_F32BF16BF16F32_TN",
    "mma_m16n8k16_i8": "SM80_16x8x16_S32S8S8S32_TN",
    "mma_m16n8k16_f64": "SM90_16x8x16_F64F64F64F64_TN",
    "mma_m16n8k32_fp8": "SM89_16x8x32_F32E4M3E4M3F32_TN",
    "mma_m16n8k32_i8": "SM80_16x8x32_S32S8S8S32_TN",
    "mma_m16n8k64_i4": "SM80_16x8x64_S32S4S4S32_TN",
}
FP4_MMA = {
    "A": (16, "((4,8),(8,2,2)):((128,1),(16,8,512))"),
    "B": (8, "((4,8),(8,2)):((64,1),(8,256))"),
    "D": (16, "((4,8),(2,2)):((32,1),(16,8))"),
}
WGMMA_A = {
    8: "((4,8,4),(2,2)):((64,1,16),(8,256))",
    16: "((4,8,4),(2,2,2)):((128,1,16),(64,8,512))",
    32: "((4,8,4),(4,2,2)):((256,1,16),(64,8,1024))",
}
WGMMA_K = {"tf32": 8, "f16": 16, "bf16": 16, "fp8": 32, "i8": 32}


def d_of_16(i, j):
    return [16 * (i // 4) + j], i % 4


def d_of_32(i, j):
    return [32 * (i // 4 % 2) + j], 4 * (i // 8) + i % 4


# M, K, and the lanes and the slot that hold A[i][k] and D[i][j].
AMD = {
    "mfma_16x16x16_f16": (16, 16, lambda i, k: ([16 * (k // 4) + i], k % 4), d_of_16),
    "mfma_32x32x8_f16": (32, 8, lambda i, k: ([32 * (k // 4) + i], k % 4), d_of_32),
    "mfma_16x16x32_fp8": (16, 32, lambda i, k: ([16 * (k // 8) + i], k % 8), d_of_16),
    "mfma_32x32x16_fp8": (32, 16, lambda i, k: ([32 * (k // 8) + i], k % 8), d_of_32),
    "wmma_rdna3_16x16x16_f16": (
        16,
        16,
        lambda i, k: ([i, i + 16], k),
        lambda i, j: ([16 * (i % 2) + j], i // 2),
    ),
    "wmma_rdna4_16x16x16_f16": (
        16,
        16,
        lambda i, k: ([16 * (k // 4 % 2) + i], 4 * (k // 8) + k % 4),
        lambda i, j: ([16 * (i // 8) + j], i % 8),
    ),
}


def digest(numbers):
    result = 0
    for number in numbers:
        result = (result * 1000003 + number + 1) % (2**31 - 1)
    return result


def cute(text):
    return pycute.Layout(*map(ast.literal_eval, str(text).split(":")))


def by_lane_and_slot(rows, layout):
    """CuTe numbers a fragment's elements column by column."""
    lanes, slots = (pycute.size(layout[mode]) for mode in range(2))
    numbers = [layout(lane, slot) for lane in range(lanes) for slot in range(slots)]
    return digest(index for number in numbers for index in (number % rows, number // rows))


def by_element(rows, columns, holders):
    held = {}
    for element in itertools.product(range(rows), range(columns)):
        lanes, slot = holders(*element)
        held.update({(lane, slot): element for lane in lanes})
    return digest(index for place in sorted(held) for index in held[place])


def fragments():
    for name, atom_name in ATOMS.items():
        atom = getattr(atoms_nv, atom_name)
        m, n, _ = atom.shape_mnk
        layouts = {"A": (m, atom.a_layout), "B": (n, atom.b_layout), "D": (m, atom.c_layout)}
        yield name, {key: by_lane_and_slot(rows, cute(it)) for key, (rows, it) in layouts.items()}
    fp4 = {key: by_lane_and_slot(rows, cute(it)) for key, (rows, it) in FP4_MMA.items()}
    yield "mma_m16n8k64_fp4", fp4
    for n in range(8, 257, 8):
        d = by_lane_and_slot(64, cute(atoms_nv.gmma_c_layout(n)))
        for element, k in WGMMA_K.items():
            if element != "i8" or n <= 32 or n % 16 == 0:
                a = by_lane_and_slot(64, cute(WGMMA_A[k]))
                yield f"wgmma_m64n{n}k{k}_{element}", {"A": a, "D": d}
    for name, (m, k, a, d) in AMD.items():
        yield name, {"A": by_element(m, k, a), "B": by_element(m, k, a), "D": by_element(m, m, d)}


def random_modes(chance, depth):
    if depth == 0 or chance.random() < 0.4:
        return chance.choice([1, 2, 2, 3, 4, 8]), chance.choice([0, 1, 2, 3, 4, 8, 16, 33, 64])
    modes = [random_modes(chance, depth - 1) for _ in range(chance.randint(1, 3))]
    return tuple(zip(*modes, strict=True))


def cute_layouts():
    chance = random.Random(1)
    for number in range(120):
        shape, stride = random_modes(chance, 3)
        layout = pycute.Layout(shape, stride)
        if pycute.size(layout) > 4096:
            continue
        dims = [pycute.size(layout[mode]) for mode in range(len(layout))]
        text = str(layout)
        swizzle = chance.choice([(1, 0, 1), (2, 1, 3), (3, 3, 3), (2, 0, -2)])
        if number % 3 == 1:
            layout = pycute.ComposedLayout(pycute.Swizzle(*swizzle), number % 5, layout)
            text = str(layout)
        elif number % 3 == 2:
            layout = pycute.ComposedLayout(pycute.Swizzle(*swizzle), 0, layout)
            other = tensor_layouts.Layout(shape, stride)
            text = str(tensor_layouts.compose(tensor_layouts.Swizzle(*swizzle), other))
        points = itertools.product(*map(range, dims))
        offsets = [layout(point if isinstance(shape, tuple) else point[0]) for point in points]
        yield {"text": text, "dims": dims, "offsets": digest(offsets)}


def bank_conflicts():
    """tensor-layouts has no phases, so it is asked only where a warp is a single one."""
    for stride, size, swizzled in itertools.product(
        [0, 1, 2, 3, 8, 24, 32, 33, 64], [1, 2, 4], [0, 1]
    ):
        layout = tensor_layouts.Layout(32, stride)
        if swizzled:
            layout = tensor_layouts.compose(tensor_layouts.Swizzle(3, 2, 3), layout)
        ways = analysis.bank_conflicts(layout, element_bytes=size)["max_ways"]
        yield {"text": str(layout), "bits": 8 * size, "ways": ways}


def aiter_function(path, name):
    """Importing aiter needs a GPU, so one function is taken out of its file."""
    package = Path(importlib.util.find_spec("aiter").origin).parent
    tree = ast.parse((package / path).read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", None) == name]
    names = {"torch": torch}
    exec(compile(tree, path, "exec"), names)
    return names[name]


def named_layouts():
    def numbered(dims):
        return torch.arange(math.prod(dims), dtype=torch.int32).view(dims)

    def case(layout, bits, dims, stored):
        """Only the first places hold elements, in the cases that have padding."""
        offsets = torch.argsort(stored.flatten()[: math.prod(dims)]).tolist()
        shape = {"layout": layout, "bits": bits, "dims": dims, "places": stored.numel()}
        return {**shape, "offsets": digest(offsets)}

    scales = aiter_function("utility/fp4_utils.py", "e8m0_shuffle")
    gate_up_scales = aiter_function("ops/shuffle.py", "shuffle_scale_a16w4")
    gate_up_weights = aiter_function("ops/shuffle.py", "shuffle_weight_a16w4")
    for dims in [[4, 96, 8], [3, 32, 16], [256, 8]]:
        yield case("amd_scales_gfx950", 8, dims, scales(numbered(dims).flatten(0, -2)))
    for dims in [[3, 96, 16], [1, 32, 8]]:
        stored = gate_up_scales(numbered(dims).flatten(0, 1), dims[0], True)
        yield case("amd_scales_gfx950_gate_up", 8, dims, stored)
    dims = [2, 96, 128]
    yield case("amd_weights_16x16_gate_up", 8, dims, gate_up_weights(numbered(dims), 16, True))
    # This aiter has no gfx1250 yet. Later ones permute the tiles like this.
    for layout, width in [("amd_scales_gfx1250", 4), ("amd_scales_gfx1250_nvfp4", 8)]:
        stored = numbered([2, 32, 24 // width, width]).permute(0, 2, 1, 3)
        yield case(layout, 8, [64, 24], stored)
    # CUTLASS's K-major atoms: 8 rows under a swizzle of byte addresses, tiled down the rows first.
    for (log, span), size in itertools.product([(1, 32), (2, 64), (3, 128)], [1, 2, 4]):
        in_bytes = pycute.Layout((24, (span // size, 2)), (span, (size, 24 * span)))
        swizzled = pycute.ComposedLayout(pycute.Swizzle(log, 4, 3), 0, in_bytes)
        dims = [24, 2 * span // size]
        offsets = [swizzled(point) // size for point in itertools.product(*map(range, dims))]
        stored = torch.argsort(torch.tensor(offsets))
        yield case(f"swizzle_{span}b", 8 * size, dims, stored)


def main():
    sections = {
        "fragments": [{"instruction": name, **operands} for name, operands in fragments()],
        "cute_layouts": list(cute_layouts()),
        "bank_conflicts": list(bank_conflicts()),
        "named_layouts": list(named_layouts()),
    }
    parts = [f'"origin":{json.dumps(ORIGIN)}']
    for name, cases in sections.items():
        lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
        parts.append(f'"{name}":[\n{lines}\n]')
    Path(__file__).with_name("oracles.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
