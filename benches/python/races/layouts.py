"""Layout conversions. Without padding each is a reshape and a transpose to NumPy and torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

import tensorbits
from races import peers
from races.memory import Array, aligned, buffer, copy, normal, same_bytes
from races.timing import Entrant, Race, at_each_size


@dataclass
class Case:
    source: str
    layout: str
    dtype: str
    # From the plain shape, the dims into which the layout splits it, and then their stored order.
    split: Callable[..., tuple[int, ...]]
    order: tuple[int, ...]

    def shape(self, count: int) -> tuple[int, ...]:
        if self.source == "nd":
            return normal(count).shape
        is_small = count < 1 << 20
        if self.layout == "fractal_z":
            return (64, 64, 4, 4) if is_small else (2048, 1024, 4, 4)
        return (1, 64, 32, 32) if is_small else (32, 256, 64, 64)


CASES = [
    Case("nd", "fractal_nz", "float16", lambda n, c: (n // 16, 16, c // 16, 16), (2, 0, 1, 3)),
    Case("nd", "fractal_nz", "uint8", lambda n, c: (n // 16, 16, c // 32, 32), (2, 0, 1, 3)),
    Case("nchw", "nc1hwc0", "float16", lambda n, c, h, w: (n, c // 16, 16, h * w), (0, 1, 3, 2)),
    Case("nchw", "nhwc", "float16", lambda n, c, h, w: (n, c, h * w), (0, 2, 1)),
    Case("nchw", "fractal_z", "float16", lambda n, c, h, w: (n, c // 16, 16, h * w), (1, 3, 0, 2)),
    Case(
        "nd",
        "nvidia_scales_128x4",
        "uint8",
        lambda r, c: (r // 128, 4, 32, c // 4, 4),
        (0, 3, 2, 1, 4),
    ),
    Case(
        "nd",
        "amd_scales_gfx950",
        "uint8",
        lambda r, c: (r // 32, 2, 16, c // 8, 2, 4),
        (0, 3, 5, 2, 4, 1),
    ),
    Case("nd", "amd_weights_16x16", "uint8", lambda r, c: (r // 16, 16, c // 16, 16), (0, 2, 1, 3)),
]


def races() -> Iterator[Race]:
    for case in CASES:
        work = f"layout {case.dtype} {case.source} to {case.layout}"
        yield from at_each_size(work, partial(converters, case))
    for case in (CASES[0], CASES[2]):
        work = f"layout {case.dtype} {case.layout} to {case.source}"
        yield from at_each_size(work, partial(restorers, case))


@lru_cache(maxsize=1)
def inputs(shape: tuple[int, ...], dtype: str) -> Array:
    return aligned(np.random.default_rng(1).integers(0, 256, shape, np.uint8).astype(dtype))


def converters(case: Case, count: int, allocate: bool) -> Iterator[Entrant]:
    plain = inputs(case.shape(count), case.dtype)
    split = plain.reshape(case.split(*plain.shape))
    expected = split.transpose(case.order).copy()
    convert = partial(tensorbits.to_layout, plain, case.layout, case.source)
    out = None if allocate else buffer(convert().shape, case.dtype)
    yield Entrant("tensorbits", partial(convert, out=out), partial(same_bytes, expected))
    yield from transposers(split, case.order, expected, allocate)

    if case.layout == "nvidia_scales_128x4" and allocate and (utils := peers.torchao("utils")):
        run = partial(utils.to_blocked, peers.torch().from_numpy(plain))
        yield Entrant("torchao", run, lambda result: same_bytes(result.numpy(), expected))


def restorers(case: Case, count: int, allocate: bool) -> Iterator[Entrant]:
    plain = inputs(case.shape(count), case.dtype)
    stored = aligned(plain.reshape(case.split(*plain.shape)).transpose(case.order))
    out = None if allocate else buffer(plain.shape, case.dtype)
    arguments = stored.reshape(-1), case.layout, plain.shape, case.source
    run = partial(tensorbits.from_layout, *arguments, out=out)
    yield Entrant("tensorbits", run, partial(same_bytes, plain))
    yield from transposers(stored, tuple(np.argsort(case.order).tolist()), plain, allocate)


def transposers(
    source: Array, order: tuple[int, ...], expected: Array, allocate: bool
) -> Iterator[Entrant]:
    view, is_right = source.transpose(order), partial(same_bytes, expected)
    if allocate:
        yield Entrant("NumPy", view.copy, is_right)
    else:
        kept = buffer(view.shape, view.dtype)
        yield Entrant("NumPy", partial(np.copyto, kept, view), lambda _: is_right(kept))

    if torch := peers.torch():
        tensor = torch.from_numpy(view)
        target = None if allocate else torch.from_numpy(buffer(view.shape, view.dtype))
        run = tensor.contiguous if target is None else partial(target.copy_, tensor)
        yield Entrant("torch", run, lambda result: is_right(result.numpy()))
    yield copy(source, source.dtype, allocate)
