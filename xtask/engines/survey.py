"""Makes the tiny models, and loads each in the engines to learn their names for its layers."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loaders import HERE, Loader, digest
from worker import Report

TINY = json.loads((HERE / "tiny.json").read_text())
# An engine asks this config about each layer that it can quantise, and is told to leave it plain.
ALL_IGNORED = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "config_groups": {
        "group_0": {
            "targets": ["Linear"],
            "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
            "input_activations": {
                "num_bits": 8,
                "type": "float",
                "strategy": "token",
                "dynamic": True,
            },
        }
    },
    "ignore": ["re:.*"],
}
# Two float32 runs of the same weights agree far better, unless a router is near a tie.
LEAST_LOGITS_DB = 25.0


@dataclass
class Tiny:
    """A tiny model, with what each loader made of it."""

    name: str
    folder: Path
    seen: dict[str, Report]

    def is_built(self) -> bool:
        return "shapes" in self.seen["transformers"]

    def loads_in(self, engine: str) -> bool:
        """Whether the plain model loads there, with every matrix of its language layers used."""
        seen = self.seen.get(engine, {"stage": "config"})
        if seen["stage"] not in ("forward", "done"):
            return False
        made = self.seen["transformers"]
        unused = (name for name in seen.get("unconsumed", []) if re.search(r"\.\d+\.", name))
        owners = (owner for name in unused for owner in made["owners"].get(name, []))
        return not any(owner.startswith(made["text_model"]) for owner in owners)

    def has_logits_in(self, engine: str) -> bool:
        seen = self.seen[engine]
        return bool(seen.get("runs") or seen.get("logits_db", 0) >= LEAST_LOGITS_DB)

    def weights_in(self, engine: str) -> Path:
        return self.folder.with_name(f"{engine}.pt")


def make_all(names: list[str], loader: Loader, work: Path) -> Iterator[Tiny]:
    every = [*TINY["model_types"], *TINY["variants"]]
    recipes = loader.ask(digest(TINY), {"kind": "recipes", "names": every})["recipes"]
    for name in names:
        folder = work / "models" / name.replace("/", "-") / "plain"
        job = {"kind": "make", "name": name, "folder": folder}
        yield Tiny(name, folder, {"transformers": loader.ask(digest(name, recipes[name]), job)})


def survey(model: Tiny, loader: Loader) -> None:
    """Adds what `loader` makes of the model to `model.seen`."""
    folder = model.folder.with_name(f"ignored-{loader.engine}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "model.safetensors").symlink_to(model.folder / "model.safetensors")
    config = json.loads((model.folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": ALL_IGNORED}))
    job = {
        "kind": "survey",
        "folder": folder,
        "decoded": model.folder,
        "weights": model.weights_in(loader.engine),
        "logits": model.has_logits_in("transformers"),
    }
    model.seen[loader.engine] = loader.ask(digest("survey", folder), job)
