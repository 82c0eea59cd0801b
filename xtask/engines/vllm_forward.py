"""Runs a loaded vLLM model on the CPU in float32, with plain torch in place of each GPU kernel.

The model's own `forward`, norms and rotary embedding run, on whatever its loader put in the
parameters. Activations are not quantised.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import grouped_topk
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbeddingBase

from decode import decibels, linear_weight
from in_vllm import stacks
from tiny import class_of

TOKENS = 16


def linear(layer: Any, x: Tensor) -> Any:
    output = F.linear(x.float(), linear_weight(layer), None if layer.skip_bias_add else layer.bias)
    return (output, layer.bias if layer.skip_bias_add else None) if layer.return_bias else output


def experts(runner: Any, x: Tensor, logits: Tensor, shared_input: Tensor | None, *_: Any) -> Any:
    router = runner.router
    if runner.activation.name != "SILU" or runner.moe_config.has_bias:
        raise NotImplementedError("experts with a bias or no SiLU are not emulated")
    weights, chosen = grouped_topk(
        x,
        logits if runner.gate is None else runner.gate(x)[0],
        router.top_k,
        router.renormalize,
        getattr(router, "num_expert_group", 1),
        getattr(router, "topk_group", 1),
        router.scoring_func,
        getattr(router, "routed_scaling_factor", 1.0),
        getattr(router, "e_score_correction_bias", None),
    )
    output = torch.zeros_like(x)
    for expert, (first, second) in enumerate(zip(*stacks(runner.routed_experts), strict=True)):
        gate, up = F.linear(x, first).chunk(2, -1)
        share = (weights * (chosen == expert)).sum(-1, keepdim=True)
        output += F.linear(F.silu(gate) * up, second) * share
    if runner.shared_experts is None:
        return output
    return runner.shared_experts._layer(shared_input), output


def attention(layer: Any, q: Tensor, k: Tensor, v: Tensor, **_: Any) -> Tensor:
    heads = layer.num_heads
    if isinstance(layer, MLAAttention):  # k is the latent, and v the rotary part of the key.
        both = layer.kv_b_proj(k)[0].view(TOKENS, heads, -1)
        plain_key, values = both.split([layer.qk_nope_head_dim, layer.v_head_dim], -1)
        k = torch.cat([plain_key, v.expand(-1, heads, -1)], -1)
        v = values
    kv_heads = heads if isinstance(layer, MLAAttention) else layer.num_kv_heads
    counts = ((q, heads), (k, kv_heads), (v, kv_heads))
    by_head = (part.reshape(TOKENS, count, -1).transpose(0, 1) for part, count in counts)
    scale = layer.impl.scale
    output = F.scaled_dot_product_attention(*by_head, is_causal=True, scale=scale, enable_gqa=True)
    return output.transpose(0, 1).reshape(TOKENS, -1)


def logits_db(model: Any, config: Any, reference: str) -> float:
    """The SQNR of vLLM's logits against those of transformers on a plain folder."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.dtype in (torch.bfloat16, torch.float16):
            tensor.data = tensor.data.float()
    for layer in model.modules():
        if isinstance(layer, LinearBase):
            layer.forward = partial(linear, layer)
        elif isinstance(layer, Attention | MLAAttention):
            layer.forward = partial(attention, layer)
        elif isinstance(layer, MoERunner):
            layer._forward_entry = partial(experts, layer)
        elif isinstance(layer, LogitsProcessor):
            layer.head_dtype = torch.float32
        elif isinstance(layer, RotaryEmbeddingBase):  # Its table was rounded to the model's type.
            layer.cos_sin_cache = layer._compute_cos_sin_cache()
    tokens = torch.arange(2, 2 + TOKENS)
    with set_forward_context(None, config):
        states = model.eval()(input_ids=tokens, positions=torch.arange(TOKENS))
        found = model.compute_logits(states)
    model_type = json.loads(Path(reference, "config.json").read_text())["model_type"]
    plain = class_of(model_type).from_pretrained(reference, dtype=torch.float32)
    return decibels(found, plain(input_ids=tokens[None]).logits[0])
