"""Generates the table of architectures from the loaders, and checks the program against them.

`cargo xtask engines` runs this. It needs only the standard library: each engine runs in a worker
in its own environment.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import checks
from case import Program
from family import Family, Row
from loaders import ENGINES, HERE, Loader
from survey import TINY, Tiny, make_all, survey
from table import grouped, text_of
from trials import Trials, entry_of, try_all

TABLE = HERE.parents[1] / "crates/checkpoint/src/architecture/table.json"
Item = TypeVar("Item")


def in_each(loaders: list[Loader], work: Callable[[Item, Loader], None], items: list[Item]) -> None:
    """The engines run side by side."""
    for job in [loader.pool.submit(work, item, loader) for loader in loaders for item in items]:
        job.result()


def table_of(
    models: list[Tiny], families: dict[str, Family], trials: dict[str, list[Trials]]
) -> Row:
    found = {(one.model.name, engine): one.results for engine in trials for one in trials[engine]}
    made = {model.name: model.seen["transformers"] for model in models if model.name in families}
    # Engines choose a class by the config's `architectures`, so they load these as their originals.
    copies = {copy: name for copy, name in TINY["same_as"].items() if name in families}
    names = sorted([(name, name) for name in families] + list(copies.items()))
    return {
        "tied": [name for name, original in names if made[original]["tied"]],
        "text_types": {name: made[name]["text_type"] for name in made if made[name]["text_model"]},
        "families": grouped([(name, families[original].row()) for name, original in names]),
        "trials": grouped(
            [
                (name, entry_of(engine, found[original, engine]))
                for engine in ENGINES
                for name, original in names
                if (original, engine) in found and (name == original or engine != "transformers")
            ]
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask engines", description=__doc__)
    parser.add_argument("model_types", nargs="*", help="default: all of tiny.json")
    parser.add_argument("--write", action="store_true", help="replace the table if it is stale")
    parser.add_argument("--table-only", action="store_true", help="leave out the checks")
    parser.add_argument("--jobs", type=int, default=1, help="workers for each engine")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help="where the engines are")
    parser.add_argument("--work", type=Path, required=True, help="for models, answers and logs")
    arguments = parser.parse_args()
    wanted = arguments.model_types
    if unknown := set(wanted) - set(TINY["model_types"]):
        parser.error(f"tiny.json lacks {', '.join(sorted(unknown))}")
    if wanted and arguments.write:
        parser.error("--write needs all model types")
    program = Program(arguments.program)
    work = arguments.work.resolve()
    loaders = [
        Loader(name, arguments.environments / name, work, arguments.jobs) for name in ENGINES
    ]

    print("Making tiny models, and loading them plain", flush=True)
    names = [*TINY["model_types"], *TINY["variants"]]
    names = [name for name in names if not wanted or name.replace("+", "/").split("/")[0] in wanted]
    models = list(make_all(names, loaders[0], work))
    print("Cannot be built:", *(model.name for model in models if not model.is_built()))
    models = [model for model in models if model.is_built()]
    in_each(loaders[1:], survey, models)
    families: dict[str, Family] = defaultdict(Family)
    for model in models:
        if "+" not in model.name and not model.name.endswith("/in_memory"):
            families[model.name.partition("/")[0]].add(model)
    families = {name: family for name, family in families.items() if family.linear}

    print("Trying each way to store weights", flush=True)
    trials = {
        loader.engine: [
            Trials(program, loader, model, families[model.name])
            for model in models
            if model.name in families and model.loads_in(loader.engine)
        ]
        for loader in loaders
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(try_all, trials.values(), loaders))
    text = text_of(table_of(models, families, trials)) + "\n"
    (work / "table.json").write_text(text)
    if arguments.write:
        TABLE.write_text(text)
    elif not wanted and text != TABLE.read_text():
        print(f"{TABLE} is stale: compare it with {work}/table.json, or run with --write")
        return 1
    if arguments.table_only:
        return 0

    print("Checking what the program writes and reports", flush=True)
    # A new table is not in the program until it is built again.
    table = ["--architectures", str(work / "table.json")] if wanted or arguments.write else []
    tally = checks.Tally(program, table)
    in_each(loaders, tally.check, models)
    text_types = loaders[1].ask("text_types", {"kind": "text_types"})["names"]
    if missing := set(text_types) - set(TINY["model_types"]):
        print("tiny.json lacks", *sorted(missing))
    return tally.report([model.name for model in models if model.name in text_types])


if __name__ == "__main__":
    sys.exit(main())
