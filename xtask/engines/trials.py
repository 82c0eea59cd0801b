"""Tries one model type in one engine, and finds the layers that the engine needs plain."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from case import Outcome, Program
from family import Family, Row, fold, leaf, parent
from loaders import Loader
from survey import Tiny

# Each way of storing weights, with a scheme that the program stores so. The program's rules for
# engines name these trials.
STORAGE = {
    "nvfp4": "nvfp4",
    "fp8_channel": "fp8_channel",
    "deepseek": "fp8_block",
    "int4": "int4",
    "mxfp4": "mxfp4",
    "mxfp8": "mxfp8",
    "int8": "int8",
    "fp8_tensor": "fp8_tensor",
    "fp8_block": "fp8_block",
    "gpt_oss": "mxfp4",
}
# Trials of the names in a config, each with the storage that it uses.
NAMING = {
    "skip": ["fp8_channel"],
    "skip_deepseek": ["deepseek"],
    "use_linear": ["fp8_channel", "nvfp4"],
    "split_shared": ["fp8_channel"],
    "use_experts": ["fp8_channel", "nvfp4"],
}
# Every type has these. For the others, types with the same layers and loader class stand for each
# other.
FOR_EVERY_TYPE = ("nvfp4", "fp8_channel")
# The last layers of attention and feed-forward blocks.
NEVER_FUSED = """o_proj out_proj o wo Wo dense out_lin attn_out to_out down_proj c_proj fc2
    wo_b""".split()  # noqa: SIM905
MOST_RUNS_OF_A_TRIAL = 12


@dataclass
class Result:
    """A trial's verdict, which holds once the `plain` layers are kept."""

    verdict: str
    # For each of those layers, whether the engine raised no error when it was quantised.
    plain: dict[str, bool] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    # The tensors that the program kept.
    kept: list[str] = field(default_factory=list, repr=False)


def entry_of(engine: str, results: dict[str, Result]) -> Row:
    """The results as the table has them."""
    entry: Row = {"engine": engine}
    for verdict in ("loads", "fails", "wrong"):
        if names := [name for name in results if results[name].verdict == verdict]:
            entry[verdict] = names
    needs: dict[object, Row] = {}
    for name, result in results.items():
        for silent in sorted(set(result.plain.values())):
            modules = sorted(module for module in result.plain if result.plain[module] == silent)
            need: Row = {"modules": modules, "silent": silent}
            needs.setdefault(str(need), need | {"trials": []})["trials"].append(name)
    return entry | ({"plain": list(needs.values())} if needs else {})


def gist(outcome: Outcome) -> str:
    return fold(re.sub(r"[\d.]+ dB", "", "".join(outcome.evidence[-1:])))


@dataclass
class Trials:
    program: Program
    loader: Loader
    model: Tiny
    family: Family
    results: dict[str, Result] = field(default_factory=dict)
    # The tensors that the last run kept.
    kept: list[str] = field(default_factory=list)

    def run(self, assumed: dict[str, Result], options: list[str], with_logits: bool) -> Outcome:
        """Runs the program with a table in which only the `assumed` trials were made."""
        engine = self.loader.engine
        types = {"model_types": [self.model.name]}
        entry = entry_of(engine, {name: Result("loads") for name in NAMING} | assumed)
        table = {"families": [types | self.family.row()], "trials": [types | entry]}
        with self.program.quantize(self.model.folder, ["--for", engine, *options], table) as output:
            self.kept = [tensor["name"] for tensor in output.report.get("kept", [])]
            return self.program.load(self.model, output, self.loader, with_logits)

    def named_in(self, outcome: Outcome) -> list[str]:
        """The modules that the evidence mentions, under any of their names."""
        text = "".join(f".{fold(line)}." for line in outcome.evidence)
        names = {name: {name} for name in self.modules()} | self.family.aliases
        found = (names[name] for name in names if f".{name.rpartition('*.')[2]}." in text)
        return sorted(set().union(*found))

    def modules(self) -> list[str]:
        """In the order in which they are suspected."""
        experts = [self.family.experts["module"]] if self.family.experts else []
        return experts + sorted(self.family.linear, key=lambda name: ("kv_" not in name, name))

    def try_storage(self, name: str) -> Result:
        runs = 0

        def keeping(plain: dict[str, bool]) -> Outcome:
            nonlocal runs
            runs += 1
            return self.run(
                {name: Result("loads", plain)}, ["--to", STORAGE[name]], name in FOR_EVERY_TYPE
            )

        first = outcome = keeping({})
        plain: dict[str, bool] = {}
        suspects = self.modules()
        while outcome.verdict in ("fails", "wrong") and runs < MOST_RUNS_OF_A_TRIAL:
            silent = outcome.verdict == "wrong"
            named = {*self.family.never_asked[self.loader.engine], *self.named_in(outcome)}
            if more := sorted(named - set(plain)):
                plain |= dict.fromkeys(more, silent)
                outcome = keeping(plain)
            elif suspects:
                suspect = suspects.pop(0)
                other = outcome if suspect in plain else keeping(plain | {suspect: silent})
                if gist(other) != gist(outcome):
                    plain[suspect] = silent
                    outcome = other
                elif outcome.evidence[-1].startswith(("config", "build")):
                    break
            else:
                break
        if outcome.verdict != "loads":
            return Result(first.verdict, evidence=first.evidence)
        return Result("loads", plain, first.evidence, self.kept)

    def try_naming(self, name: str) -> Result:
        """Treats all layers but one differently, so that each of their names is needed."""
        assumed = {storage: self.results[storage] for storage in NAMING[name]}
        if any(result.verdict != "loads" for result in assumed.values()):
            return Result("untried")
        kept = {tensor for result in assumed.values() for tensor in result.kept}
        fused = {one for all in self.family.aliases.values() if len(all) > 1 for one in all}
        modules = self.family.modules_of[self.model.name]
        modules = {tensor: modules[tensor] for tensor in modules if tensor not in kept}
        alone = [
            tensor
            for tensor, module in modules.items()
            if module in self.family.linear - fused
            and leaf(module) in NEVER_FUSED
            and self.model.seen["transformers"]["shapes"][tensor][1] % 128 == 0
        ]
        if name == "split_shared":
            return self.try_split_shared(modules)
        if name == "use_experts":
            others = [one for one in modules if modules[one] not in self.family.linear]
        else:
            others = [one for one in modules if one not in alone[:1]]
        if not alone or not others:
            return Result("untried")
        options = ["--to", STORAGE[NAMING[name][0]]]
        for tensor in others:
            pattern = parent(tensor) if leaf(tensor) == "weight" else tensor
            options += ["--use", f"{pattern}=nvfp4"] if "use" in name else ["--skip", pattern]
        outcome = self.run(assumed, options, name == "use_linear")
        return Result(outcome.verdict, evidence=outcome.evidence)

    def try_split_shared(self, modules: dict[str, str]) -> Result:
        """Keeps the shared experts, then the routed ones, in each convention."""
        shared = [tensor for tensor in modules if ".shared_" in modules[tensor]]
        routed = [tensor for tensor in modules if modules[tensor] not in self.family.linear]
        for storage in ("fp8_channel", "deepseek"):
            for kept in (shared, routed) if self.results[storage].verdict == "loads" else ():
                skips = [word for tensor in kept for word in ("--skip", tensor)]
                assumed = {storage: self.results[storage]}
                outcome = self.run(assumed, ["--to", STORAGE[storage], *skips], with_logits=False)
                if outcome.verdict != "loads":
                    return Result(outcome.verdict, evidence=outcome.evidence)
        return Result("loads")

    def kind(self, name: str) -> str:
        """All that a trial is taken to depend on. Types of one kind stand for each other."""
        if name in FOR_EVERY_TYPE:
            return self.model.name
        row = self.family.row()
        # transformers has one loader, which goes by the tensors and needs no names but to mix.
        if self.loader.engine == "transformers" and name != "use_linear":
            row = self.family.experts
        first = entry_of("", {name: self.results[name] for name in FOR_EVERY_TYPE})
        return json.dumps([row, self.model.seen[self.loader.engine]["loader"], first])

    def applies(self, name: str) -> bool:
        if name == "split_shared":
            has_shared = any(".shared_" in module for module in self.family.linear)
            return self.loader.engine == "sglang" and has_shared and bool(self.family.experts)
        return name != "gpt_oss" or self.family.experts.get("stacked") == "alternate_columns"


def try_kind(name: str, alike: list[Trials]) -> None:
    """Runs one trial on the first of these types that it can be run on."""
    for trials in alike:
        result = trials.try_storage(name) if name in STORAGE else trials.try_naming(name)
        if result.verdict not in ("untried", "refused") or name in STORAGE:
            break
    for trials in alike:
        trials.results[name] = result


def try_all(every: list[Trials], loader: Loader) -> None:
    with loader.log.with_suffix(".trials").open("w") as log:
        for name in [*STORAGE, *NAMING]:
            kinds = defaultdict(list)
            for trials in every:
                if trials.applies(name):
                    kinds[trials.kind(name)].append(trials)
            list(loader.pool.map(partial(try_kind, name), kinds.values()))
            for first, *_ in kinds.values():
                print(first.model.name, name, first.results[name], file=log, flush=True)
