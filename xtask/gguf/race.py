"""Quality and speed beside llama-quantize, on a real model."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools import FP4, kl, quantize, run, save_logits

WINDOW = 512


def their_quantize(model: Path, output: Path, target: str, threads: int, *options: object) -> None:
    if target in FP4:
        # It has no preset for these, so every matrix of a layer is named.
        options = (*options, "--tensor-type", f"blk={target}")
        target = "q4_0"
    run("llama-quantize", *options, model, output, target, threads)


def quality(
    program: Path,
    model: Path,
    text: Path,
    work: Path,
    *,
    targets: list[str],
    modes: list[str],
    tokens: int,
    scored: int,
    threads: int,
    tokenizer: Path | None,
) -> None:
    """The first half of `text` calibrates, and the second is scored. llama.cpp's own results are
    kept in `work` for later runs."""
    lines = text.read_text().splitlines(keepends=True)
    seen, held_out = work / "seen.txt", work / "held-out.txt"
    seen.write_text("".join(lines[: len(lines) // 2]))
    held_out.write_text("".join(lines[len(lines) // 2 :]))
    common = ["-c", WINDOW, "-b", WINDOW, "-t", threads]
    logits, imatrix = work / f"logits-{scored}", work / f"imatrix-{tokens}.gguf"
    if not logits.exists():
        save_logits(model, held_out, logits, "--chunks", scored // WINDOW, *common)
    if not imatrix.exists() and modes != ["none"]:
        chunks = ["--chunks", tokens // WINDOW, "--no-ppl"]
        run("llama-imatrix", "-m", model, "-f", seen, "-o", imatrix, *chunks, *common)
    our_options: dict[str, list[object]] = {
        "none": [],
        "imatrix": ["--statistics", imatrix],
        "calibrate": ["--calibrate", "--text", seen, "--tokens", tokens, "--tokenizer", tokenizer],
    }
    output = work / "output.gguf"

    def measure() -> str:
        mean, error = kl(output, logits, scored // WINDOW, *common)
        return f"{mean:.5f} ± {error:.5f} | {output.stat().st_size / 1e6:.1f}"

    print("| Target | Data | KL, llama-quantize | MB | KL, tensorbits | MB | Ratio |")
    for target, mode in [(target, mode) for target in targets for mode in modes]:
        kept = work / f"{target}-{0 if mode == 'none' else tokens}-{scored}.txt"
        if not kept.exists():
            options = [] if mode == "none" else ["--imatrix", imatrix]
            their_quantize(model, output, target, threads, *options)
            kept.write_text(measure())
        theirs = kept.read_text()
        quantize(program, model, output, target, "--threads", threads, *our_options[mode])
        ours = measure()
        ratio = float(theirs.split()[0]) / float(ours.split()[0])
        print(f"| {target} | {mode} | {theirs} | {ours} | {ratio:.2f} |", flush=True)


def speed(program: Path, model: Path, work: Path, targets: list[str], threads: int) -> None:
    """Each time lasts until the output is on the disk. The model is in the page cache."""
    output = work / "output.gguf"

    def seconds(write: Callable[[], object]) -> float:
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        write()
        with output.open("rb") as file:
            os.fsync(file.fileno())
        return time.perf_counter() - start

    print(f"Copying takes {seconds(partial(shutil.copyfile, model, output)):.2f} s", flush=True)
    print("| Target | llama-quantize | tensorbits | Ratio |")
    for target in targets:
        ours = seconds(partial(quantize, program, model, output, target, "--threads", threads))
        theirs = seconds(partial(their_quantize, model, output, target, threads))
        print(f"| {target} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f} |", flush=True)
