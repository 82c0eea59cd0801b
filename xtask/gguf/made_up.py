"""GGUF files with random weights, written by the gguf package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

VOCABULARY = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
BLOCK_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
BLOCK_TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"]


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class Decoder:
    architecture: str
    layers: int = 2
    width: int = 256
    heads: int = 4
    shared_heads: int = 2
    experts: int = 0
    tied: bool = False
    fused: bool = False
    biases: bool = False

    def counts(self) -> dict[str, int]:
        """The keys under the architecture's name."""
        head = self.width // self.heads
        counts = {
            "block_count": self.layers,
            "context_length": 512,
            "embedding_length": self.width,
            "feed_forward_length": 256,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.shared_heads,
            "rope.dimension_count": head,
        }
        experts = {"expert_count": self.experts, "expert_used_count": 2}
        return counts | experts | {"expert_feed_forward_length": 256} if self.experts else counts

    def outer(self) -> dict[str, list[int]]:
        """The shapes of the tensors outside the layers."""
        table = [len(VOCABULARY), self.width]
        shapes = {"token_embd.weight": table, "output_norm.weight": [self.width]}
        return shapes if self.tied else shapes | {"output.weight": table}

    def layer(self) -> dict[str, list[int]]:
        """The shapes of the tensors in each layer."""
        width = self.width
        head = width // self.heads
        shared = head * self.shared_heads
        apart = {"q": width, "k": shared, "v": shared}
        rows = ({"qkv": sum(apart.values())} if self.fused else apart) | {"output": width}
        shapes = {f"attn_{name}.weight": [count, width] for name, count in rows.items()}
        shapes |= {"attn_norm.weight": [width], "ffn_norm.weight": [width]}
        if self.architecture.startswith("qwen3"):
            shapes |= {"attn_q_norm.weight": [head], "attn_k_norm.weight": [head]}
        for name, sides in {"gate": [256, width], "up": [256, width], "down": [width, 256]}.items():
            if self.experts:
                shapes[f"ffn_{name}_exps.weight"] = [self.experts, *sides]
                shapes["ffn_gate_inp.weight"] = [self.experts, width]
            else:
                shapes[f"ffn_{name}.weight"] = sides
            if self.biases:
                shapes |= {f"ffn_{name}.bias": sides[:1], "attn_q.bias": [width]}
        return shapes

    def shapes(self) -> dict[str, list[int]]:
        inner = self.layer().items()
        return self.outer() | {
            f"blk.{layer}.{name}": shape for layer in range(self.layers) for name, shape in inner
        }

    def write(self, path: Path, most_rows: int | None = None) -> Path:
        """With `most_rows` the model is small, and can be quantised but not run."""
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, count in self.counts().items():
            writer.add_uint32(f"{self.architecture}.{key}", count)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_layer_norm_eps(1e-5)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(VOCABULARY)
        writer.add_token_scores([0.0] * len(VOCABULARY))
        writer.add_token_types([2, 3, 3] + [6] * 256)
        random = np.random.default_rng(0)
        for name, shape in self.shapes().items():
            values = random.normal(size=shape if not most_rows else cut(shape, most_rows))
            if "norm" in name:
                writer.add_tensor(name, np.ones(shape, np.float32))
            elif len(shape) == 1 or "gate_inp" in name:
                writer.add_tensor(name, (values * 0.1).astype(np.float32))
            else:
                # Each expert has a range of its own, so that their tensor scales differ.
                ranges = np.linspace(0.5, 2, shape[0])[:, None, None] if len(shape) == 3 else 1
                writer.add_tensor(name, (values * ranges * 0.04).astype(np.float16))
        finish(writer)
        return path

    def write_imatrix(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, "")
        writer.add_type("imatrix")
        writer.add_array("imatrix.datasets", ["none"])
        writer.add_uint32("imatrix.chunk_count", 1)
        writer.add_uint32("imatrix.chunk_size", 512)
        for name, shape in self.shapes().items():
            if name.startswith("blk") and len(shape) > 1:
                matrices = shape[0] if len(shape) == 3 else 1
                writer.add_tensor(f"{name}.in_sum2", np.ones((matrices, shape[-1]), np.float32))
                writer.add_tensor(f"{name}.counts", np.full((matrices, 1), 512, np.float32))
        finish(writer)
        return path


def cut(shape: list[int], most_rows: int) -> list[int]:
    return shape if len(shape) == 1 else [*shape[:-2], min(shape[-2], most_rows), shape[-1]]


def write_blocks(path: Path, decoded: Path, rows: int) -> None:
    """A tensor of random bytes in each type, and what the gguf package decodes them to."""
    random = np.random.default_rng(0)
    writers = [gguf.GGUFWriter(file, "none") for file in (path, decoded)]
    for name in BLOCK_TYPES:
        kind = gguf.GGMLQuantizationType[name]
        block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (rows * 1024 // block_len, block_bytes), np.uint8)
        if name == "NVFP4":
            # A scale has no sign.
            blocks[:, :4] &= 0x7F
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)
        data = blocks[is_finite][: rows * 256 // block_len].reshape(rows, -1)
        writers[0].add_tensor(f"{name.lower()}.weight", data, raw_dtype=kind)
        writers[1].add_tensor(f"{name.lower()}.weight", gguf.dequantize(data, kind))
    for writer in writers:
        finish(writer)
