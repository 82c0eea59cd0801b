import os
import sys
import threading

import numpy as np
import pytest

import tensorbits
from support import E4M3, MODEL, normal, run_python, same

LARGE = normal(2048, 1024)
CALLS = {
    "encode": lambda: tensorbits.encode(LARGE, E4M3, "stochastic", seed=1),
    "decode": lambda: tensorbits.decode(LARGE.view(np.uint8), "hifloat8"),
    "quantize": lambda: tensorbits.quantize(LARGE, "nvfp4", "search").data,
    "to_layout": lambda: tensorbits.to_layout(LARGE, "fractal_nz", c0=8),
}


@pytest.fixture(autouse=True)
def _restore_thread_count():
    before = tensorbits.get_num_threads()
    yield
    tensorbits.set_num_threads(before)


@pytest.mark.parametrize("name", CALLS)
def test_results_do_not_depend_on_the_thread_count(name):
    tensorbits.set_num_threads(1)
    expected = CALLS[name]()
    for count in (2, 5):
        tensorbits.set_num_threads(count)
        assert tensorbits.get_num_threads() == count
        same(CALLS[name](), expected)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("count", [1, 2])
def test_other_python_threads_run_meanwhile(name, count):
    tensorbits.set_num_threads(count)
    CALLS[name]()
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), ran.set()))
    interval = sys.getswitchinterval()
    # Now the lock changes hands only when it is given up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        ran_meanwhile = any(CALLS[name]().size and ran.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert ran_meanwhile


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_threads_start_only_for_large_work():
    script = """
        import os
        os.environ["RAYON_NUM_THREADS"] = "3"
        import numpy as np
        before = len(os.listdir("/proc/self/task"))
        import tensorbits
        for count in (100, 2**21):
            tensorbits.encode(np.zeros(count), "fp6")
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(script).split() == ["0", "3"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("parent_threads", [1, 3])
def test_forked_children_work_while_the_parent_does(parent_threads, tmp_path):
    script = """
        import multiprocessing, os, sys, threading
        import numpy as np
        import tensorbits

        values = np.random.default_rng(0).standard_normal((1024, 1024), dtype=np.float32)

        def work(threads):
            if threads:
                tensorbits.set_num_threads(threads)
            q = tensorbits.quantize(values, "mxfp4")
            blocked = tensorbits.to_layout(values, "fractal_nz", c0=8)
            target = f"{sys.argv[2]}/{os.getpid()}"
            report = tensorbits.quantize_checkpoint(sys.argv[1], target, "mxfp4", force=True)
            return q, blocked.tobytes(), report

        def draw(_):
            return tensorbits.encode(values[0], "fp6", "stochastic").tobytes()

        expected, stop = work(int(sys.argv[3])), threading.Event()

        def keep_busy():
            while not stop.is_set():
                tensorbits.quantize(values, "nvfp4")

        busy = threading.Thread(target=keep_busy)
        busy.start()
        try:
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                assert pool.map_async(work, [None, None, 1, 2], 1).get(200) == [expected] * 4
                assert len(set(pool.map(draw, range(4), 1))) == 4
        finally:
            stop.set()
    """
    run_python(script, MODEL, tmp_path, parent_threads)
