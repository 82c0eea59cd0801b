"""Starts the workers, and remembers their answers by what they were given."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import LifoQueue
from typing import Any

from worker import Report

HERE = Path(__file__).parent
ENGINES = ["transformers", "vllm", "sglang"]


def digest(*parts: object) -> str:
    """A hash of values, and of the configs and weights of the folders among them."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for file in [part / "config.json", *sorted(part.glob("*.safetensors"))]:
                total.update(file.name.encode() + file.read_bytes())
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:24]


class Loader:
    """One engine. Its workers start when the cache first lacks an answer."""

    def __init__(self, engine: str, environment: Path, work: Path, workers: int = 1) -> None:
        self.engine = engine
        self.python = environment / "bin/python"
        self.cache = work / "answers" / engine
        self.cache.mkdir(parents=True, exist_ok=True)
        self.log = work / f"{engine}.log"
        # Threads prepare the next cases while the workers are busy.
        self.pool = ThreadPoolExecutor(workers + 3)
        self.idle: LifoQueue[subprocess.Popen[str] | None] = LifoQueue()
        for _ in range(workers):
            self.idle.put(None)
        installed = environment.glob("lib/*/site-packages/*.dist-info")
        self.packages = digest(sorted(package.name for package in installed))

    def answer_to(self, key: str) -> Path:
        return self.cache / f"{digest(key, self.packages)}.json"

    def knows(self, key: str) -> bool:
        return self.answer_to(key).exists()

    def ask(self, key: str, job: dict[str, Any]) -> Report:
        """The answer to `job`. `key` must change with everything that the answer depends on."""
        answer = self.answer_to(key)
        if not answer.exists():
            unfinished = answer.with_suffix(f".{threading.get_ident()}")
            unfinished.write_text(self.run(job))
            unfinished.replace(answer)
        return dict(json.loads(answer.read_text()))

    def run(self, job: dict[str, Any], may_retry: bool = True) -> str:
        process = self.idle.get() or self.start()
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(job, default=str), file=process.stdin, flush=True)
        line = process.stdout.readline()
        self.idle.put(process if line else None)
        if line:
            return line
        if may_retry:  # What an earlier job left behind may have ended the worker.
            return self.run(job, may_retry=False)
        if job["kind"] != "load":
            raise SystemExit(f"the worker for {self.engine} ended at {job}; see {self.log}")
        return json.dumps({"stage": "load", "error": f"status {process.wait()}"})

    def start(self) -> "subprocess.Popen[str]":
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        return subprocess.Popen(
            [self.python, HERE / "worker.py", self.engine],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log.open("a"),
            env=environment,
            text=True,
        )
