"""The jobs that run in SGLang: its own model class and `load_weights`, on the CPU."""

import os
import sysconfig
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from decode import expert_weights, linear_weight
from pose import GPU, pose_as_gpu
from watch import Watch, compare_weights, spy_on
from worker import Job, Report


def submit_now(_: ThreadPoolExecutor, function: Any, *args: Any, **kwargs: Any) -> Future[Any]:
    """Some loaders copy in worker threads, which the watch would not see."""
    future: Future[Any] = Future()
    future.set_result(function(*args, **kwargs))
    return future


def quantize_per_tensor(source: Any, values: Any, scale: Any, static: bool = False) -> None:
    """The one GPU kernel that runs inside a `load_weights`: DeepSeek's, for `kv_b_proj`."""
    if not static:
        scale.fill_(source.abs().max().float() / 448)
    values.copy_((source.float() / scale).clamp(-448, 448))


def excused(model: Any, name: str, _: torch.Tensor) -> bool:
    """Whether a parameter may stay unfilled: a cache scale, or zeros for experts with no bias."""
    path, _, leaf = name.rpartition(".")
    method = getattr(model.get_submodule(path), "quant_method", None)
    if leaf.endswith("_weight_bias") and not getattr(method, "with_bias", True):
        return not model.get_parameter(name).any()
    return "KVCacheMethod" in type(method).__name__


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    from sglang.srt.layers.linear import LinearBase
    from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

    weights = {}
    for name, layer in model.named_modules():
        if isinstance(layer, LinearBase) and list(layer.parameters(recurse=False)):
            weights[name] = linear_weight(layer)
        elif isinstance(layer, FusedMoE):
            hidden, inner = layer.hidden_size, layer.intermediate_size_per_partition
            parts = [inner] * (1 + layer.moe_runner_config.is_gated)
            weights[f"{name}.w13"] = expert_weights(layer, "w13_", parts, hidden)
            weights[f"{name}.w2"] = expert_weights(layer, "w2_", [hidden], inner)
    return weights


def load(job: dict[str, Any], report: Report, scratch: Path) -> None:
    import sglang
    from sglang.srt.configs.device_config import DeviceConfig
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.distributed import parallel_state
    from sglang.srt.layers.dp_attention import initialize_dp_attention
    from sglang.srt.layers.moe import initialize_moe_config
    from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors
    from sglang.srt.layers.quantization.fp4_utils import initialize_fp4_gemm_config
    from sglang.srt.layers.quantization.fp8_utils import initialize_fp8_gemm_config
    from sglang.srt.model_loader.loader import get_model_loader, resolve_model_shared_experts
    from sglang.srt.runtime_context import SpawnRanks, get_model, publish, reset_context
    from sglang.srt.server_args import ServerArgs

    if torch.distributed.is_initialized():
        parallel_state.destroy_model_parallel()
    reset_context()
    torch.set_default_dtype(torch.float32)
    arguments = ServerArgs(model_path=job["folder"], skip_tokenizer_init=True, context_length=64)
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=0, gpu_id=0))
    initialize_moe_config()
    initialize_fp8_gemm_config()
    initialize_fp4_gemm_config()
    config = ModelConfig.from_server_args(arguments)
    load_config = LoadConfig()
    parallel_state.init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
    parallel_state.initialize_model_parallel()
    initialize_dp_attention(arguments)
    report["stage"] = "build"
    loader = get_model_loader(load_config, config)
    shared_experts = resolve_model_shared_experts(config, load_config)
    with get_model().override(shared_experts=shared_experts), torch.no_grad():
        with spy_on(compressed_tensors, job) as asked:
            model = loader.construct_model(model_config=config, device_config=DeviceConfig("cpu"))
        report.update(loader=type(model).__name__, version=sglang.__version__, stage="load")
        torch.set_default_dtype(config.dtype)
        with Watch(model, report) as watch:
            weights = watch.feed(loader._get_all_weights(config, model))
            loader.load_weights_only(model, weights, torch.device("cpu"))
    watch.add_findings(job["folder"], partial(excused, model))
    if job["kind"] == "survey":
        report["layers"] = watch.layers(asked)
    report["stage"] = "compare"
    compare_weights(weights_of(model), job, report)


def start(scratch: Path) -> dict[str, Job]:
    """SGLang asks torch what the machine is, so torch must claim a GPU."""
    os.environ.update(SGLANG_CACHE_DIR=str(scratch), FLASHINFER_WORKSPACE_BASE=str(scratch))
    os.environ.setdefault("CUDA_HOME", f"{sysconfig.get_path('purelib')}/nvidia/cu13")
    pose_as_gpu(scratch)
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.set_device = torch.cuda.synchronize = torch.cuda.empty_cache = lambda *args: None
    torch.cuda.mem_get_info = lambda device=None: (80 << 30, 80 << 30)
    import deep_gemm
    import sglang.srt.model_loader.loader  # noqa: F401

    deep_gemm.get_num_sms = lambda: GPU.multi_processor_count
    torch.library.impl("sglang::per_tensor_quant_fp8", "CPU", quantize_per_tensor)
    ThreadPoolExecutor.submit = submit_now  # type: ignore[assignment, method-assign]

    return {"survey": load, "load": load}
