"""Runs jobs inside one engine's environment: `worker.py ENGINE`.

Each line of standard input is a job as JSON, and is answered by one line of standard output. An
engine takes seconds to import and a job a tenth of one, so one process serves them all. Nothing
here may open a connection.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

Report = dict[str, Any]
Job = Callable[[dict[str, Any], Report, Path], None]

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
ONE_CORE = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "TORCHDYNAMO_DISABLE": "1",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",
    "TQDM_DISABLE": "1",
}


def refuse_connections(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError(f"these checks open no connections: {event} {arguments}")


def run(work: Job, job: dict[str, Any], scratch: Path) -> Report:
    report: Report = {"stage": "config"}
    start = time.process_time()
    try:
        work(job, report, scratch)
        report["stage"] = "done"
    except Exception as error:  # A loader may raise anything.
        print(job, file=sys.stderr)
        traceback.print_exc()
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename.rpartition('site-packages/')[2]}:{frame.lineno}"
        report["error"] = f"{type(error).__name__}: {str(error)[:300]} ({place})"
    report["seconds"] = round(time.process_time() - start, 2)
    return report


def main(engine: str) -> None:
    os.environ.update(OFFLINE | ONE_CORE)
    sys.addaudithook(refuse_connections)
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The engines log to standard output.
    with tempfile.TemporaryDirectory() as scratch:
        jobs = importlib.import_module(f"in_{engine}").start(Path(scratch))
        gc.freeze()  # The engine's modules are many, and need not be searched for garbage.
        for line in sys.stdin:
            job = json.loads(line)
            print(json.dumps(run(jobs[job["kind"]], job, Path(scratch))), file=output, flush=True)
    os._exit(0)  # Exit handlers would look for the GPU.


if __name__ == "__main__":
    main(sys.argv[1])
