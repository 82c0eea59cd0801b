"""Prints ../checkpoints.json: what each sample decodes to, worked out without tensorbits.

Needs numpy, ml_dtypes, torch, safetensors and compressed-tensors.
"""

import json
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from numpy.typing import NDArray
from safetensors.torch import load_file  # type: ignore[import-not-found, unused-ignore]

HERE = Path(__file__).parent
Values = NDArray[np.float32]
Tensors = dict[str, torch.Tensor]

E2M1, E2M3, E3M2 = "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"
# Each sample's packed element type, and the rows and columns that share a scale (0 for all).
SAMPLES: dict[str, tuple[str | None, int, int]] = {
    "compressed-tensors-fp8-block": (None, 128, 128),
    "compressed-tensors-fp8-dynamic": (None, 1, 0),
    "compressed-tensors-mxfp4a16": (E2M1, 1, 32),
    "compressed-tensors-mxfp6a16": (E2M3, 1, 32),
    "compressed-tensors-mxfp8": (None, 1, 32),
    "compressed-tensors-nvfp4-w4a4": (E2M1, 1, 16),
    "compressed-tensors-nvfp4a16": (E2M1, 1, 16),
    "compressed-tensors-nvfp4a16-sharded": (E2M1, 1, 16),
    "modelopt-nvfp4": (E2M1, 1, 16),
    "quark-mxfp4": (E2M1, 1, 32),
    "quark-mxfp6-e2m3": (E2M3, 1, 32),
    "quark-mxfp6-e3m2": (E3M2, 1, 32),
}


def load(sample: str) -> Tensors:
    files = sorted((HERE / sample).glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def unpack(tensor: torch.Tensor, element: str) -> Values:
    """Rows that are little-endian bit streams of `element` codes."""
    stream = np.unpackbits(tensor.view(torch.uint8).numpy(), axis=1, bitorder="little")
    bits = stream.reshape(len(stream), -1, int(element[len("float")]))
    codes = np.packbits(bits, axis=2, bitorder="little")[..., 0]
    return np.asarray(codes.view(getattr(ml_dtypes, element)), dtype=np.float32)


def decode(tensors: Tensors, weight: str, element: str | None, rows: int, columns: int) -> Values:
    codes = tensors[weight] if weight in tensors else tensors[f"{weight}_packed"]
    values = unpack(codes, element or "float8_e4m3fn")
    stored = tensors[f"{weight}_scale"]
    scales = (
        unpack(stored, "float8_e8m0fnu") if stored.dtype == torch.uint8 else stored.float().numpy()
    )
    if (divisor := tensors.get(f"{weight}_global_scale")) is not None:
        scales = scales / divisor.numpy()
    if (multiplier := tensors.get(f"{weight}_scale_2")) is not None:
        scales = scales * multiplier.numpy()
    height, width = values.shape
    return values * scales.repeat(rows, 0).repeat(columns or width, 1)[:height, :width]


def makers_bf16(sample: str, tensors: Tensors, weight: str) -> bytes:
    config = json.loads((HERE / sample / "config.json").read_text())["quantization_config"]
    [group] = config["config_groups"].values()
    parts = {n.rpartition(".")[2]: t for n, t in tensors.items() if n.startswith(weight)}
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    decoded = compressor.decompress(parts, QuantizationScheme.model_validate(group))["weight"]
    return bytes(decoded.to(torch.bfloat16).view(torch.uint8).numpy())


def checksum(values: Values) -> int:
    """All NaNs count as one."""
    return zlib.crc32(np.where(np.isnan(values), np.float32("nan"), values).astype("<f4").tobytes())


def main() -> None:
    decoded = []
    for sample, layout in SAMPLES.items():
        tensors = load(sample)
        weights = [name.removesuffix("_scale") for name in tensors if name.endswith("weight_scale")]
        sums = {weight: checksum(decode(tensors, weight, *layout)) for weight in weights}
        decoded.append({"sample": sample, "dtype": "float32", "crc32": sums})
        if sample.startswith("compressed-tensors") and "a16" in sample:
            sums = {weight: zlib.crc32(makers_bf16(sample, tensors, weight)) for weight in weights}
            decoded.append({"sample": sample, "dtype": "bfloat16", "crc32": sums})
    narrow = load("safetensors-dtypes").items()
    sums = {name: checksum(unpack(tensor, name.removesuffix("_x2"))) for name, tensor in narrow}
    sample = "safetensors-dtypes/all-bytes.safetensors"
    decoded.append({"sample": sample, "dtype": "float32", "crc32": sums})

    # What quantising the source must share with a maker's output.
    quantized = [
        {"sample": sample, "scheme": scheme, "rule": rule, "same": same}
        for sample, scheme, rule, same in [
            ("compressed-tensors-mxfp4a16", "mxfp4", "even", ["layout", "values"]),
            ("compressed-tensors-mxfp6a16", "mxfp6", "even", ["layout", "values"]),
            ("compressed-tensors-mxfp8", "mxfp8", "even", ["layout"]),
            ("compressed-tensors-nvfp4a16", "nvfp4", "max", ["layout"]),
            ("compressed-tensors-fp8-dynamic", "fp8_channel", "max", ["layout", "scales"]),
            ("compressed-tensors-fp8-block", "fp8_block", "max", ["layout", "scales"]),
            ("quark-mxfp4", "mxfp4", "even", ["values"]),
            ("quark-mxfp6-e2m3", "mxfp6", "even", ["values"]),
            ("modelopt-nvfp4", "nvfp4", "max", ["modelopt_codes"]),
        ]
    ]
    print(json.dumps({"decoded": decoded, "quantized": quantized}, indent=1, sort_keys=True))


if __name__ == "__main__":
    main()
