"""Writes the samples in this folder with the makers' own tools, and what those decode them to.

Needs llmcompressor and comfy-kitchen. With the argument `reordered` it writes only the sample with
an order of groups, which needs compressed-tensors 0.18: later versions have dropped that.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
LAYER = "model.layers.0.mlp.down_proj"


def weight(rows: int, columns: int) -> Any:
    torch.manual_seed(0)
    return ((torch.randn(rows, columns) + 0.3) * torch.rand(rows, 1)).bfloat16()


def save_decoded(name: str, decoded: Any) -> None:
    plain = {f"{LAYER}.weight": decoded.bfloat16().contiguous()}
    save_file(plain, HERE / f"{name}.decoded.safetensors")


def decode_compressed(name: str) -> None:
    config = json.loads((HERE / name / "config.json").read_text())["quantization_config"]
    [group] = config["config_groups"].values()
    stored = load_file(HERE / name / "model.safetensors")
    parts = {key.rpartition(".")[2]: tensor for key, tensor in stored.items()}
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    save_decoded(name, compressor.decompress(parts, QuantizationScheme(**group))["weight"])


def llmcompressor_samples() -> None:
    from llmcompressor import model_free_ptq

    with tempfile.TemporaryDirectory() as source:
        save_file({f"{LAYER}.weight": weight(20, 256)}, f"{source}/model.safetensors")
        Path(source, "config.json").write_text('{"model_type": "llama", "dtype": "bfloat16"}')
        for scheme in ["W4A16", "W4A16_ASYM", "W8A8", "W8A16"]:
            model_free_ptq(source, HERE / scheme.lower(), scheme=scheme, device="cpu")
            decode_compressed(scheme.lower())


def reordered_sample() -> None:
    weights = {"num_bits": 4, "group_size": 64, "symmetric": False, "actorder": "group"}
    group = {"targets": ["Linear"], "weights": weights}
    parts = {
        "weight": weight(20, 256),
        "weight_scale": (torch.rand(20, 4) / 4 + 0.1).bfloat16(),
        "weight_zero_point": torch.randint(-3, 3, (20, 4), dtype=torch.int8),
        "weight_g_idx": (torch.randperm(256) // 64).int(),
    }
    compressor = BaseCompressor.get_value_from_registry("pack-quantized")
    stored = compressor.compress(parts, QuantizationScheme(**group))
    stated = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    config = {"quantization_config": stated | {"config_groups": {"group_0": group}}}
    (HERE / "reordered").mkdir(exist_ok=True)
    (HERE / "reordered/config.json").write_text(json.dumps(config))
    save_file({f"{LAYER}.{k}": v for k, v in stored.items()}, HERE / "reordered/model.safetensors")
    decode_compressed("reordered")


def comfy_samples() -> None:
    from comfy_kitchen.tensor import get_layout_class

    for name in ["nvfp4", "mxfp8"]:
        layout = get_layout_class(f"TensorCore{name.upper()}Layout")
        codes, params = layout.quantize(weight(160, 96))
        mark = torch.tensor(list(json.dumps({"format": name}).encode()), dtype=torch.uint8)
        parts = {"weight": codes, "weight_scale": params.scale, "comfy_quant": mark}
        if name == "nvfp4":
            parts |= {"weight_scale": params.block_scale, "weight_scale_2": params.scale}
        save_file({f"{LAYER}.{k}": v for k, v in parts.items()}, HERE / f"comfyui-{name}")
        save_decoded(f"comfyui-{name}", layout.dequantize(codes, params))


if sys.argv[1:] == ["reordered"]:
    reordered_sample()
else:
    llmcompressor_samples()
    comfy_samples()
