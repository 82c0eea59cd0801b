"""Tries tensorbits beside llama.cpp, whose programs must be on the PATH, and the gguf package."""

import argparse
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import agreement
import race
from tools import FP4, SHARED

PARTS = {
    "agree": "decoding, mixes and running, on made-up models",
    "types": "whether MODEL gets llama-quantize's types",
    "quality": "KL by llama-perplexity, on MODEL and --text",
    "speed": "the time to quantise MODEL",
    "fixtures": "rewrite the expected values of the tests",
}
FIXTURES = Path(__file__).parents[2] / "crates/checkpoint/tests/gguf/fixtures"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask gguf", description=__doc__)
    parser.add_argument("part", choices=PARTS, help="; ".join(map(": ".join, PARTS.items())))
    parser.add_argument("model", nargs="?", type=Path, help="a BF16 or F16 GGUF file")
    parser.add_argument("--to", default=",".join(SHARED + FP4), help="targets, with commas")
    parser.add_argument("--data", default="none,imatrix", help="of none, imatrix and calibrate")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="MODEL's tokenizer.json, to calibrate")
    parser.add_argument("--tokens", type=int, default=16384, help="how many calibrate")
    parser.add_argument("--scored", type=int, default=4096, help="how many are run for the KL")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--work", type=Path, help="a folder on a real disk")
    parser.add_argument("--program", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part in ("types", "quality", "speed") and not arguments.model:
        parser.error(f"{arguments.part} needs MODEL")
    if arguments.part == "quality" and not arguments.text:
        parser.error("quality needs --text")
    if "calibrate" in arguments.data and not arguments.tokenizer:
        parser.error("calibrate needs --tokenizer")
    return arguments


def report(outcomes: Iterable[agreement.Outcome]) -> None:
    passed = []
    for claim, holds in outcomes:
        print("ok    " if holds else "FAILED", claim, flush=True)
        passed.append(holds)
    print(f"{sum(passed)} of {len(passed)} hold")
    raise SystemExit(not all(passed))


def main() -> None:
    arguments = parse()
    program, model = arguments.program, arguments.model
    if not model:
        with tempfile.TemporaryDirectory() as folder:
            if arguments.part == "fixtures":
                return agreement.write_fixtures(FIXTURES, Path(folder))
            checks = [agreement.decoding, agreement.running, agreement.mixes]
            return report(chain(*(check(program, Path(folder)) for check in checks)))
    if arguments.part == "types":
        return report(agreement.same_types(program, model, None))
    work = arguments.work or Path("target/gguf") / model.stem
    work.mkdir(parents=True, exist_ok=True)
    targets = arguments.to.split(",")
    if arguments.part == "speed":
        return race.speed(program, model, work, targets, arguments.threads)
    return race.quality(
        program,
        model,
        arguments.text,
        work,
        targets=targets,
        modes=arguments.data.split(","),
        tokens=arguments.tokens,
        scored=arguments.scored,
        threads=arguments.threads,
        tokenizer=arguments.tokenizer,
    )


if __name__ == "__main__":
    main()
