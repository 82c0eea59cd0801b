"""The jobs that run in transformers: making a tiny model, and loading a quantised one."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.conversion_mapping import get_model_conversion_mapping

import tiny
from decode import decibels
from worker import Job, Report

WEIGHTS = "model.safetensors"
# Tasks whose classes put a new head on a checkpoint.
HEADS = [
    "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLASSIFICATION",
    "QUESTION_ANSWERING",
    "MULTIPLE_CHOICE",
    "MASKED_LM",
    "IMAGE_CLASSIFICATION",
]


def logits(model: Any) -> torch.Tensor:
    inputs = {"input_ids": torch.arange(2, 18)[None]}
    pixels = torch.ones(1, 3, 32, 32, dtype=model.dtype)
    if model.config.model_type == "whisper":
        inputs = {"input_features": torch.ones(1, model.config.num_mel_bins, 16, dtype=model.dtype)}
    elif model.config.model_type in ("clip", "siglip"):
        inputs["pixel_values"] = pixels
    elif model.main_input_name == "pixel_values":
        inputs = {"pixel_values": pixels}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.arange(2, 18)[None]
    with torch.no_grad():
        output = model.eval()(**inputs)
    return next(iter(output.values())).float()


def owners(model: Any, stored: dict[str, torch.Tensor]) -> dict[str, list[str]]:
    """The parameters that each stored matrix becomes, found by their random values."""
    holders = {}
    for name, parameter in model.named_parameters():
        if parameter.ndim in (2, 3):
            for row in parameter.data.flatten(0, -2).view(torch.int16).numpy():
                holders[row[:8].tobytes()] = name
    found = {}
    for name, tensor in stored.items():
        if tensor.ndim in (2, 3) and tensor.dtype == model.dtype:
            matrix = (tensor if tensor.ndim == 2 else tensor[0]).view(torch.int16)
            ends = [matrix[0], matrix[-1], matrix[:, 0], matrix[:, -1]]
            names = {holders.get(end[:8].contiguous().numpy().tobytes()) for end in ends}
            found[name] = sorted(name for name in names if name)
    return found


def linear_layers(model: Any) -> list[str]:
    return [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]


def text_model(model: Any) -> str:
    """The name of the language model within a multimodal one, else the empty name."""
    text = model.config.get_text_config()
    if text is model.config or model.config.model_type in ("clip", "siglip"):
        return ""
    modules = model.named_modules()
    names = (name for name, part in modules if getattr(part, "config", None) is text)
    return str(next(name for name in names if name))


def recipes(job: dict[str, Any], report: Report, _: Path) -> None:
    """All that decides each tiny model, so that only those that changed are made again."""
    report["recipes"] = {name: tiny.recipe_of(name) for name in job["names"]}


def make(job: dict[str, Any], report: Report, _: Path) -> None:
    """Saves a tiny model and says how transformers sees its tensors."""
    folder = Path(job["folder"])
    model = tiny.build(job["name"])
    model.save_pretrained(folder, save_original_format=not job["name"].endswith("/in_memory"))
    saved = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    names = tiny.published_names(model.config, list(saved))
    turned = tiny.entry_for("published", model.config.model_type).get("transposed", [])
    stored = {
        names[name]: saved[name].mT.contiguous() if name.split(".")[-1] in turned else saved[name]
        for name in saved
    }
    if job["name"].endswith("/draft"):
        stored |= tiny.draft_layer(model.config, stored)
    save_file(stored, folder / WEIGHTS, {"format": "pt"})
    tiny.publish_config(folder / "config.json")
    model_type = model.config.model_type
    heads = set()
    for other in (found for task in HEADS for found in tiny.classes_of(model_type, task)):
        with contextlib.suppress(Exception), torch.device("meta"):
            built = other(model.config)
            inside = built.base_model_prefix + "."
            heads |= {name for name in linear_layers(built) if not name.startswith(inside)}
    default = transformers.AutoConfig.for_model(model_type)
    conversions = get_model_conversion_mapping(model)
    report.update(
        shapes={name: list(tensor.shape) for name, tensor in stored.items() if tensor.ndim > 1},
        owners=owners(model, stored),
        saved_as={names[name]: name for name in names if names[name] != name},
        linear=linear_layers(model),
        heads=sorted(heads),
        text_model=text_model(model),
        text_type=model.config.get_text_config().model_type,
        separate_experts=any(
            type(part).__name__ == "Llama4TextExperts" for part in model.modules()
        ),
        base=model.base_model_prefix,
        tied=bool(getattr(default, "tie_word_embeddings", False)),
        loader=sorted(str(getattr(step, "operations", "")) for step in conversions),
        version=transformers.__version__,
    )
    # Some tiny models do not run, and then their weights alone are compared.
    with contextlib.suppress(Exception):
        report["runs"] = bool(logits(model).isfinite().all())


def load(job: dict[str, Any], report: Report, _: Path) -> None:
    """Compares what transformers makes of a quantised folder with what it makes of the decoded."""
    model_type = json.loads(Path(job["folder"], "config.json").read_text())["model_type"]
    model_class = (
        getattr(transformers, job["class"]) if "class" in job else tiny.class_of(model_type)
    )
    options = {"output_loading_info": True, "dtype": job.get("dtype", "auto")}
    report["stage"] = "load"
    torch.manual_seed(0)
    model, info = model_class.from_pretrained(job["folder"], **options)
    torch.manual_seed(0)
    plain, plain_info = model_class.from_pretrained(job["decoded"], **options)
    report["unfilled"] = sorted(set(info["missing_keys"]) - set(plain_info["missing_keys"]))
    report["unconsumed"] = sorted(set(info["unexpected_keys"]) - set(plain_info["unexpected_keys"]))
    report["stage"] = "forward"
    if job["logits"]:
        report["logits_db"] = decibels(logits(model), logits(plain))
    if hasattr(model, "hf_quantizer") and not job["logits"]:
        model.hf_quantizer.compressor.decompress_model(model)
    wanted = dict(plain.named_parameters())
    found = {name: p for name, p in model.named_parameters() if name in wanted}
    matrices = (name for name in found if found[name].ndim > 1)
    report["weights_db"] = {name: decibels(found[name], wanted[name]) for name in matrices}
    # The decoded model must be whole too, or it would be no reference.
    if not job.get("class"):
        report["unfilled"] += sorted(plain_info["missing_keys"])


def start(_: Path) -> dict[str, Job]:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    return {"recipes": recipes, "make": make, "load": load}
