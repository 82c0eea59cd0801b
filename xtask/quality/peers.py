"""The peers' part of `cargo xtask quality`. Each command is one process, and prints its seconds."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from kl import windows_of
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 16384
WINDOW = 512
SAMPLE_LENGTH = 256
INT4_G32 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def sample(arguments: argparse.Namespace) -> None:
    """Writes text that the model sampled, and that its tokenizer cuts into exactly TOKENS."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)

    def encode(text: str) -> Any:
        return tokenizer(text, add_special_tokens=False).input_ids

    def decode(tokens: Any) -> Any:
        return tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    # Text does not always encode to the tokens that it came from, so there are some to spare.
    first = torch.randint(200, 8000, (TOKENS // SAMPLE_LENGTH + 12, 1))
    samples = load(arguments.model).generate(
        first,
        attention_mask=torch.ones_like(first),
        do_sample=True,
        top_k=0,
        temperature=1.0,
        max_new_tokens=SAMPLE_LENGTH + 11,
        eos_token_id=None,
        pad_token_id=tokenizer.pad_token_id,
    )
    text = ""
    count = 0
    for tokens in samples:
        piece = decode(encode(decode(tokens).replace("\r", ""))[:SAMPLE_LENGTH])
        if count < TOKENS and len(encode(text + piece)) == count + SAMPLE_LENGTH:
            text += piece
            count += SAMPLE_LENGTH
    if count < TOKENS:
        raise SystemExit(f"only {count} of {TOKENS} sampled tokens survive as text")
    arguments.text.write_text(text, encoding="utf-8")


def gptq(arguments: argparse.Namespace) -> float:
    """llmcompressor's GPTQ. `best` adds the scale search of its best NVFP4 recipe."""
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier

    windows = [w.tolist() for w in windows_of(arguments.model, arguments.text, TOKENS, WINDOW)]
    data = Dataset.from_dict(
        {"input_ids": windows, "attention_mask": [[1] * WINDOW] * len(windows)}
    )
    if arguments.scheme == "int4_g32":
        group = {"targets": ["Linear"], "weights": {**INT4_G32, "observer": "imatrix_mse"}}
        recipe = GPTQModifier(config_groups={"group_0": group}, ignore=["lm_head"])
    else:
        recipe = GPTQModifier(
            targets="Linear",
            scheme=f"{arguments.scheme.upper()}A16",
            ignore=["lm_head"],
            weight_observer="nvfp4_expanded_imatrix" if arguments.command == "best" else None,
        )
    start = time.perf_counter()
    model = load(arguments.model)
    sizes = {"max_seq_length": WINDOW, "num_calibration_samples": len(windows)}
    oneshot(model=model, dataset=data, recipe=recipe, **sizes)
    model.save_pretrained(arguments.out, save_compressed=True)
    return time.perf_counter() - start


def autoround(arguments: argparse.Namespace) -> float:
    """AutoRound in INT4 with 50 steps of two windows. It saves the decoded weights."""
    from auto_round import AutoRound

    windows = windows_of(arguments.model, arguments.text, TOKENS, WINDOW)
    start = time.perf_counter()
    job = AutoRound(
        load(arguments.model),
        AutoTokenizer.from_pretrained(arguments.model),
        scheme={"bits": 4, "group_size": 32, "sym": True, "data_type": "int", "act_bits": 16},
        dataset=[window[None] for window in windows],
        iters=50,
        batch_size=2,
        nsamples=len(windows),
        seqlen=WINDOW,
        device_map="cpu",
        enable_torch_compile=False,
    )
    tuned = job.quantize()[0].state_dict()
    plain = load(arguments.model)
    plain.load_state_dict({name: tuned[name] for name in plain.state_dict()})
    plain.save_pretrained(arguments.out)
    return time.perf_counter() - start


def evaluate(arguments: argparse.Namespace) -> float:
    """The least that transformers does for a KL in bf16: two loads and two forward passes."""
    torch.set_grad_enabled(False)
    windows = windows_of(arguments.model, arguments.text, arguments.tokens, WINDOW)
    start = time.perf_counter()
    for _ in range(2):
        model = load(arguments.model)
        for window in windows:
            model(window[None], use_cache=False)
    return time.perf_counter() - start


def main() -> None:
    commands = {
        "sample": sample,
        "gptq": gptq,
        "best": gptq,
        "autoround": autoround,
        "evaluate": evaluate,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--scheme")
    parser.add_argument("--tokens", type=int)
    arguments = parser.parse_args()
    print(commands[arguments.command](arguments))


if __name__ == "__main__":
    main()
