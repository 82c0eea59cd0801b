"""One case: quantise a tiny model, load it in an engine, and judge the result."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from family import parent
from loaders import Loader, digest
from survey import LEAST_LOGITS_DB, Tiny
from worker import Report

# Errors that show a limit of these checks, which have no GPU and no speakers, and no fault.
LIMITS = (
    "NVIDIA driver",
    "CUDA error",
    "'CPU' backend",
    "symbol: cu",
    "active drivers",
    "cuBLAS",
    "spk_dict.pt",
)
# In transformers, weights are compared with the decoded model's, and differ by bf16's rounding.
LEAST_DB_OF_A_COPY = 35.0
# Elsewhere they are compared with the plain model's, and must be as near as the program measured.
MARGIN_DB = 1.5


@dataclass
class Outcome:
    """The verdict is `loads`, `fails` (with an error), `wrong` (none), `untried` or `refused`."""

    verdict: str
    # The error, or the names of what is unfilled, unconsumed, cast or different.
    evidence: list[str] = field(default_factory=list)
    has_logits: bool = False


@dataclass
class Written:
    """What `quantize` reported, or else why it refused."""

    folder: Path
    report: dict[str, Any]
    refusal: str


@dataclass
class Program:
    """The `tensorbits` under test."""

    path: Path

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.path), *map(str, arguments), "--threads", "1", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            raise SystemExit(f"{command} ended with status {done.returncode}: {done.stderr}")
        return done

    @contextmanager
    def quantize(self, source: Path, options: list[str], table: object = None) -> Iterator[Written]:
        """`table` takes the place of the program's own table of architectures."""
        with tempfile.TemporaryDirectory() as scratch:
            if table:
                Path(scratch, "table.json").write_text(json.dumps(table))
                options = [*options, "--architectures", f"{scratch}/table.json"]
            folder = Path(scratch, "quantized")
            done = self.run("quantize", source, folder, *options)
            refusal = done.stderr.strip() if done.returncode else ""
            yield Written(folder, {} if refusal else json.loads(done.stdout), refusal)

    def load(
        self, model: Tiny, written: Written, loader: Loader, with_logits: bool, **more: object
    ) -> Outcome:
        if written.refusal:
            return Outcome("refused", [written.refusal])
        engine = loader.engine
        # vLLM's pass runs in float32, and rounded weights would send a token to another expert.
        dtype = ["--dtype", "f32"] if engine == "vllm" else []
        decoded = written.folder.with_name(f"decoded-{engine}")
        logits = model.has_logits_in(engine) and (with_logits or engine == "transformers")
        # The decoded model has no quantised activations, which transformers imitates in a mix.
        if engine == "transformers" and written.report["engines"][0]["quantizes_activations"]:
            logits &= written.report["engines"][0]["gpus"] is not None
        job = {"kind": "load", "folder": written.folder, "decoded": decoded, "logits": logits}
        job |= {"weights": model.weights_in(engine), **more}
        key = digest("load", written.folder, logits, more)
        if not loader.knows(key) and (logits or engine == "transformers") and not decoded.exists():
            done = self.run("dequantize", written.folder, decoded, *dtype)
            if done.returncode:
                raise SystemExit(f"{model.name}: our own output does not decode: {done.stderr}")
        report = loader.ask(key, job)
        if engine == "transformers":
            return judge(report, model.seen[engine], LEAST_DB_OF_A_COPY)
        worst = min(tensor["sqnr_db"] for tensor in written.report["quantized"])
        return judge(report, model.seen[engine], worst - MARGIN_DB)


def judge(report: Report, plain: Report, least_db: float) -> Outcome:
    """What the plain model has too, such as a bias that no file holds, is no fault."""
    error = report.get("error", "")
    is_limit = report["stage"] == "compare" or any(text in error for text in LIMITS)
    # Where only the forward pass needs a GPU, the weights can still be judged.
    if error and not (is_limit and report["stage"] == "forward"):
        evidence = [report.get("last_tensor") or "", f"{report['stage']}: {error}"]
        return Outcome("untried" if is_limit else "fails", evidence)
    unfilled = {parent(name) for name in plain.get("unfilled", [])}
    scores = {name: score for name, score in report["weights_db"].items() if name not in unfilled}
    evidence = [*report.get("cast", []), *(name for name in scores if scores[name] < least_db)]
    for kind in ("unconsumed", "unfilled"):
        excused = {parent(name) for name in plain.get(kind, []) if name.endswith(".weight")}
        names = set(report[kind]) - set(plain.get(kind, []))
        evidence += sorted(name for name in names if parent(name) not in excused)
    if report.get("logits_db", LEAST_LOGITS_DB) < LEAST_LOGITS_DB:
        evidence.append(f"logits at {report['logits_db']} dB")
    return Outcome("wrong" if evidence else "loads", evidence, "logits_db" in report)
