"""Follows each tensor of a checkpoint into an engine's parameters, and judges the result."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from decode import decibels
from worker import Report

Weights = Iterable[tuple[str, Tensor]]


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """Sees every torch operation, and marks each byte of a parameter that is written."""

    def __init__(self, model: Any, report: Report) -> None:
        super().__init__()
        self.model = model
        self.report = report
        self.origin: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
        self.scalar: set[str] = set()  # The origin of an `.item()`, until the next write.
        self.sources: dict[Any, set[str]] = defaultdict(set)
        self.cast: set[str] = set()
        stores = [tensor.untyped_storage() for tensor in (*model.parameters(), *model.buffers())]
        self.written = {store: torch.zeros(store.nbytes(), dtype=torch.bool) for store in stores}

    def feed(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in weights:
            own = tensor.clone()  # Tensors of one file may share a storage.
            self.origin[own.untyped_storage()] = {name}
            self.report["last_tensor"] = name
            yield name, own
        self.report["last_tensor"] = None

    def marks(self, tensor: Tensor) -> Tensor:
        """The flags of the tensor's bytes, with one more axis for the bytes of an element."""
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        flags = self.written[tensor.untyped_storage()]
        return flags.as_strided(
            [*tensor.shape, size], [*strides, 1], tensor.storage_offset() * size
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.is_view:
            return result
        inputs = list(tensors_in([args, list((kwargs or {}).values())]))
        names = set().union(*(self.origin.get(tensor.untyped_storage(), ()) for tensor in inputs))
        operation = func.overloadpacket.__name__
        if operation == "_local_scalar_dense":
            self.scalar = names
        # Rounding to a 16-bit float is what `--dtype` asks for. Any other loss is a fault.
        if (
            operation in ("copy_", "_to_copy")
            and result.element_size() < 2
            and result.dtype != inputs[-1].dtype
            and (result.double() != inputs[-1].double()).any()
        ):
            self.cast |= names
        for output in tensors_in(result):
            store = output.untyped_storage()
            if store not in self.written:
                self.origin[store] = names
            elif func._schema.is_mutable:
                self.marks(output).fill_(True)
                self.sources[store] |= names or self.scalar
                self.scalar = set()
        return result

    def sources_of(self, parameter: Tensor) -> set[str]:
        """A loader may replace a parameter instead of writing to it."""
        store = parameter.untyped_storage()
        return self.sources[store] if store in self.written else self.origin.get(store, set())

    def add_findings(self, folder: str, excused: Callable[[str, Tensor], bool]) -> None:
        """Compares with the files themselves, so that tensors which are never read count too."""
        unfilled = []
        used = set().union(*self.sources.values())
        for name, parameter in self.model.named_parameters():
            used |= self.sources_of(parameter)
            if parameter.untyped_storage() in self.written:
                filled = self.marks(parameter).all(-1)
            else:
                filled = torch.full(parameter.shape, bool(self.sources_of(parameter)))
            if not filled.all() and not excused(name, filled):
                unfilled.append(name)
        files = [safe_open(file, "pt") for file in Path(folder).glob("*.safetensors")]
        stored = {name for file in files for name in file.offset_keys()}
        self.report.update(
            unfilled=unfilled, unconsumed=sorted(stored - used), cast=sorted(self.cast)
        )

    def layers(self, asked: dict[Any, str]) -> list[dict[str, Any]]:
        """For each layer with a matrix: what it was filled from, and its name in `ignore`."""
        found = []
        for layer in self.model.modules():
            matrices = [p for p in layer.parameters(recurse=False) if p.ndim > 1]
            if matrices:
                sources = set().union(*map(self.sources_of, matrices))
                found.append({"asked": asked.get(layer), "sources": sorted(sources)})
        return found


@contextmanager
def spy_on(module: Any, job: dict[str, Any]) -> Iterator[dict[Any, str]]:
    """In a survey, records the name under which each layer asks how it is quantised."""
    asked: dict[Any, str] = {}
    config_class = module.CompressedTensorsConfig
    original = config_class.get_quant_method

    def record(config: Any, layer: Any, prefix: str) -> Any:
        asked[layer] = prefix
        return original(config, layer, prefix)

    with ExitStack() as patches:
        if job["kind"] == "survey":
            patches.enter_context(patch.object(config_class, "get_quant_method", record))
            patches.enter_context(patch.object(module, "should_ignore_layer", return_value=True))
        yield asked


def unpadded(weight: Tensor, plain: Tensor) -> Tensor:
    """A scheme may pad experts, and may decide whether the shared one is among them."""
    if weight.ndim < 3 or weight.shape == plain.shape:
        return weight
    experts, rows, columns = plain.shape
    # Gate and up are padded each by itself.
    halves = weight[:experts].unflatten(1, (2, -1))[:, :, : rows // 2, :columns].flatten(1, 2)
    whole = weight[:experts, :rows, :columns]
    return max(halves, whole, key=lambda one: decibels(one, plain[: len(one)]))


def compare_weights(weights: dict[str, Tensor], job: dict[str, Any], report: Report) -> None:
    """Keeps the weights of a plain model, or compares those of a quantised one with them."""
    if job["kind"] == "survey":
        torch.save({name: weight.bfloat16() for name, weight in weights.items()}, job["weights"])
        return
    plain = torch.load(job["weights"])
    report["weights_db"] = {
        name: decibels(unpadded(weight, plain[name]), plain[name][: len(weight)])
        for name, weight in weights.items()
        if name in plain
    }
