"""Layout conversions. Without padding each is a reshape and a transpose to NumPy and torch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np

import tensorbits
from races import peers
from races.memory import Array, aligned, buffer, copy, normal, same_bytes
from races.timing import SIZES, Entrant, Race, at_each_size


@dataclass
class Layout:
    source: str
    # The dims into which the layout splits a plain shape, given C0; then their stored order.
    split: Callable[..., tuple[int, ...]]
    order: tuple[int, ...]
    # The bytes of the innermost block, in layouts that have a C0.
    c0_bytes: int | None = None


def as_filters(n: int, c: int, *rest: int) -> tuple[int, ...]:
    """Splits C by C0, which comes last, and joins H and W."""
    *depth, height, width, c0 = rest
    return (n, c // c0, c0, math.prod(depth), height * width)


def as_channels(n: int, c: int, *rest: int) -> tuple[int, ...]:
    return (n, c, math.prod(rest[:-1]))


LAYOUTS = {
    "fractal_nz": Layout("nd", lambda r, c, c0: (r, c // c0, c0), (1, 0, 2), 32),
    "nc1hwc0": Layout("nchw", as_filters, (0, 3, 1, 4, 2), 32),
    "nhwc": Layout("nchw", as_channels, (0, 2, 1)),
    "hwcn": Layout("nchw", as_channels, (2, 1, 0)),
    "fractal_z": Layout("nchw", as_filters, (3, 1, 4, 0, 2), 32),
    "ndc1hwc0": Layout("ncdhw", as_filters, (0, 3, 1, 4, 2), 32),
    "ndhwc": Layout("ncdhw", as_channels, (0, 2, 1)),
    "dhwcn": Layout("ncdhw", as_channels, (2, 1, 0)),
    "fractal_z_3d": Layout("ncdhw", as_filters, (3, 1, 4, 0, 2), 32),
    "nvidia_scales_128x4": Layout(
        "nd", lambda r, c, _: (r // 128, 4, 32, c // 4, 4), (0, 3, 2, 1, 4)
    ),
    "amd_scales_gfx950": Layout(
        "nd", lambda r, c, _: (r // 32, 2, 16, c // 8, 2, 4), (0, 3, 5, 2, 4, 1)
    ),
    "amd_weights_16x16": Layout(
        "nd", lambda r, c, c0: (r // 16, 16, c // c0, c0), (0, 2, 1, 3), 16
    ),
}


@dataclass
class Case:
    name: str
    dtype: str

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.name]

    @property
    def c0(self) -> int | None:
        return self.layout.c0_bytes and self.layout.c0_bytes // np.dtype(self.dtype).itemsize

    def plain(self, count: int) -> Array:
        """A matrix, filters for the layouts that hold weights, or else images."""
        if self.layout.source == "nd":
            return inputs(normal(count).shape, self.dtype)
        is_small = count < 1 << 20
        if self.name.startswith("fractal_z") or self.name.endswith("cn"):
            n, c, h, w = (64, 64, 4, 4) if is_small else (2048, 1024, 4, 4)
        else:
            n, c, h, w = (1, 64, 32, 32) if is_small else (32, 256, 64, 64)
        shape = (n, c, h, w) if self.layout.source == "nchw" else (n, c, 2, h // 2, w)
        return inputs(shape, self.dtype)

    def split(self, plain: Array) -> Array:
        return plain.reshape(self.layout.split(*plain.shape, self.c0))

    def races(self) -> Iterator[Race]:
        work, source = f"layout {self.dtype}", self.layout.source
        yield from at_each_size(f"{work} {source} to {self.name}", partial(converters, self))
        yield from at_each_size(f"{work} {self.name} to {source}", partial(restorers, self))


def races() -> Iterator[Race]:
    """The usual conversions."""
    for name in ("fractal_nz", "nc1hwc0", "nhwc", "fractal_z"):
        yield from Case(name, "float16").races()
    for name in ("fractal_nz", "nvidia_scales_128x4", "amd_scales_gfx950", "amd_weights_16x16"):
        yield from Case(name, "uint8").races()


def every_conversion() -> Iterator[Race]:
    """Each layout at each whole-byte width and at 4 bits, beyond the cache."""
    for dtype, name in product(("uint8", "float16", "float32", "float64"), LAYOUTS):
        yield from (race for race in Case(name, dtype).races() if race.values > 1 << 20)
    for name, is_back in product(LAYOUTS, (False, True)):
        ends = (LAYOUTS[name].source, name)[:: -1 if is_back else 1]
        work, count = f"layout 4-bit {' to '.join(ends)}, 32 Mi, out=", SIZES["32 Mi"]
        yield Race(work, count, partial(packed, name, is_back, count))


@lru_cache(maxsize=1)
def inputs(shape: tuple[int, ...], dtype: str) -> Array:
    return aligned(np.random.default_rng(1).integers(0, 256, shape, np.uint8).astype(dtype))


def converters(case: Case, count: int, allocate: bool) -> Iterator[Entrant]:
    plain, layout = case.plain(count), case.layout
    expected = case.split(plain).transpose(layout.order).copy()
    convert = partial(tensorbits.to_layout, plain, case.name, layout.source, case.c0)
    out = None if allocate else buffer(convert().shape, case.dtype)
    yield Entrant("tensorbits", partial(convert, out=out), partial(same_bytes, expected))
    yield from transposers(case.split(plain), layout.order, expected, allocate)

    if case.name == "nvidia_scales_128x4" and allocate and (utils := peers.torchao("utils")):
        run = partial(utils.to_blocked, peers.torch().from_numpy(plain))
        yield Entrant("torchao", run, lambda result: same_bytes(result.numpy(), expected))


def restorers(case: Case, count: int, allocate: bool) -> Iterator[Entrant]:
    plain, layout = case.plain(count), case.layout
    stored = aligned(case.split(plain).transpose(layout.order))
    out = None if allocate else buffer(plain.shape, case.dtype)
    arguments = stored.reshape(-1), case.name, plain.shape, layout.source, case.c0
    run = partial(tensorbits.from_layout, *arguments, out=out)
    yield Entrant("tensorbits", run, partial(same_bytes, plain))
    yield from transposers(stored, tuple(np.argsort(layout.order).tolist()), plain, allocate)


def packed(name: str, is_back: bool, count: int) -> Iterator[Entrant]:
    """Two elements to a byte, which no peer can move."""
    case = Case(name, "uint8")
    plain, layout, c0 = case.plain(count) & 15, case.layout, case.c0 and 2 * case.c0
    stored = plain.reshape(layout.split(*plain.shape, c0)).transpose(layout.order)
    streams = [aligned(codes[::2] | codes[1::2] << 4) for codes in (plain.ravel(), stored.ravel())]
    source, expected = reversed(streams) if is_back else streams
    out = buffer(source.shape, np.uint8)
    run = partial(tensorbits.to_layout, source, name, layout.source, shape=plain.shape)
    if is_back:
        run = partial(tensorbits.from_layout, source, name, plain.shape, layout.source)
    yield Entrant("tensorbits", partial(run, out=out, bits=4), partial(same_bytes, expected))
    yield copy(source, np.uint8, allocate=False)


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
