"""Times a million offsets of a swizzled tile, beside pycute and tensor-layouts if they are there.

pip install nvidia-cutlass tensor-layouts
python benches/python/indexes.py
"""

import importlib
import importlib.util
import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np

from tensorbits.graph import Mapping

SIDE = 1024


def peers() -> Iterator[tuple[str, Callable[[tuple[int, int]], int]]]:
    if importlib.util.find_spec("pycute"):
        cute = importlib.import_module("pycute")
        plain = cute.Layout((SIDE, SIDE), (SIDE, 1))
        yield "pycute", cute.ComposedLayout(cute.Swizzle(3, 3, 3), 0, plain)
    if importlib.util.find_spec("tensor_layouts"):
        layouts = importlib.import_module("tensor_layouts")
        plain = layouts.Layout((SIDE, SIDE), (SIDE, 1))
        yield "tensor-layouts", layouts.compose(layouts.Swizzle(3, 3, 3), plain)


def main() -> None:
    tile = Mapping.from_cute(f"Sw<3,3,3> o ({SIDE},{SIDE}):({SIDE},1)")
    rows, columns = np.indices((SIDE, SIDE)).reshape(2, -1)
    ours = min(timeit.repeat(lambda: tile(rows, columns), number=1, repeat=10))
    print(f"tensorbits      {ours * 1e3:8.1f} ms")
    points = list(zip(rows.tolist(), columns.tolist(), strict=True))
    for name, layout in peers():
        start = time.perf_counter()
        offsets = [layout(point) for point in points]
        theirs = time.perf_counter() - start
        if offsets != tile(rows, columns).tolist():
            raise SystemExit(f"{name} gives other offsets")
        print(f"{name:15} {theirs * 1e3:8.1f} ms, {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    main()
