"""A base model made trainable, and a tuned one made plain again."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from torch import Tensor, nn

from deciderflow.core.artifacts.training import TrainedModel
from deciderflow.core.params.model import ModelParams
from deciderflow.models.decoder.network.adapters import adapted_forward
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.pooling import add_pooling_layer
from deciderflow.models.decoder.training.quantizing import import_bitsandbytes

TOLERATED_LOSS = 0.1  # the size of the rounding, beside that of the update


def trainable_network(
    language_model: Any, label_tokens: Sequence[int], model: ModelParams | TrainedModel
) -> DecisionNetwork:
    probed = model.label_rows == "probe"
    pools = probed and add_pooling_layer(language_model, model.pooling_depth)
    network = DecisionNetwork(language_model, label_tokens, own_head=probed, pools=pools)
    if model.method == "lora":
        config = LoraConfig(
            r=model.lora_rank, lora_alpha=model.lora_alpha, lora_dropout=model.lora_dropout, target_modules="all-linear"
        )
        import_bitsandbytes()
        inject_adapter_in_model(config, language_model)
        for layer in language_model.modules():
            if isinstance(layer, lora.Linear):
                layer.forward = partial(adapted_forward, layer)  # type: ignore[method-assign]
    elif network.head and language_model.lm_head.weight is not language_model.get_input_embeddings().weight:
        language_model.lm_head.requires_grad_(False)
    # In 16 bits a small update rounds to nothing.
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return network


@torch.no_grad()
def merged_model(network: DecisionNetwork, weights: Mapping[str, Tensor]) -> Any:
    """The language model with `weights` folded in, as stock decider-ai loads it. Uses the network up."""
    language_model, squares = network.language_model, torch.zeros(2)
    added = set(network.last_layer.parameters() if network.pools else ())
    body = set(language_model.parameters()) - added
    for name, tensor in network.tuned_tensors().items():
        if tensor in body and ".lora_" not in name:
            squares += _rounding_and_update(tensor, weights[name])
        tensor.copy_(weights[name])
    for name, layer in list(language_model.named_modules()):
        if isinstance(layer, lora.Linear):
            plain: Any = layer.base_layer
            before = plain.weight.clone()
            layer.merge()
            squares += 0 if plain.weight in added else _rounding_and_update(before, plain.weight)
            language_model.set_submodule(name, plain)
    language_model.config.loses_in_bfloat16 = bool(squares[0] > TOLERATED_LOSS**2 * squares[1])
    if network.head:
        # The letters also stand in the prompt, so their input embeddings must not follow the label rows.
        output_rows = language_model.lm_head.weight.clone()
        output_rows[network.label_tokens] = network.head(len(network.label_tokens)).to(output_rows.dtype)
        language_model.lm_head.weight = nn.Parameter(output_rows)
        language_model.config.tie_word_embeddings = False
    return language_model


def _rounding_and_update(before: Tensor, after: Tensor) -> Tensor:
    """The squares of what bfloat16 would take from a tuned weight, and of what the tuning gave it."""
    return torch.stack([(after - each).float().square().sum() for each in (after.bfloat16(), before)])
