"""Running tensorbits and llama.cpp's programs, which must be on the PATH."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

# The targets that llama-quantize has too.
SHARED = ["q8_0", "q6_k", "q5_1", "q5_k_m", "q5_k_s", "q5_0", "q4_1", "q4_k_m", "q4_k_s", "q4_0"]
SHARED += ["iq4_nl", "iq4_xs"]
FP4 = ["mxfp4", "nvfp4"]


def run(*command: object) -> str:
    """All that the command prints."""
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout + result.stderr


def quantize(program: Path, source: Path, output: Path, target: str, *options: object) -> Any:
    """Our report."""
    command = [program, "quantize", source, output, "--to", target, "--force", "--json", *options]
    return json.JSONDecoder().raw_decode(run(*command))[0]


def our_types(program: Path, source: Path, target: str, imatrix: Path | None) -> dict[str, str]:
    """The type of each tensor that we would quantise."""
    options = ["--statistics", imatrix] if imatrix else []
    report = quantize(program, source, source.with_suffix(".no"), target, "--dry-run", *options)
    usual = re.sub("_[sm]$", "", target)
    return {
        re.sub(r"\.\d+$", "", tensor["name"]): tensor.get("scheme") or usual
        for tensor in report["quantized"]
    }


def their_types(source: Path, target: str, imatrix: Path | None) -> dict[str, str]:
    """The type of each tensor that llama-quantize would quantise."""
    options = ["--imatrix", imatrix] if imatrix else []
    log = run("llama-quantize", "--dry-run", *options, source, target)
    found = re.findall(r"^\[ *\d+/ *\d+\] (\S+) .* MiB \((i?q\w+)\)", log, re.MULTILINE)
    return {name: kind.lower() for name, kind in found}


def save_logits(model: Path, text: Path, logits: Path, *options: object) -> None:
    run("llama-perplexity", "-m", model, "-f", text, "--kl-divergence-base", logits, *options)


def kl(model: Path, logits: Path, chunks: int, *options: object) -> tuple[float, float]:
    """The mean KL divergence from the model that gave `logits`, and its standard error."""
    command = ["llama-perplexity", "-m", model, "--kl-divergence-base", logits, "--kl-divergence"]
    # On a busy machine it can exit before its logging thread has printed all, so the running
    # figures of the last chunk are read and not the summary.
    for _ in range(10):
        log = run(*command, *options)
        if found := re.search(rf"^ *{chunks}(?: +(\S+) ± +(\S+)){{3}}", log, re.MULTILINE):
            return float(found[1]), float(found[2])
    raise SystemExit(f"llama-perplexity gave no KL for {model}:\n{log[-2000:]}")
