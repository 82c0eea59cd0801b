"""Casts between float32 and each format that ml_dtypes has. Its results are the expected ones."""

from collections.abc import Iterator
from functools import lru_cache, partial

import ml_dtypes
import numpy as np

import tensorbits
from races import peers
from races.memory import Array, aligned, buffer, copy, normal, read_then_write, same_bytes
from races.timing import Entrant, Race, at_each_size

NUMKONG_NAMES = {
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float6_e2m3fn": "e2m3",
    "float6_e3m2fn": "e3m2",
}


def races() -> Iterator[Race]:
    yield Race("encode float8_e4m3fn, 32, allocating", 32, tiny_encoders)
    for name in tensorbits.FORMATS:
        if hasattr(ml_dtypes, name):
            yield from at_each_size(f"encode {name}", partial(encoders, name))
            yield from at_each_size(f"decode {name}", partial(decoders, name))


@lru_cache(maxsize=2)
def inputs(name: str, count: int) -> tuple[Array, Array]:
    """Values, and their codes in the format's type."""
    values = normal(count)
    if name == "float8_e8m0fnu":
        values = aligned(np.abs(values) + np.float32(2**-20))
    return values, aligned(values.astype(getattr(ml_dtypes, name)))


def tiny_encoders() -> Iterator[Entrant]:
    values, dtype = normal(32).ravel(), ml_dtypes.float8_e4m3fn
    is_right = partial(same_bytes, values.astype(dtype))
    yield Entrant("tensorbits", lambda: tensorbits.encode(values, "float8_e4m3fn"), is_right)
    yield Entrant("ml_dtypes", lambda: values.astype(dtype), is_right)


def encoders(name: str, count: int, allocate: bool) -> Iterator[Entrant]:
    values, codes = inputs(name, count)
    out = None if allocate else buffer(values.shape, np.uint8)
    is_right = partial(same_bytes, codes)
    yield Entrant("tensorbits", lambda: tensorbits.encode(values, name, out=out), is_right)
    yield from peer_casts(name, values, codes, allocate)
    yield read_then_write([values], count, allocate)
    yield copy(values.view(np.uint32), np.uint8, allocate)


def decoders(name: str, count: int, allocate: bool) -> Iterator[Entrant]:
    typed = inputs(name, count)[1]
    codes, values = typed.view(np.uint8), typed.astype(np.float32)
    out = None if allocate else buffer(values.shape, np.float32)
    is_right = partial(same_bytes, values)
    yield Entrant("tensorbits", lambda: tensorbits.decode(codes, name, out=out), is_right)
    yield from peer_casts(name, typed, values, allocate)
    yield read_then_write([codes], values.nbytes, allocate)
    yield copy(codes, np.uint32, allocate)


def peer_casts(name: str, source: Array, expected: Array, allocate: bool) -> Iterator[Entrant]:
    """The peers that cast source to the type of expected."""
    dtype, is_right = expected.dtype, partial(same_bytes, expected)

    if allocate:
        yield Entrant("ml_dtypes", lambda: source.astype(dtype), is_right)
    else:
        kept = buffer(source.shape, dtype)
        cast = partial(np.copyto, kept, source, casting="unsafe")
        yield Entrant("ml_dtypes", cast, lambda _: is_right(kept))

    if name in NUMKONG_NAMES and (numkong := peers.numkong()):
        target = NUMKONG_NAMES.get(dtype.name, dtype.name)
        options = {} if allocate else {"out": buffer(source.shape, dtype)}
        yield Entrant(
            "NumKong",
            partial(numkong.astype, source, target, **options),
            lambda result: is_right(np.asarray(result)),
        )

    if (torch := peers.torch()) and hasattr(torch, name):

        def as_tensor(array: Array) -> object:
            return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))

        tensor = as_tensor(source)
        if allocate:
            run = partial(torch.Tensor.to, tensor, getattr(torch, dtype.name))
        else:
            run = partial(torch.Tensor.copy_, as_tensor(buffer(source.shape, dtype)), tensor)
        yield Entrant("torch", run, lambda result: is_right(peers.bytes_of(result)))
