"""The jobs that run in vLLM: its own model class and `load_weights`, on the CPU."""

import os
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import torch

from decode import expert_weights, linear_weight
from pose import GPU, pose_as_gpu
from watch import Watch, compare_weights, spy_on
from worker import Job, Report


def excused(model: Any, name: str, filled: torch.Tensor) -> bool:
    """Whether a parameter may stay unfilled: a scale that nothing reads, or padding."""
    path, _, leaf = name.rpartition(".")
    layer = model.get_submodule(path)
    method = getattr(layer, "quant_method", None)
    if method and "KVCacheMethod" in type(method).__name__:
        return True
    if leaf.endswith("input_global_scale") and getattr(method, "use_a16", False):
        return True
    if sizes := getattr(layer, "moe_config", None):
        hidden = Fraction(sizes.hidden_dim_unpadded, sizes.hidden_dim)
        inner = Fraction(
            sizes.intermediate_size_per_partition_unpadded, sizes.intermediate_size_per_partition
        )
        whole = hidden * inner if filled.ndim == 3 else 1
        share = {"w13_bias": inner, "w2_bias": hidden}.get(leaf, whole)
        return bool(int(filled.sum()) == share * filled.numel())
    return False


def stacks(layer: Any) -> tuple[torch.Tensor, torch.Tensor]:
    sizes = layer.moe_config
    hidden, inner = sizes.hidden_dim, sizes.intermediate_size_per_partition
    first = expert_weights(layer, "w13_", [inner] * (1 + sizes.is_act_and_mul), hidden)
    return first, expert_weights(layer, "w2_", [hidden], inner)


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    from vllm.model_executor.layers.fused_moe import RoutedExperts
    from vllm.model_executor.layers.linear import LinearBase

    weights = {}
    for name, layer in model.named_modules():
        if isinstance(layer, LinearBase) and list(layer.parameters(recurse=False)):
            weights[name] = linear_weight(layer)
        elif isinstance(layer, RoutedExperts):
            weights[f"{name}.w13"], weights[f"{name}.w2"] = stacks(layer)
    return weights


def load(job: dict[str, Any], report: Report, scratch: Path) -> None:
    import vllm
    from vllm.config import set_current_vllm_config
    from vllm.distributed import (
        destroy_model_parallel,
        init_distributed_environment,
        initialize_model_parallel,
    )
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.torch_utils import set_default_torch_dtype

    from vllm_forward import logits_db

    _ROPE_DICT.clear()  # A forward pass changes the modules that vLLM keeps here.
    config = EngineArgs(
        model=job["folder"],
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=64,
        compilation_config={"custom_ops": ["none"]},
    ).create_engine_config()
    dtype = config.model_config.dtype
    with set_current_vllm_config(config), set_default_torch_dtype(dtype), torch.no_grad():
        if torch.distributed.is_initialized():
            destroy_model_parallel()  # The groups differ between models with and without experts.
        init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        initialize_model_parallel()
        report["stage"] = "build"
        loader = get_model_loader(config.load_config)
        with spy_on(compressed_tensors, job) as asked:
            model = loader.create_model(config, config.model_config)
        report.update(loader=type(model).__name__, version=vllm.__version__, stage="load")
        with Watch(model, report) as watch:
            model.load_weights(watch.feed(loader.get_all_weights(config.model_config, model)))
        watch.add_findings(job["folder"], partial(excused, model))
        if job["kind"] == "survey":
            report["layers"] = watch.layers(asked)
        report["stage"] = "compare"
        compare_weights(weights_of(model), job, report)
        if job["logits"]:
            report["stage"] = "forward"
            report["logits_db"] = logits_db(model, config, job["decoded"])


def text_types(job: dict[str, Any], report: Report, _: Path) -> None:
    """The types of causal language model that both vLLM and transformers define."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as classes
    from vllm import ModelRegistry

    known = ModelRegistry.get_supported_archs()
    report["names"] = [name for name in classes if classes[name] in known]


def start(scratch: Path) -> dict[str, Job]:
    """Makes vLLM's own CUDA platform answer for one GPU while its tensors stay on the CPU."""
    os.environ.update(
        VLLM_CACHE_ROOT=str(scratch),
        FLASHINFER_WORKSPACE_BASE=str(scratch),
        VLLM_USE_FUSED_MOE_GROUPED_TOPK="0",  # The router runs in plain torch.
        VLLM_HAS_FLASHINFER_CUBIN="1",  # Kernels are chosen as in a full install.
        VLLM_LOGGING_LEVEL="ERROR",
    )
    pose_as_gpu(scratch)
    import vllm.platforms

    cuda = "vllm.platforms.cuda.NonNvmlCudaPlatform"
    vllm.platforms.resolve_current_platform_cls_qualname = lambda: cuda
    platform = type(vllm.platforms.current_platform)
    platform.device_type = "cpu"
    platform.dispatch_key = "CPU"
    platform.device_count = classmethod(lambda cls: 1)
    platform.is_pin_memory_available = classmethod(lambda cls: False)

    from humming.device import DeviceInfo
    from vllm.model_executor.models import registry

    import vllm_forward  # noqa: F401

    DeviceInfo._get_value = lambda self: GPU
    registry._run_in_subprocess = lambda function: function()  # A new process would not pose.
    return {"survey": load, "load": load, "text_types": text_types}
