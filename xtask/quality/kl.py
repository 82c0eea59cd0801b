"""What `tensorbits evaluate` measures, in torch: the KL divergence of models from an original."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig


def load(folder: Path) -> Any:
    """The model with its weights decoded to f32 by transformers and compressed-tensors."""
    options = {}
    if hasattr(AutoConfig.from_pretrained(folder), "quantization_config"):
        options["quantization_config"] = CompressedTensorsConfig(run_compressed=False)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options).float()


def windows_of(original: Path, text: Path, tokens: int, window: int) -> list[torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(original)
    ids = tokenizer(text.read_text(encoding="utf-8"), add_special_tokens=False).input_ids
    return list(torch.tensor(ids[:tokens]).split(window))


def log_probabilities(model: Any, window: torch.Tensor) -> torch.Tensor:
    return model(window[None], use_cache=False).logits[0].log_softmax(-1)


def reference(original: Path, windows: list[torch.Tensor], cache: Path) -> torch.Tensor:
    """The original's log-probabilities from f32 products, kept on disk as f16."""
    key = repr([str(original.resolve()), [window.tolist() for window in windows]])
    file = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.pt"
    if not file.exists():
        model = load(original)
        cache.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(".partial")
        torch.save(torch.cat([log_probabilities(model, w).half() for w in windows]), partial)
        partial.rename(file)
    return torch.load(file, mmap=True)


def divergence(model: Any, windows: list[torch.Tensor], expected: torch.Tensor) -> float:
    total = 0.0
    for window, rows in zip(windows, expected.split([len(w) for w in windows]), strict=True):
        logits = model(window[None], use_cache=False).logits[0]
        # A few rows at a time stay in the cache.
        for want, got in zip(rows.split(4), logits.split(4), strict=True):
            want = want.float().log_softmax(-1)
            total += float((want.exp() * (want - got.log_softmax(-1))).sum())
    return total / len(expected)


def main() -> None:
    torch.set_grad_enabled(False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--text", type=Path, action="append", required=True)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--window", type=int, default=512)
    parser.add_argument("--cache", type=Path, required=True, help="for the original's results")
    parser.add_argument("--exact", action="store_true", help="f32 products for the models too")
    arguments = parser.parse_args()

    texts = {}
    for text in arguments.text:
        windows = windows_of(arguments.original, text, arguments.tokens, arguments.window)
        texts[text.stem] = (windows, reference(arguments.original, windows, arguments.cache))
    if not arguments.exact:
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    for folder in arguments.models:
        model = load(folder)
        kl = {name: divergence(model, *text) for name, text in texts.items()}
        mean = sum(kl.values()) / len(kl)
        print(json.dumps({"model": str(folder), "mean": mean, "kl": kl}), flush=True)


if __name__ == "__main__":
    main()
