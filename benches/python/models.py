"""Times whole-model conversion beside llmcompressor, anamnesis and `cp`.

Prints one JSON line for each measurement, with the best time of its runs. Entrants that start with
"tensorbits" are ours, and "move bytes" is `cp` of the plain model and then `sync`.
A missing peer is named on standard error and left out. It needs only the standard library, and
finds the rest through:

  TENSORBITS              the program; default: target/release/tensorbits, or else on PATH
  TENSORBITS_BENCH_MODEL  a bf16 model folder; default: the cached SmolLM2-135M-Instruct
  LLMCOMPRESSOR_PYTHON    an interpreter that has llmcompressor; default: this one
  ANAMNESIS               the program; default: on PATH
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# Each scheme, with llmcompressor's name for it.
SCHEMES = {
    "mxfp4": "MXFP4A16",
    "mxfp6": "MXFP6A16",
    "mxfp8": "MXFP8A16",
    "nvfp4": "NVFP4A16",
    "fp8_tensor": "FP8",
    "fp8_channel": "FP8_DYNAMIC",
    "fp8_block": "FP8_BLOCK",
    "int4": "W4A16",
    "int8": "W8A8",
}
ANAMNESIS_READS = ["nvfp4", "fp8_tensor", "fp8_channel", "fp8_block"]
# Run in the peer's interpreter. Its imports are not timed.
LLMCOMPRESSOR = """
import json, sys, time
from compressed_tensors.entrypoints.convert import FP8BlockDequantizer
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import model_free_ptq
source, output, name, ignore, decode_first = sys.argv[1:]
ignore = json.loads(ignore)
decoder = FP8BlockDequantizer(targets=["re:.*_proj$"]) if decode_first else None
scheme = preset_name_to_scheme(name, ["Linear"])
scheme.input_activations = None
start = time.perf_counter()
model_free_ptq(source, output, scheme=scheme, ignore=ignore, device="cpu", converter=decoder)
print(time.perf_counter() - start)
"""


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def timed(*command: str | Path) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        run(*command)
        return time.perf_counter() - start

    return seconds


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def race(
    work: str, values: int, output: Path, runs: int, entrants: dict[str, Callable[[], float]]
) -> None:
    """Entrants take turns, so that a change in the machine's speed touches all alike."""
    best = dict.fromkeys(entrants, math.inf)
    os.sync()
    for turn in range(runs):
        for name, seconds in entrants.items():
            if turn == 0 or best[name] < 1:
                best[name] = min(best[name], seconds())
                remove(output)
                os.sync()
    for name, time_taken in best.items():
        line = {"work": work, "entrant": name, "seconds": round(time_taken, 6), "values": values}
        print(json.dumps(line), flush=True)


def read_header(file: Path) -> tuple[dict[str, Any], int]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        return json.loads(stream.read(length)), 8 + length


def write_model(folder: Path, config: dict[str, Any], header: dict[str, Any], data: bytes) -> None:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, data])


def reshape_for_tiles(source: Path, folder: Path) -> None:
    """The same bytes in matrices whose sides are multiples of 128, as fp8_block and int4 need."""
    file = source / "model.safetensors"
    header, start = read_header(file)
    for name, entry in header.items():
        if name.endswith("_proj.weight") and any(side % 128 for side in entry["shape"]):
            count = math.prod(entry["shape"])
            heights = [rows for rows in (64, *range(128, 1025, 128)) if count % (rows * 128) == 0]
            rows = max(heights, default=32)
            entry["shape"] = [rows, count // rows]
    config = json.loads((source / "config.json").read_text())
    write_model(folder, config, header, file.read_bytes()[start:])


def rename_for_anamnesis(source: Path, folder: Path, scheme: str) -> None:
    """The same work under the names that anamnesis knows: ModelOpt's and DeepSeek's."""
    file = source / "model.safetensors"
    header, start = read_header(file)
    data = bytearray(file.read_bytes()[start:])
    renamed = {}
    for name, entry in header.items():
        if name.endswith("_global_scale"):
            divisor = memoryview(data)[slice(*entry["data_offsets"])].cast("f")
            divisor[0] = 1 / divisor[0]
            entry["shape"] = []
        name = name.replace("_global_scale", "_scale_2").removesuffix("_packed")
        renamed[name + "_inv" * (scheme == "fp8_block" and name.endswith("_scale"))] = entry
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = {
        "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        "fp8_block": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    }.get(scheme, config["quantization_config"])
    write_model(folder, config, renamed, bytes(data))


def bf16_bits(file: Path, name: str) -> list[int]:
    """With -0 as +0, since anamnesis drops that sign."""
    header, start = read_header(file)
    first, end = header[name]["data_offsets"]
    with file.open("rb") as stream:
        stream.seek(start + first)
        return [bits * (bits != 0x8000) for bits in memoryview(stream.read(end - first)).cast("H")]


def kept_modules(report: dict[str, Any]) -> str:
    return json.dumps(["lm_head"] + [t["name"].removesuffix(".weight") for t in report["kept"]])


def bench(scheme: str, source: Path, scratch: Path, runs: int, programs: dict[str, str]) -> None:
    ours, output, quantized = programs["tensorbits"], scratch / "output", scratch / "quantized"
    report = json.loads(run(ours, "quantize", source, quantized, "--to", scheme, "--json"))
    if not report["sqnr_db"] > 15:
        sys.exit(f"{scheme} has an SQNR of {report['sqnr_db']} dB")
    copy = timed("sh", "-c", 'cp -R "$0" "$1" && sync "$1"/* "$1"', source, output)
    entrants = {"tensorbits": timed(ours, "quantize", source, output, "--to", scheme)}
    if report["rule"] == "search":
        rule = "floor" if scheme.startswith("mx") else "max"
        entrants[f"tensorbits {rule}"] = timed(
            ours, "quantize", source, output, "--to", scheme, "--scale", rule
        )
    if python := programs.get("llmcompressor"):
        arguments = (source, output, SCHEMES[scheme], kept_modules(report), "")
        entrants["llmcompressor"] = lambda: float(
            run(python, "-c", LLMCOMPRESSOR, *arguments).split()[-1]
        )
    race(
        f"quantise model {scheme}", report["weights"], output, runs, entrants | {"move bytes": copy}
    )

    entrants = {}
    if (anamnesis := programs.get("anamnesis")) and scheme in ANAMNESIS_READS:
        rename_for_anamnesis(quantized, scratch / "renamed", scheme)
        remove(quantized)
        (scratch / "renamed").rename(quantized)
        entrants["anamnesis"] = timed(
            anamnesis, "remember", quantized / "model.safetensors", "-o", output
        )
        entrants["anamnesis"]()
        run(ours, "dequantize", quantized, scratch / "plain")
        name = report["quantized"][0]["name"]
        if bf16_bits(output, name) != bf16_bits(scratch / "plain/model.safetensors", name):
            sys.exit(f"tensorbits and anamnesis decode {name} from {scheme} differently")
        remove(output)
        remove(scratch / "plain")
    entrants |= {"tensorbits": timed(ours, "dequantize", quantized, output), "move bytes": copy}
    race(f"dequantise model {scheme}", report["weights"], output, runs, entrants)
    remove(quantized)


def bench_one_pass(source: Path, scratch: Path, runs: int, programs: dict[str, str]) -> None:
    """From a model that is published in FP8 tiles to NVFP4, with no plain copy between."""
    ours, output, published = programs["tensorbits"], scratch / "output", scratch / "published"
    report = json.loads(run(ours, "quantize", source, published, "--to", "fp8_block", "--json"))
    rename_for_anamnesis(published, scratch / "deepseek", "fp8_block")
    remove(published)
    (scratch / "deepseek").rename(published)
    entrants = {"tensorbits": timed(ours, "quantize", published, output, "--to", "nvfp4")}
    if python := programs.get("llmcompressor"):
        arguments = (published, output, SCHEMES["nvfp4"], kept_modules(report), "decode first")
        entrants["llmcompressor"] = lambda: float(
            run(python, "-c", LLMCOMPRESSOR, *arguments).split()[-1]
        )
    race("convert model fp8_block to nvfp4", report["weights"], output, runs, entrants)


def find_programs() -> dict[str, str]:
    built = ROOT / "target/release/tensorbits"
    python = shutil.which(os.environ.get("LLMCOMPRESSOR_PYTHON", sys.executable))
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('llmcompressor'))"
    has_peer = python and subprocess.run([python, "-c", probe], check=False).returncode == 0
    found = {
        "tensorbits": shutil.which(os.environ.get("TENSORBITS", str(built)))
        or shutil.which("tensorbits"),
        "llmcompressor": python if has_peer else None,
        "anamnesis": shutil.which(os.environ.get("ANAMNESIS", "anamnesis")),
    }
    for name, variable in [("llmcompressor", "LLMCOMPRESSOR_PYTHON"), ("anamnesis", "ANAMNESIS")]:
        if not found[name]:
            print(f"missing peer: {name} (set {variable})", file=sys.stderr)
    if not found["tensorbits"]:
        sys.exit(
            "missing tensorbits: run `cargo build --release -p tensorbits-cli`, or set TENSORBITS"
        )
    return {name: path for name, path in found.items() if path}


def find_model() -> Path | None:
    if folder := os.environ.get("TENSORBITS_BENCH_MODEL"):
        return Path(folder)
    hub = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"), "hub")
    files = hub.glob("models--HuggingFaceTB--SmolLM2-135M-Instruct/snapshots/*/model.safetensors")
    return next((file.parent for file in files), None)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--schemes", default=",".join(SCHEMES), help="default: all")
    parser.add_argument(
        "--runs", type=int, default=7, help="of each entrant that takes under a second"
    )
    parser.add_argument(
        "--scratch", default=ROOT / "target", help="a folder on a real disk; default: target"
    )
    arguments = parser.parse_args(argv)
    model, programs = find_model(), find_programs()
    if model is None:
        print("missing model: SmolLM2-135M-Instruct (set TENSORBITS_BENCH_MODEL)", file=sys.stderr)
        return
    for scheme in arguments.schemes.split(","):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            source = Path(scratch, "source")
            if scheme in ("fp8_block", "int4"):
                reshape_for_tiles(model, source)
            else:
                source.mkdir()
                for name in ["config.json", "model.safetensors"]:
                    shutil.copyfile(model / name, source / name)
            bench(scheme, source, Path(scratch), arguments.runs, programs)
            if scheme == "fp8_block":
                bench_one_pass(source, Path(scratch), arguments.runs, programs)


if __name__ == "__main__":
    main(sys.argv[1:])
