"""A model's sizes, from a copy of it that has no storage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from deciderflow.core.errors import UserError
from deciderflow.models.decoder.network.pooling import add_pooling_layer

REMEDY = "Choose a Llama, Qwen or Gemma model, or a released decider model."


@dataclass(frozen=True)
class Layer:
    """Widths, each summed over the layer's modules of that kind."""

    inputs: int  # of the linear maps
    outputs: int
    active_weights: int  # those that a token passes through
    norms: int
    queries: int
    keys: int  # and values
    recurrent: int


@dataclass(frozen=True)
class Shape:
    family: str
    weights: int
    linear_weights: int  # those that QLoRA packs
    embedding: int
    tied: bool
    hidden: int
    context: int | None
    layers: tuple[Layer, ...]

    @property
    def hybrid(self) -> bool:
        return any(layer.recurrent for layer in self.layers)

    @property
    def active_weights(self) -> int:
        return sum(layer.active_weights for layer in self.layers)


def read_shape(folder: Path, pooling_depth: float | None = None) -> Shape:
    """Refuses a model that decider-ai could not serve, or that cannot be tuned."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (ValueError, OSError, StrictDataclassError) as problem:
        reason = str(problem).splitlines()[0]
        raise UserError(
            f"model.base: it is no causal language model that transformers knows. {REMEDY} ({reason})"
        ) from None
    if not (hasattr(model, "model") and hasattr(model, "lm_head")):
        raise UserError(
            f"model.base: decider-ai reads `.model` and `.lm_head`, and {type(model).__name__} lacks one. {REMEDY}"
        )
    if getattr(config, "quantization_config", None):
        raise UserError("model.base: its weights are quantized, and cannot be tuned. Choose its bfloat16 build.")
    with torch.device("meta"):
        pools = add_pooling_layer(model, pooling_depth)
    text = model.config.get_text_config()
    stacks = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    packed = [module for layer in max(stacks, key=len)[: -1 if pools else None] for module in layer.modules()]
    return Shape(
        family=model.config.model_type,
        weights=sum(parameter.numel() for parameter in model.parameters()),
        linear_weights=sum(module.weight.numel() for module in packed if isinstance(module, nn.Linear)),
        embedding=model.lm_head.weight.numel(),
        tied=bool(text.tie_word_embeddings),
        hidden=text.hidden_size,
        context=getattr(text, "max_position_embeddings", None),
        layers=tuple(_layer(layer, text) for layer in max(stacks, key=len)),
    )


def _layer(layer: nn.Module, config: Any) -> Layer:
    modules = {name.rpartition(".")[2]: module for name, module in layer.named_modules()}
    linears = [module for module in layer.modules() if isinstance(module, nn.Linear)]
    queries, keys = getattr(modules.get("o_proj"), "in_features", 0), getattr(modules.get("k_proj"), "out_features", 0)
    norm_widths = {"q_norm": queries, "k_norm": keys, "v_norm": keys, "norm": 0}  # the last is a part of `recurrent`
    # Experts are stacked in one tensor, and a token meets only a few of them.
    stacked = [weight for name, weight in layer.named_parameters() if "experts" in name and weight.ndim == 3]
    experts = sum(weight[0].numel() for weight in stacked) * getattr(config, "num_experts_per_tok", 1)
    return Layer(
        inputs=sum(linear.in_features for linear in linears),
        outputs=sum(linear.out_features for linear in linears) + experts // config.hidden_size,
        active_weights=sum(linear.weight.numel() for linear in linears) + experts,
        norms=sum(norm_widths.get(name, config.hidden_size) for name in modules if "norm" in name),
        queries=queries,
        keys=2 * keys,
        recurrent=getattr(modules.get("linear_attn"), "value_dim", 0),
    )
