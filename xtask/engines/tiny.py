"""Shrinks the default config of a model type, and builds a random model from it."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

Settings = dict[str, Any]

CONFIGS = json.loads(Path(__file__).with_name("tiny.json").read_text())
SIZES = {key: int(size) for size, keys in CONFIGS["sizes"].items() for key in keys}
# The class that stands for a type is that of the first task that has one.
TASKS = [
    "IMAGE_TEXT_TO_TEXT",
    "SPEECH_SEQ_2_SEQ",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "MASKED_LM",
    "CAUSAL_LM",
    "IMAGE_CLASSIFICATION",
]
MOST_PARAMETERS = 12_000_000


def classes_of(model_type: str, task: str) -> list[Any]:
    mapping = f"MODEL_FOR_{task}_MAPPING_NAMES" if task else "MODEL_MAPPING_NAMES"
    names = getattr(modeling_auto, mapping).get(model_type, ())
    return [getattr(transformers, name) for name in ([names] if isinstance(names, str) else names)]


def class_of(model_type: str) -> Any:
    if name := CONFIGS["classes"].get(model_type):
        return getattr(transformers, name)
    return next(found for task in [*TASKS, ""] for found in classes_of(model_type, task))


def keep_one_layer_of_each_kind(settings: Settings) -> Settings:
    """Shortens the lists that have an entry for each layer."""
    count = settings.get("num_hidden_layers") or len(settings.get("layers_block_type") or [])
    lists = {
        key: value
        for key, value in settings.items()
        if isinstance(value, list | tuple) and len(value) == count and key != "architectures"
    }
    first: dict[str, int] = {}
    for layer in range(count):
        kind = [value[layer] for value in lists.values() if isinstance(value[layer], str)]
        first.setdefault(str(kind), layer)
    layers = sorted(first.values())
    layers = [*layers, *layers] if len(layers) == 1 else layers
    short: Settings = {key: [value[layer] for layer in layers] for key, value in lists.items()}
    if "num_hidden_layers" in settings and layers:
        short["num_hidden_layers"] = len(layers)
    return short


def shrink(settings: Settings) -> Settings:
    small = {key: value for key, value in settings.items() if key not in CONFIGS["derived"]}
    for key, value in small.items():
        if key in SIZES and isinstance(value, int) and value > 0:
            small[key] = SIZES[key]
        elif key.endswith(("token_id", "token_index")) and value is not None:
            small[key] = 1
        elif key.endswith("_config") and isinstance(value, dict):
            small[key] = shrink(value)
    small |= keep_one_layer_of_each_kind(
        {key: value for key, value in settings.items() if key in small}
    )
    if small.get("kv_lora_rank") and "head_dim" in small:
        small["head_dim"] = small.get("qk_rope_head_dim", small["head_dim"])
    for key in ("pad_token_id", "bos_token_id", "eos_token_id"):
        if key in small:
            small[key] = 1
    return merge(small, entry_for("settings", small.get("model_type", "")))


def entry_for(table: str, model_type: str) -> Settings:
    """All that a table of `tiny.json` says of a type. Its keys are lists of types."""
    entries = (more for types, more in CONFIGS[table].items() if model_type in types.split())
    return functools.reduce(merge, entries, {})


def published_names(config: Any, saved: list[str]) -> dict[str, str]:
    """Engines expect the names of published files, which `save_pretrained` does not always give."""
    rules = entry_for("published", config.model_type).get("names", {})
    tower = getattr(getattr(config, "vision_config", None), "model_type", "")
    if tower in ("clip_vision_model", "siglip_vision_model", "siglip2_vision_model"):
        rules = rules | {r"vision_tower\.(?!vision_model)": "vision_tower.vision_model."}
    names = {name: name for name in saved}
    for pattern, replacement in rules.items():
        names = {name: re.sub(pattern, replacement, names[name]) for name in saved}
    return names


def publish_config(path: Path) -> None:
    """Adds the keys of published configs that engines need and transformers does not write."""
    saved = json.loads(path.read_text())
    more = entry_for("published", saved["model_type"]).get("config", {})
    path.write_text(json.dumps(merge(saved, more), indent=2))


def merge(settings: Settings, more: Settings) -> Settings:
    merged = dict(settings)
    for key, value in more.items():
        nested = isinstance(value, dict) and value and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def type_of(name: str) -> str:
    return re.split("[+/]", name)[0]


def settings_of(name: str) -> Settings:
    """`a+b` is the multimodal type `a` around the text model `b`, and `a/b` a variant of `a`."""
    model_type, _, text_type = name.partition("/")[0].partition("+")
    settings = transformers.AutoConfig.for_model(model_type).to_dict()
    if text_type:
        settings["text_config"] = transformers.AutoConfig.for_model(text_type).to_dict()
    return merge(shrink(settings), CONFIGS["variants"].get(name, {}))


def recipe_of(name: str) -> str:
    settings = settings_of(name)
    model_type = type_of(name)
    return str([settings, entry_for("published", model_type), CONFIGS["classes"].get(model_type)])


def build(name: str) -> Any:
    settings = settings_of(name)
    config = transformers.CONFIG_MAPPING[type_of(name)].from_dict(settings)
    model_class = class_of(type_of(name))
    with torch.device("meta"):
        sizes = {key: p.numel() for key, p in model_class(config).named_parameters()}
    if sum(sizes.values()) > MOST_PARAMETERS:
        raise ValueError(f"not tiny: {sorted(sizes.items(), key=lambda item: -item[1])[:2]}")
    torch.manual_seed(0)
    model = model_class(config)
    for key, parameter in model.named_parameters():
        # Equal values or magnitudes would hide a mix-up of tensors or of scales.
        if parameter.ndim > 1 and parameter.is_floating_point() and "A_log" not in key:
            parameter.data.normal_(0, 0.02 * 2 ** float(torch.rand(1)))
        elif "norm" in key and key.endswith("weight"):
            parameter.data.uniform_(0.5, 1.5)
    return model.to(torch.float16 if name.endswith("/f16") else torch.bfloat16)


def draft_layer(config: Any, stored: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors of a layer for speculative decoding, which transformers does not build."""
    layers = config.num_hidden_layers
    last = f"model.layers.{layers - 1}."
    draft = "mtp.layers.0." if config.model_type.startswith("qwen") else f"model.layers.{layers}."
    shapes = {name.replace(last, draft): stored[name].shape for name in stored if last in name}
    shapes[f"{draft}eh_proj.weight"] = (config.hidden_size, 2 * config.hidden_size)
    return {name: (0.02 * torch.randn(shape)).bfloat16() for name, shape in shapes.items()}
