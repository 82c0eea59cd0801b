"""Whether tensorbits agrees with llama.cpp and the gguf package, on made-up models."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from made_up import Decoder, cut, write_blocks
from tools import FP4, SHARED, kl, our_types, quantize, run, save_logits, their_types

# Together they reach each rule of the mixes.
MIXED = [
    Decoder("llama", layers=17),
    Decoder("llama", layers=9, width=576, heads=9, shared_heads=3, tied=True),
    Decoder("llama", layers=8, width=96, shared_heads=1),
    Decoder("llama", layers=80, heads=8, shared_heads=1),
    Decoder("llama", layers=8, experts=8),
    Decoder("qwen3moe", layers=16, experts=4, shared_heads=1),
    Decoder("phi3", layers=10, fused=True, tied=True),
    Decoder("falcon", layers=32, fused=True),
]
# Each with whether its feed-forward layers can take NVFP4's tensor scale.
SCALED = {
    Decoder("llama"): True,
    Decoder("llama", experts=4): True,
    Decoder("llama", biases=True): False,
    Decoder("mistral3", tied=True): False,
    Decoder("qwen3"): True,
    Decoder("qwen3moe", experts=4): True,
    Decoder("qwen2"): False,
}
SHORT_RUN = ["-c", 128, "-b", 128, "--chunks", 4, "-t", 1]
# Between a file and its decoded twin. llama.cpp rounds the inputs of the first to 8 bits.
MOST_KL = 0.005

Outcome = tuple[str, bool]


def values(path: Path) -> dict[str, bytes]:
    """The tensors as the gguf package decodes them, with their tensor scales applied."""
    tensors = gguf.GGUFReader(path).tensors
    decoded = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in tensors}
    for name in [name for name in decoded if name.endswith(".scale")]:
        weight = decoded[name.removesuffix("scale") + "weight"]
        weight *= decoded.pop(name).reshape([-1] + [1] * (weight.ndim - 1))
    return {name: np.asarray(array).tobytes() for name, array in decoded.items()}


def decoding(program: Path, work: Path) -> Iterator[Outcome]:
    blocks, expected, found = (work / f"{name}.gguf" for name in ("blocks", "expected", "found"))
    write_blocks(blocks, expected, rows=1024)
    run(program, "dequantize", blocks, found, "--force")
    ours = values(found)
    for name, theirs in values(expected).items():
        yield f"{name} decodes to the same bits", ours[name] == theirs


def same_types(program: Path, model: Path, imatrix: Path | None) -> Iterator[Outcome]:
    for target in SHARED:
        theirs = their_types(model, target, imatrix)
        subject = f"{model.name} in {target}{' with an imatrix' if imatrix else ''}"
        is_same = bool(theirs) and our_types(program, model, target, imatrix) == theirs
        yield f"{subject} has the same {len(theirs)} types", is_same


def mixes(program: Path, work: Path) -> Iterator[Outcome]:
    for number, decoder in enumerate(MIXED):
        model = decoder.write(work / f"{decoder.architecture}-{number}.gguf", most_rows=2)
        for imatrix in (None, decoder.write_imatrix(work / "imatrix.gguf")):
            yield from same_types(program, model, imatrix)


def runs_as_decoded(program: Path, model: Path) -> bool:
    """Whether llama.cpp gets the same from `model` as from what tensorbits decodes it to."""
    plain, logits = model.with_name("plain.gguf"), model.with_name("logits")
    run(program, "dequantize", model, plain, "--force")
    save_logits(plain, Path(__file__), logits, *SHORT_RUN)
    return kl(model, logits, 2, *SHORT_RUN)[0] < MOST_KL


def running(program: Path, work: Path) -> Iterator[Outcome]:
    source, output = Decoder("llama").write(work / "source.gguf"), work / "output.gguf"
    for target in SHARED + FP4:
        quantize(program, source, output, target)
        yield f"llama.cpp runs {target}", runs_as_decoded(program, output)
        if target != "nvfp4":
            is_same = values(output) == values(work / "plain.gguf")
            yield f"the gguf package reads {target}", is_same

    run("llama-gguf-split", "--split-max-tensors", 8, source, work / "split")
    parts = work / "parts-00001-of-00004.gguf"
    quantize(program, work / "split-00001-of-00003.gguf", parts, "q4_k_m")
    yield "llama.cpp runs a split output", runs_as_decoded(program, parts)

    for decoder, is_scaled in SCALED.items():
        quantize(program, decoder.write(source), output, "nvfp4")
        names = [tensor.name for tensor in gguf.GGUFReader(output).tensors]
        has_scales = any("ffn" in name and name.endswith(".scale") for name in names)
        is_right = has_scales == is_scaled and runs_as_decoded(program, output)
        yield f"nvfp4 is scaled rightly in {decoder}", is_right

    # The same tensors under another architecture's name show that this check can fail.
    quantize(program, Decoder("llama").write(source), output, "nvfp4")
    renamed = output.read_bytes().replace(b"llama", b"qwen2", 1).replace(b"llama.", b"qwen2.")
    output.write_bytes(renamed)
    yield "llama.cpp ignores the scales in qwen2", not runs_as_decoded(program, output)


def write_fixtures(folder: Path, work: Path) -> None:
    """What the tests of tensorbits-checkpoint expect, from the peers alone."""
    write_blocks(folder / "blocks.gguf", folder / "decoded.gguf", rows=3)
    cases = []
    for decoder in MIXED:
        model = decoder.write(work / "model.gguf", most_rows=2)
        imatrix = decoder.write_imatrix(work / "imatrix.gguf")
        types = {}
        for target, statistics in [(t, s) for t in SHARED for s in (None, imatrix)]:
            found = their_types(model, target, statistics)
            kinds = [
                gguf.GGMLQuantizationType[found.get(n, "f32").upper()] for n in decoder.shapes()
            ]
            key = f"{target} imatrix" if statistics else target
            types[key] = "".join(chr(ord("a") + kind) for kind in kinds)
        outer, layer = (
            [[name, cut(shape, 2)] for name, shape in part.items()]
            for part in (decoder.outer(), decoder.layer())
        )
        case = {"architecture": decoder.architecture, "counts": decoder.counts()}
        cases.append(json.dumps(case | {"outer": outer, "layer": layer, "types": types}))
    (folder / "mixes.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")
