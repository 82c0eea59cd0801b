"""Derives a row of the table of architectures from what the loaders made of a tiny model."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from survey import Tiny

Row = dict[str, Any]

# What the program assumes of every model, so that no row repeats it.
USUAL_HEADS = {"lm_head", "score", "classifier", "qa_outputs"}
USUAL_FUSED = {"qkv_proj": {"q_proj", "k_proj", "v_proj"}, "gate_up_proj": {"gate_proj", "up_proj"}}
USUAL_ROUTERS = {"gate", "router", "shared_expert_gate"}
EXPERT_LAYERS = [
    ["gate_proj", "up_proj", "down_proj"],
    ["w1", "w3", "w2"],
    ["up_proj", "down_proj"],
]
# A layer with a row for each expert or head has at most this many in a tiny model.
MOST_ROWS_OF_A_GATE = 16
ONE_EXPERT = re.compile(r"(.*\.experts)\.\d+\.(\w+)\.weight")


def fold(name: str) -> str:
    return ".".join("*" if part.isdigit() else part for part in name.split("."))


def numbers(name: str) -> list[str]:
    return [part for part in name.split(".") if part.isdigit()]


def parent(name: str) -> str:
    return name.rpartition(".")[0]


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def root_of(names: list[str]) -> str:
    """What all the names share, up to their list of layers."""
    heads = [fold(name).partition(".*")[0].split(".")[:-1] for name in names]
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*heads, strict=False))
    return "".join(f"{parts[0]}." for parts in shared)


@dataclass
class Family:
    """The layers of one model type. Names are folded, and lack their root."""

    roots: set[str] = field(default_factory=set)
    linear: set[str] = field(default_factory=set)
    aliases: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    experts: Row = field(default_factory=dict)
    routers: set[str] = field(default_factory=set)
    ignore: set[str] = field(default_factory=set)
    # For each tiny model, the module of each tensor to quantise.
    modules_of: dict[str, dict[str, str]] = field(default_factory=dict)
    # For each engine, the layers that it never asks how they are quantised.
    never_asked: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, model: Tiny) -> None:
        made = model.seen["transformers"]
        engines = [name for name in model.seen if name != "transformers" and model.loads_in(name)]
        layers = {name: model.seen[name]["layers"] for name in engines}
        modules = modules_to_quantise(made, [one for all in layers.values() for one in all])
        if not modules:
            return
        root = root_of(list(modules.values()))
        # A file may hold the base model alone, or that model with a head.
        base = made["base"] + "."
        self.roots |= {root, root.removeprefix(base)}
        if made["base"] and not any(name.startswith(base) for name in made["linear"]):
            self.roots.add(base + root)
        short = {tensor: fold(module.removeprefix(root)) for tensor, module in modules.items()}
        self.modules_of[model.name] = short
        experts = {tensor for tensor in modules if is_expert(made, tensor)}
        self.linear |= {short[tensor] for tensor in modules.keys() - experts}
        if experts:
            self.experts = describe_experts(made, sorted(experts), short, root)

        names: dict[str, dict[str, set[str]]] = {"saved": {}, "transformers": {}}
        for tensor in modules:
            names["transformers"][tensor] = set(map(parent, made["owners"][tensor]))
            saved = made["saved_as"].get(tensor) if tensor not in experts else None
            names["saved"][tensor] = {parent(saved) if saved else modules[tensor]}
        for engine in engines:
            names[engine] = defaultdict(set)
            for layer in layers[engine]:
                sources = modules.keys() & layer["sources"]
                # A shared expert may be loaded as one more routed expert.
                for tensor in (sources & experts) or sources:
                    if layer["asked"] is None:
                        self.never_asked[engine].add(short[tensor])
                    else:
                        names[engine][tensor].add(layer["asked"])
        for of_loader in names.values():
            self.add_aliases(of_loader, modules, short)

        known = {name for of_loader in names.values() for own in of_loader.values() for name in own}
        others = {*made["linear"], *made["heads"]} - known
        for layer in (one for all in layers.values() for one in all):
            if layer["asked"] and not any(is_embedding(made, name) for name in layer["sources"]):
                others |= {layer["asked"]} - known
        kept = {parent(name) for name in made["shapes"] if name not in modules}
        self.add_ignored(others, known | set(modules.values()), kept, root)
        if experts:
            gates = (name for name in kept if is_router(made, name, root, self.experts))
            self.routers |= {fold(name.removeprefix(root)) for name in gates}

    def add_aliases(
        self, names: dict[str, set[str]], modules: dict[str, str], short: dict[str, str]
    ) -> None:
        pairs = [
            (name, tensor)
            for tensor in names
            for name in names[tensor]
            if numbers(name) == numbers(modules[tensor])
        ]
        if pairs:
            root = root_of([name for name, _ in pairs])
            self.roots.add(root)
            for name, tensor in pairs:
                self.aliases[fold(name.removeprefix(root))].add(short[tensor])

    def add_ignored(self, others: set[str], known: set[str], kept: set[str], root: str) -> None:
        """Names each other linear layer by a part that no layer to quantise has in its name."""
        words = {part for name in known for part in name.split(".")}
        words = words.union(*EXPERT_LAYERS, *USUAL_FUSED.values())
        # The program names a kept layer under each root by itself.
        inside = [name.removeprefix(root) for name in kept if name.startswith(root)]
        named = {other + name for name in inside for other in self.roots if numbers(name)}
        for name in others - named - USUAL_HEADS:
            parts = (part for part in name.split(".") if part not in words and not part.isdigit())
            self.ignore |= {next(parts, "")} - {""}

    def row(self) -> Row:
        children = defaultdict(list)
        for name in sorted(self.linear):
            children[parent(name)].append(leaf(name))
        aliases = {
            alias: sorted(modules)
            for alias, modules in sorted(self.aliases.items())
            if modules != {alias} and not is_usual_fusion(alias, modules)
        }
        row = {
            "roots": sorted(self.roots, key=lambda root: (-len(root), root)),
            "linear": dict(children),
            "experts": self.experts,
            "routers": sorted(self.routers),
            "aliases": aliases,
            "ignore": sorted(self.ignore),
        }
        return {key: value for key, value in row.items() if value}


def is_usual_fusion(alias: str, modules: set[str]) -> bool:
    parts = USUAL_FUSED.get(leaf(alias), set())
    return modules <= {f"{parent(alias)}.{part}" for part in parts}


def is_embedding(made: Row, tensor: str) -> bool:
    owners = made["owners"].get(tensor)
    shape = made["shapes"].get(tensor, [])
    return len(shape) == 2 and not numbers(tensor) and not is_linear(made, owners or [tensor])


def is_linear(made: Row, parameters: list[str]) -> bool:
    return bool(parameters) and all(parent(name) in made["linear"] for name in parameters)


def is_expert(made: Row, tensor: str) -> bool:
    shape = made["shapes"][tensor]
    is_stack = len(shape) == 3 and shape[0] <= MOST_ROWS_OF_A_GATE and min(shape[1:]) >= 64
    in_experts = any(".experts." in name for name in made["owners"].get(tensor, []))
    return bool(ONE_EXPERT.fullmatch(tensor)) or (is_stack and in_experts)


def is_router(made: Row, module: str, root: str, experts: Row) -> bool:
    """Whether it is a narrow layer beside the experts, whose name does not say that it routes."""
    rows = made["shapes"].get(f"{module}.weight", [1000])[0]
    is_beside = fold(parent(module)) == root + parent(experts["module"])
    return is_beside and rows <= MOST_ROWS_OF_A_GATE and not USUAL_ROUTERS & set(module.split("."))


def modules_to_quantise(made: Row, engine_layers: list[Row]) -> dict[str, str]:
    """For each tensor to quantise, its module: a linear layer, or the routed experts."""
    inside = made["text_model"] and made["text_model"] + "."
    modules = {}
    gates = {}
    for tensor, shape in made["shapes"].items():
        owners = made["owners"].get(tensor, [])
        if not (numbers(tensor) and owners and all(name.startswith(inside) for name in owners)):
            continue
        if one := ONE_EXPERT.fullmatch(tensor):
            modules[tensor] = one[1]
        elif is_expert(made, tensor):
            module = parent(tensor.removesuffix(".weight"))
            modules[tensor] = module if leaf(module) == "experts" else f"{module}.experts"
        elif len(shape) == 2 and leaf(tensor) == "weight" and is_linear(made, owners):
            if shape[0] <= MOST_ROWS_OF_A_GATE:
                gates[tensor] = parent(tensor)
            elif not USUAL_ROUTERS & set(tensor.split(".")) and numbers(owners[0]):
                modules[tensor] = parent(tensor)
    # A gate stays plain, unless an engine quantises it as one with a large layer.
    for layer in engine_layers:
        if layer["asked"] and modules.keys() & layer["sources"]:
            modules |= {tensor: gates[tensor] for tensor in gates.keys() & layer["sources"]}
    return modules


def describe_experts(made: Row, tensors: list[str], short: dict[str, str], root: str) -> Row:
    row: Row = {"module": short[tensors[0]]}
    if found := {one[2] for tensor in tensors if (one := ONE_EXPERT.fullmatch(tensor))}:
        row["layers"] = next((one for one in EXPERT_LAYERS if set(one) == found), sorted(found))
        if is_linear(made, made["owners"][tensors[0]]):
            row["separate"] = True
        return row
    row["layers"] = EXPERT_LAYERS[0]
    if not any("gate" in name for tensor in tensors for name in made["owners"][tensor]):
        row["layers"] = EXPERT_LAYERS[2]
    stacks = {}
    for tensor in tensors:
        name = fold(tensor.removeprefix(root))
        usual = leaf(made["owners"][tensor][0])
        # A file may have gate and up as two stacks, which transformers joins.
        kind = next((one for one in EXPERT_LAYERS[0] if f".{one}" in name), usual)
        if name != f"{row['module']}.{kind}":
            stacks[name] = kind
        if kind == "gate_up_proj":
            row["stacked"] = "columns" if made["shapes"][tensor][1] == 128 else "rows"
    row.setdefault("stacked", "rows")
    if any(name.endswith("gate_up_proj_bias") for name in made["shapes"]):
        row["stacked"] = "alternate_columns"
    if stacks:
        row["stacks"] = stacks
    if made["separate_experts"]:
        row["separate"] = True
    return row
