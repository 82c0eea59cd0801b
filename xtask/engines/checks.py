"""Holds the program to its word: each engine must do what the report says that it will."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from case import Program, Written
from family import is_expert, is_linear, numbers
from loaders import ENGINES, Loader
from survey import Tiny
from trials import FOR_EVERY_TYPE

SCHEMES = """nvfp4 mxfp4 mxfp6 mxfp8 fp8_tensor fp8_channel fp8_block int4 int4_g64 int4_g32
    int8""".split()  # noqa: SIM905
# One of each structure. These meet every scheme and option.
REPRESENTATIVES = """llama llama/f16 phi3 qwen3_moe qwen3_moe/f16 mixtral deepseek_v3
    deepseek_v3/draft qwen3_next/draft granitemoe gemma4_text llama4 qwen3_vl_moe gpt_oss nemotron_h
    gemma3 llava+qwen2 bert""".split()  # noqa: SIM905
OPTIONS = [
    "--to fp8_channel --activations none",
    "--to fp8_block --activations none",
    "--to fp8_block --activations dynamic",
    "--to mxfp4 --activations dynamic",
    "--to mxfp6 --activations dynamic",
    "--to int8 --activations none",
    "--to int8 --activations dynamic",
    "--to nvfp4 --skip *layers.1",
    "--to int4 --skip *layers.0",
    "--to fp8_channel --skip *layers.1",
    "--to fp8_block --skip *layers.1",
    "--to nvfp4 --skip *layers.2",
    "--to nvfp4 --skip *.experts",
    "--to nvfp4 --skip *.shared_expert*",
    "--to fp8_channel --skip *.k_proj",
    "--to fp8_channel --use *.experts=int4",
    "--to fp8_block --use *.experts=nvfp4",
    "--to nvfp4 --use *layers.1=fp8_channel",
    "--to int4 --use *.self_attn=fp8_block",
    "--to nvfp4 --use *.q_proj=int8",
    "--to nvfp4 --include *lm_head",
    "--to fp8_channel --include *",
]
# What else transformers must do with a quantised Llama.
OTHER_LOADS = [{"dtype": "float16"}, {"class": "LlamaForSequenceClassification"}]
LEAST_SHARE_OF_TYPES = 0.9
LEAST_SHARE_OF_WEIGHTS = 0.95


def cases(model: Tiny, engine: str) -> Iterator[list[str]]:
    is_representative = model.name in REPRESENTATIVES
    lines = [f"--to {scheme}" for scheme in (SCHEMES if is_representative else FOR_EVERY_TYPE)]
    for line in lines + (OPTIONS if is_representative else []):
        yield line.split()
        yield [*line.split(), "--for", engine]


def share_quantised(model: Tiny, report: dict[str, Any]) -> float:
    """Of the weights that transformers has in the linear layers and experts of its layers."""
    made = model.seen["transformers"]
    total = sum(
        math.prod(shape)
        for tensor, shape in made["shapes"].items()
        if (owners := made["owners"].get(tensor))
        and numbers(tensor)
        and owners[0].startswith(made["text_model"])
        and (is_linear(made, owners) or is_expert(made, tensor))
    )
    return float(report["weights"] / total)


@dataclass
class Tally:
    program: Program
    # Options for every run.
    always: list[str]
    counts: dict[str, Counter[str]] = field(default_factory=lambda: {e: Counter() for e in ENGINES})
    faults: list[str] = field(default_factory=list)
    # For each type that vLLM takes, the share of its weights in each scheme.
    shares: dict[str, dict[str, float]] = field(default_factory=dict)

    def check(self, model: Tiny, loader: Loader) -> None:
        engine = loader.engine
        for options in cases(model, engine) if model.loads_in(engine) else ():
            with self.program.quantize(model.folder, options + self.always) as written:
                if "matches no tensor" in written.refusal:
                    continue
                self.compare(model, written, loader, options)
                if model.name == "llama" and engine == "transformers" and len(options) == 2:
                    for more in OTHER_LOADS:
                        self.compare(model, written, loader, [*options, str(more)], **more)
                if options[2:] == ["--for", "vllm"] and not written.refusal:
                    share = share_quantised(model, written.report)
                    self.shares.setdefault(model.name, {})[options[1]] = share

    def compare(
        self, model: Tiny, written: Written, loader: Loader, options: list[str], **more: object
    ) -> None:
        engine = loader.engine
        counts = self.counts[engine]
        with_logits = options[1] in FOR_EVERY_TYPE or model.name in REPRESENTATIVES
        outcome = self.program.load(model, written, loader, with_logits, **more)
        lines = written.report.get("engines", [])
        said = next((line["verdict"] for line in lines if line["engine"] == engine), "refused")
        if outcome.verdict == "wrong" or (said, outcome.verdict) == ("loads", "fails"):
            counts["silently wrong" if outcome.verdict == "wrong" else "fail, said to load"] += 1
            case = f"{model.name} {' '.join(options)}"
            self.faults.append(
                f"{case}: {engine} {outcome.verdict}, said {said}: {outcome.evidence}"
            )
        elif said == "refused":
            counts["refused, with the reason"] += 1
        else:
            counts[f"{outcome.verdict}, said {said}"] += 1
            counts["(logits compared)"] += outcome.has_logits

    def report(self, text_types: list[str]) -> int:
        """Prints the counts, and returns the exit status. `text_types` are those that vLLM has."""
        for engine, counts in self.counts.items():
            print(
                f"{engine}:", "; ".join(f"{count} {what}" for what, count in counts.most_common())
            )
        print(*(fault[:400] for fault in sorted(self.faults)), sep="\n")
        least = {
            name: min(self.shares.get(name, {}).get(scheme, 0) for scheme in FOR_EVERY_TYPE)
            for name in text_types
        }
        missed = [name for name in text_types if least[name] < LEAST_SHARE_OF_WEIGHTS]
        print(
            f"vLLM takes {sum(share > 0 for share in least.values())} of {len(text_types)} text "
            f"types in nvfp4 and fp8_channel, {len(text_types) - len(missed)} of them with "
            f"{LEAST_SHARE_OF_WEIGHTS:.0%} of their weights or more. The others:",
            ", ".join(f"{name} {least[name]:.0%}" for name in missed),
        )
        return int(bool(self.faults) or len(missed) > (1 - LEAST_SHARE_OF_TYPES) * len(text_types))
