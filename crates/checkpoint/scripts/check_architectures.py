"""Checks the table of linear layers against transformers' own model classes.

For each model type it builds a tiny random model and quantises it in each scheme. What
transformers loads from that must have no missing or unexpected key, must generate, and must give
the outputs of the plain model that `tensorbits dequantize` makes of it.

Needs torch, transformers, compressed-tensors and accelerate, and no network.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

# Read on import by the progress bars of compressed-tensors.
os.environ["TQDM_DISABLE"] = "1"

import torch
import transformers
from transformers.models.auto import modeling_auto

TABLE = Path(__file__).parents[1] / "src/selection/architectures.json"
SCHEMES = ["mxfp4", "mxfp6", "mxfp8", "nvfp4", "fp8_tensor", "fp8_channel", "fp8_block"]
TASKS = ["IMAGE_TEXT_TO_TEXT", "SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "CAUSAL_LM"]
TASKS += ["IMAGE_CLASSIFICATION"]
# Language models that a multimodal row of the table knows only in part.
COMBINED = ["llava+phi3", "internvl+qwen3_moe"]
# The two decoders differ by bf16's rounding at most. Random weights differ by 1 or more.
TOLERANCE = 0.05

# Each value, with the config keys that get it.
SMALL = {
    128: """hidden_size n_embd d_model dim embed_dim embedding_size word_embed_proj_dim vocab_size
        decoder_vocab_size vocab_size_per_layer_input out_hidden_size projection_dim n_inner d_ff
        intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim hidden_dim
        encoder_ffn_dim decoder_ffn_dim ffn_hidden_size q_lora_rank kv_lora_rank""",
    64: """head_dim global_head_dim d_kv v_head_dim qk_head_dim linear_key_head_dim
        linear_value_head_dim""",
    32: "rotary_dim qk_rope_head_dim qk_nope_head_dim hidden_size_per_layer_input",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts",
    2: """num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers depth
        decoder_layers num_attention_heads num_key_value_heads num_kv_heads n_head n_heads num_heads
        encoder_attention_heads decoder_attention_heads linear_num_key_heads linear_num_value_heads
        num_experts_per_tok moe_k""",
    1: """n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id
        decoder_start_token_id""",
}
SIZES = {key: value for value, keys in SMALL.items() for key in keys.split()}
# Lists with an entry for each layer, and what defaults derive from the sizes.
DERIVED = [
    "mlp_layer_types",
    "no_rope_layers",
    "full_attn_idxs",
    "attention_layers",
    "per_layer_config",
]
EXTRA: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "t5": {"decoder_start_token_id": 1},
    "whisper": {"max_source_positions": 8, "begin_suppress_tokens": None, "suppress_tokens": None},
}


def shrink(settings: dict[str, Any]) -> dict[str, Any]:
    small: dict[str, Any] = {
        key: SIZES.get(key, value) for key, value in settings.items() if key not in DERIVED
    }
    if kinds := small.get("layer_types"):
        small["layer_types"] = [kinds[0], "full_attention"]
    if "kv_lora_rank" in small and "head_dim" in small:
        small["head_dim"] = small["qk_rope_head_dim"]
    if small.get("model_type", "").startswith(("qwen2_vl", "qwen2_5_vl")) and "vocab_size" in small:
        small["rope_parameters"] = {**small["rope_parameters"], "mrope_section": [8, 12, 12]}
    for key, value in small.items():
        if key.endswith("_config") and isinstance(value, dict):
            small[key] = shrink(value)
    return small | EXTRA.get(small.get("model_type", ""), {})


def build(model_type: str) -> Any:
    """`a+b` stands for the multimodal type `a` around the language model `b`."""
    model_type, _, text_type = model_type.partition("+")
    mappings = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS)
    name = next(mapping[model_type] for mapping in mappings if model_type in mapping)
    name = name if isinstance(name, str) else name[0]
    default = transformers.AutoConfig.for_model(model_type)
    settings = default.to_dict()
    if text_type:
        settings["text_config"] = transformers.AutoConfig.for_model(text_type).to_dict()
    torch.manual_seed(0)
    return getattr(transformers, name)(type(default).from_dict(shrink(settings)))


def outputs(model_class: Any, folder: Path) -> list[torch.Tensor]:
    """The logits and the weight matrices of the model that transformers loads."""
    model, info = model_class.from_pretrained(folder, output_loading_info=True)
    if wrong := [*info["missing_keys"], *info["unexpected_keys"], *info["mismatched_keys"]]:
        raise ValueError(f"{len(wrong)} wrong keys, such as {wrong[0]}")
    tokens = torch.arange(2, 18)[None]
    inputs = {"input_ids": tokens}
    if model.main_input_name == "input_features":
        features = torch.ones(1, model.config.num_mel_bins, 16, dtype=model.dtype)
        inputs = {"input_features": features}
    elif model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.ones(1, 3, 224, 224, dtype=model.dtype)}
    if model.can_generate():
        # First, because weights are unpacked in the first call, and this one may start elsewhere.
        model.generate(**inputs, max_new_tokens=2, do_sample=False)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    with torch.no_grad():
        logits = model(**inputs).logits
    weights = [
        p for name, p in sorted(model.named_parameters()) if p.ndim > 1 and "_scale" not in name
    ]
    return [part.detach().float() for part in [logits, *weights]]


def check(program: str, model_class: Any, source: Path, options: list[str]) -> str:
    """How many matrices were quantised. Raises if transformers disagrees."""
    quantized, plain = source.with_name("quantized"), source.with_name("plain")
    command = [program, "quantize", str(source), str(quantized), "--force", "--json", *options]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        raise RuntimeError(run.stderr)
    for arguments in [["check", quantized], ["dequantize", quantized, plain, "--force"]]:
        subprocess.run([program, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    for found, expected in zip(
        outputs(model_class, quantized), outputs(model_class, plain), strict=True
    ):
        difference = float((found - expected).norm() / expected.norm().clamp(1e-9))
        if not difference < TOLERANCE:
            raise ValueError(f"the loaded model is off by a factor of {difference:.2g}")
    return str(len(json.loads(run.stdout)["quantized"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", help="default: all in the table")
    parser.add_argument("--tensorbits", default="tensorbits", help="the program to check")
    parser.add_argument("--schemes", default=",".join(SCHEMES))
    arguments = parser.parse_args()
    listed = [name for family in json.loads(TABLE.read_text()) for name in family["model_types"]]
    schemes = arguments.schemes.split(",")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()

    failures = 0
    for model_type in arguments.model_types or listed + COMBINED:
        model, results = build(model_type), []
        with tempfile.TemporaryDirectory() as scratch:
            wide, half, saved, in_memory = (Path(scratch, name) for name in "abcd")
            model.save_pretrained(wide)
            model.to(torch.float16).save_pretrained(half)
            model.to(torch.bfloat16).save_pretrained(saved)
            # With stacked experts, and the names that the classes use.
            model.save_pretrained(in_memory, save_original_format=False)
            cases = [(scheme, saved, ["--to", scheme]) for scheme in schemes]
            cases += [(f"f32 {scheme}", wide, ["--to", scheme]) for scheme in schemes]
            cases.append(("f16", half, ["--to", schemes[0]]))
            cases.append(("skip", saved, ["--to", schemes[0], "--skip", "*.1"]))
            cases.append(("in-memory", in_memory, ["--to", schemes[0]]))
            for label, source, options in cases:
                try:
                    results.append(
                        f"{label} {check(arguments.tensorbits, type(model), source, options)}"
                    )
                except Exception as error:  # A loader may raise anything.
                    failures += 1
                    results.append(f"{label} FAILED ({str(error).strip()[:100]!r})")
        print(f"{model_type:18}", ", ".join(results), flush=True)
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
