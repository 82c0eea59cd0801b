"""Statistics of the inputs of a torch model's linear layers, for `quantize --statistics`.

The file is a safetensors file. For each linear layer M, named as in the model's checkpoint:

- `M.moment` is the sum over tokens of x xᵀ, or its diagonal. A layer that shares its input with
  another has that layer's name in the metadata under `M.moment` instead.
- `M.tokens` counts the tokens, and `M.largest` is the greatest magnitude among the inputs.
- `M.weight_norm` is the Frobenius norm of the weight, by which another model is told apart.
"""

import contextlib
import json
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class _Sums:
    """The running sums over one input."""

    def __init__(self, width: int, diagonal: bool, device: Any) -> None:
        import torch

        shape = (width,) if diagonal else (width, width)
        self.moment = torch.zeros(shape, dtype=torch.float32, device=device)
        self.largest = torch.zeros(1, dtype=torch.float32, device=device)
        self.tokens = 0

    def add(self, rows: Any) -> None:
        import torch

        if len(rows) == 0:
            return
        with torch.autocast(rows.device.type, enabled=False):
            rows = rows.float()
            moment = rows.square().sum(0) if self.moment.ndim == 1 else rows.T @ rows
        self.moment += moment.to(self.moment.device)
        self.largest = self.largest.maximum(rows.abs().max().to(self.largest.device))
        self.tokens += len(rows)


@dataclass
class _Matrix:
    """A linear layer, or one of an expert's three."""

    # Its name where a checkpoint has one tensor for all of a layer's experts.
    name: str
    sums: _Sums
    # None if the weight is not in memory, as in a model that is offloaded.
    norm: float | None


def _norm(weight: Any) -> float | None:
    return None if weight.is_meta else float(weight.detach().float().norm(dim=-1).norm())


class _Gatherer:
    """The hooks, and what they have seen."""

    def __init__(self, diagonal: bool, device: Any) -> None:
        self.diagonal = diagonal
        self.device = device
        self.matrices: list[_Matrix] = []
        # For each parameter, a small tensor that holds the index in `matrices` of each of its rows.
        self.stand_ins: dict[str, Any] = {}
        self.mask: Any = None
        self.last_input: Any = lambda: None
        self.last_sums: _Sums | None = None

    def note_mask(self, _model: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
        mask = keywords.get("attention_mask")
        self.mask = mask != 0 if getattr(mask, "ndim", 0) == 2 else None

    def rows(self, x: Any) -> Any:
        """A row for each token that is not padding."""
        rows = x.detach().reshape(-1, x.shape[-1])
        if self.mask is not None and x.shape[:-1] in (self.mask.shape, (self.mask.numel(),)):
            return rows[self.mask.flatten().to(rows.device)]
        return rows

    def new_sums(self, width: int, like: Any) -> _Sums:
        return _Sums(width, self.diagonal, like.device if self.device is None else self.device)

    def enlist(self, name: str, sums: _Sums, weight: Any) -> int:
        self.matrices.append(_Matrix(name, sums, _norm(weight)))
        return len(self.matrices) - 1

    def linear_hook(self, name: str) -> Any:
        import torch

        own: _Sums | None = None

        def hook(module: Any, arguments: Any, keywords: dict[str, Any]) -> None:
            nonlocal own
            x = arguments[0] if arguments else keywords["input"]
            if f"{name}.weight" not in self.stand_ins:
                sums = self.last_sums if self.last_input() is x else None
                if sums is None:
                    sums = own = self.new_sums(x.shape[-1], x)
                index = self.enlist(name, sums, module.weight)
                self.stand_ins[f"{name}.weight"] = torch.full((len(module.weight), 1), index)
            if own is not None:
                own.add(self.rows(x))
                self.last_input = weakref.ref(x)
                self.last_sums = own

        return hook

    def experts_hook(self, name: str) -> Any:
        """transformers keeps a layer's experts in two stacks, whose products no hook can see."""
        import torch

        sums: list[tuple[_Sums, _Sums]] = []

        def hook(module: Any, arguments: Any, keywords: dict[str, Any]) -> None:
            x, choices = (self.rows(given) for given in [*arguments, *keywords.values()][:2])
            gate_ups = module.gate_up_proj.mT if module.is_transposed else module.gate_up_proj
            if gate_ups.is_meta:
                raise ValueError(f"{name} is offloaded, and its experts' weights are needed")
            if not sums:
                sums.extend(self.enlist_experts(name, module, gate_ups))
            for expert, (outer, inner) in enumerate(sums):
                routed = x[(choices == expert).any(-1)]
                bias = module.gate_up_proj_bias[expert] if module.has_bias else None
                outer.add(routed)
                gate_up = torch.nn.functional.linear(routed, gate_ups[expert], bias)
                inner.add(module._apply_gate(gate_up).detach())

        return hook

    def enlist_experts(self, name: str, module: Any, gate_ups: Any) -> list[tuple[_Sums, _Sums]]:
        import torch

        sums = []
        indexes = []
        for expert, (both, down) in enumerate(zip(gate_ups, module.down_proj, strict=True)):
            gate, up = both.chunk(2) if module.is_concatenated else (both[0::2], both[1::2])
            outer = self.new_sums(gate.shape[1], gate)
            inner = self.new_sums(len(gate), gate)
            sums.append((outer, inner))
            parts = [("gate", outer, gate), ("up", outer, up), ("down", inner, down)]
            indexes.append([self.enlist(f"{name}.{expert}.{n}_proj", s, w) for n, s, w in parts])
        table = torch.tensor(indexes)[..., None]
        for stack, stand_in in [("gate_up_proj", table[:, :2]), ("down_proj", table[:, 2:])]:
            self.stand_ins[f"{name}.{stack}"] = stand_in.mT if module.is_transposed else stand_in
        return sums

    def as_in_checkpoint(self, model: Any) -> Iterator[_Matrix]:
        """transformers renames and merges tensors as it loads them, and can undo that."""
        stand_ins = self.stand_ins
        if hasattr(model, "_weight_conversions"):
            from transformers.core_model_loading import revert_weight_conversion

            stand_ins = revert_weight_conversion(model, stand_ins)
        indexes = {name: stand_in.unique().tolist() for name, stand_in in stand_ins.items()}
        pieces = Counter(index for held in indexes.values() for index in held)
        for name, stand_in in stand_ins.items():
            parts = [self.matrices[index] for index in indexes[name]]
            if stand_in.ndim > 2 or any(part.sums is not parts[0].sums for part in parts):
                yield from parts
                continue
            norms = [part.norm for part in parts if part.norm is not None]
            # The norm of a matrix says nothing of the pieces in which a checkpoint holds it.
            is_piece = pieces[indexes[name][0]] > 1
            norm = math.hypot(*norms) if norms and not is_piece else None
            yield _Matrix(name.removesuffix(".weight"), parts[0].sums, norm)


def _contents(matrices: Iterator[_Matrix]) -> tuple[dict[str, str], dict[str, Any]]:
    import torch

    metadata = {"tensorbits.statistics": "1"}
    tensors = {}
    owners: dict[_Sums, str] = {}
    for matrix in matrices:
        name = matrix.name
        owner = owners.setdefault(matrix.sums, name)
        if owner != name:
            metadata[f"{name}.moment"] = owner
        elif matrix.sums.moment.isfinite().all():
            tensors[f"{name}.moment"] = matrix.sums.moment
        else:
            raise ValueError(f"the inputs of {name} overflow or hold NaN")
        tensors[f"{name}.tokens"] = torch.tensor([matrix.sums.tokens])
        tensors[f"{name}.largest"] = matrix.sums.largest
        if matrix.norm is not None:
            tensors[f"{name}.weight_norm"] = torch.tensor([matrix.norm], dtype=torch.float32)
    return metadata, tensors


def _write(path: Path, metadata: dict[str, str], tensors: dict[str, Any]) -> None:
    """Takes one tensor at a time from its device, and replaces `path` only when all are written."""
    # The wider type goes first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in ordered:
        offsets = [end, end := end + tensor.numel() * tensor.element_size()]
        dtype = "F32" if tensor.is_floating_point() else "I64"
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, tensor in ordered:
                file.write(tensor.cpu().numpy().data)
        partial.replace(path)


@contextlib.contextmanager
def gather_statistics(
    model: Any,
    path: str | os.PathLike[str],
    *,
    diagonal: bool = False,
    device: Any = None,
    force: bool = False,
) -> Iterator[None]:
    """Writes statistics of all that a torch model is given inside the `with` block to `path`.

        with tensorbits.gather_statistics(model, "statistics.safetensors"):
            for batch in batches:
                model(**batch)

    It watches every `torch.nn.Linear` and the stacked experts of transformers' models. Tokens
    that an `attention_mask=` marks as padding are left out. Gradients are off inside the block.

    An input of K values takes 4·K² bytes, on its own device or else on `device`. With `diagonal`
    it takes 4·K, but the statistics then serve only to choose scales. An existing file is replaced
    only with `force`. Nothing is written if the block raises.
    """
    import torch

    path = Path(path)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if path.is_dir() or (path.exists() and not force):
        way_out = "" if path.is_dir() else "; use force=True to replace it"
        raise FileExistsError(f"{path} already exists{way_out}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")

    gatherer = _Gatherer(diagonal, device)
    with contextlib.ExitStack() as stack:
        hooks = [(model, gatherer.note_mask)]
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                hooks.append((module, gatherer.linear_hook(name)))
            elif hasattr(module, "gate_up_proj") and hasattr(module, "is_concatenated"):
                hooks.append((module, gatherer.experts_hook(name)))
        for module, hook in hooks:
            stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        stack.enter_context(torch.no_grad())
        yield
    if not any(matrix.sums.tokens for matrix in gatherer.matrices):
        raise ValueError("no linear layer of the model was given a token inside the block")
    _write(path, *_contents(gatherer.as_in_checkpoint(model)))
