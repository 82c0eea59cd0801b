"""Quantises a model with calibration, here and with the peers, and measures every result in torch.

All entrants get the same 16,384 tokens, which the model sampled. The command fails if `tensorbits
evaluate` is more than 3% from torch. The peers' models are kept in the work folder for later runs.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
SCHEMES = ["nvfp4", "mxfp4", "int4_g32"]
# The schemes in which each peer is run.
PEERS = {"gptq": SCHEMES, "best": ["nvfp4"], "autoround": ["int4_g32"]}
CALIBRATION_TOKENS = 16384
SCORED_TOKENS = 4096
TOLERANCE = 0.03


def run(*command: object) -> tuple[str, float]:
    """Standard output and the seconds taken."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stderr[-2000:]}")
    return result.stdout, time.perf_counter() - start


def peer(*arguments: object) -> str:
    """The last line that peers.py prints."""
    return run(sys.executable, HERE / "peers.py", *arguments)[0].splitlines()[-1]


def make_models(arguments: argparse.Namespace) -> dict[Path, float]:
    """Each entrant's folder and seconds."""
    model = arguments.model
    work = arguments.work or Path("target/quality") / model.resolve().name
    work.mkdir(parents=True, exist_ok=True)
    text = work / "calibration.txt"
    if not text.exists():
        peer("sample", model, text)
    seconds = {}
    for scheme in arguments.schemes:
        calibration = ["--calibrate", "--text", text, "--tokens", CALIBRATION_TOKENS]
        for name, options in {"uncalibrated": [], "calibrated": calibration}.items():
            out = work / f"{name}-{scheme}"
            quantize = [arguments.program, "quantize", model, out, "--to", scheme, "--force"]
            seconds[out] = run(*quantize, *options)[1]
        for name in arguments.peers:
            if scheme in PEERS[name]:
                out = work / f"{name}-{scheme}"
                record = out.with_suffix(".seconds")
                if not record.exists():
                    record.write_text(peer(name, model, text, "--out", out, "--scheme", scheme))
                seconds[out] = float(record.read_text())
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask quality", description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("--text", type=Path, nargs="+", required=True, help="held-out texts")
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--work", type=Path, help="default: target/quality/MODEL")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    seconds = make_models(arguments)
    folders = list(seconds)
    texts = [word for text in arguments.text for word in ("--text", text)]
    options = ["--tokens", SCORED_TOKENS, "--cache", folders[0].parent / "cache"]
    lines = run(sys.executable, HERE / "kl.py", arguments.model, *folders, *texts, *options)[0]
    results = [json.loads(line) for line in lines.splitlines() if line.startswith("{")]

    names = [text.stem for text in arguments.text]
    print("| model | seconds |", " | ".join(names), "| mean KL |")
    print("|---" + "|--:" * (len(names) + 2) + "|")
    for folder, result in zip(folders, results, strict=True):
        figures = " | ".join(f"{kl:.4f}" for kl in [*result["kl"].values(), result["mean"]])
        print(f"| {folder.name} | {seconds[folder]:.1f} | {figures} |")

    evaluate = [arguments.program, "evaluate", "--json", "--tokens", SCORED_TOKENS, *texts[:2]]
    ours = json.loads(run(*evaluate, arguments.model, *folders)[0])["models"]
    pairs = zip(ours, results, strict=True)
    gap = max(abs(mine["kl"] / theirs["kl"][names[0]] - 1) for mine, theirs in pairs)
    own_seconds = run(*evaluate, arguments.model, folders[0])[1]
    peer_seconds = peer("evaluate", arguments.model, arguments.text[0], "--tokens", SCORED_TOKENS)
    print(f"\nevaluate is within {gap:.2%} of torch on {names[0]}.")
    print(
        f"For one model it takes {own_seconds:.1f} s, and transformers {float(peer_seconds):.1f} s."
    )
    if not gap <= TOLERANCE:
        raise SystemExit(f"evaluate must be within {TOLERANCE:.0%} of torch")


if __name__ == "__main__":
    main()
