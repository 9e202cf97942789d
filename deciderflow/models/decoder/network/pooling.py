"""A last decoder layer that is wired to average the state's tokens into the answer slot.

A raw base's slot holds little of the state, and the mean of its tokens holds a lot. The layer is of the base's own
kind, so whatever loads the base also loads the tuned model. Its attention takes the mean and scores it for the options
of every question. Its feed-forward part passes on the scores of the question that was asked.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# The others put a norm on the keys or on the layer's output, which the wiring does not allow for.
POOLING_FAMILIES = frozenset({"llama", "qwen2"})
GATE = 12.0  # far enough from zero for SiLU to be either linear or shut
LARGEST_LOGIT = 32.0  # of a slot that holds nothing else; a higher one would drown the scores in the slot's own noise
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Readout:
    """Linear maps from the layer's input, after it is scaled to a root mean square of 1."""

    focus: Tensor  # (hidden,): a token's attention score
    constant: Tensor  # (hidden,): 1 at every slot
    asked: Tensor  # (questions, hidden): 1 at the slots of that question, and -1 at the others
    options: list[int]  # of each question
    scores: Tensor  # (all options, hidden): logits, from the mean of the tokens
    biases: Tensor  # (all options,)
    scores_size: float  # the usual length of all those logits together
    quiet: Tensor  # (hidden, hidden): orthonormal rows, first those that the slots use least
    slot_size: float  # the slots' root mean square before the scaling


def add_pooling_layer(language_model: Any, depth: float | None) -> bool:
    """In place of the base's top layers, which serve the next word. It adds nothing until it is wired or trained."""
    config = language_model.config
    if depth is None or config.model_type not in POOLING_FAMILIES:
        return False
    layers = language_model.model.layers
    # A model that is tuned again loses only its pooling layer.
    tuned = getattr(config, "ends_in_pooling_layer", False)
    kept = len(layers) - 1 if tuned else math.ceil(round(depth * len(layers), 6))
    del layers[kept:]
    if getattr(config, "layer_types", None):
        config.layer_types = [*config.layer_types[:kept], "full_attention"]
    config.num_hidden_layers, config.ends_in_pooling_layer = kept + 1, True
    layer = type(layers[-1])(config, kept).to(language_model.dtype)
    for module in layer.modules():
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
    for silent in (layer.self_attn.o_proj, layer.mlp.down_proj):
        nn.init.zeros_(silent.weight)
    layers.append(layer)
    return True


def has_room(config: Any, options: Sequence[int]) -> bool:
    """Each option takes two neurons, and the slot must carry the scores and the answer beside its own content."""
    carried = min(sum(options), _value_size(config)) + max(options) + len(options)
    return bool(2 * sum(options) <= config.intermediate_size and carried <= 0.9 * config.hidden_size)


def is_steady(slots: Sequence[Tensor]) -> bool:
    """From each question's scaled slots: whether their own variation, read as a score, stays under one logit."""
    variation = torch.cat([states - states.mean(0) for states in slots])
    return bool(variation.square().mean().sqrt() * LARGEST_LOGIT < variation.shape[1] ** 0.5)


def wired_weights(config: Any, weights: Mapping[str, Tensor], readout: Readout) -> tuple[Weights, Tensor]:
    """The layer's `weights` by projection, rewritten, and rows that read its scaled output: each logit, and then 1."""
    # Where the options outnumber the values' dimensions, the weakest combinations of scores are dropped.
    unpack = torch.linalg.svd(readout.scores, full_matrices=False).U[:, : _value_size(config)]
    carried = unpack.shape[1]
    carriers, answers = readout.quiet[:carried], readout.quiet[carried : carried + max(readout.options)]
    # What the layer writes into the slot must not pass for another question.
    untouched = readout.quiet[carried + len(answers) :]
    asked, constant = (detector @ untouched.T @ untouched for detector in (readout.asked, readout.constant))
    unit = config.hidden_size**0.5 / LARGEST_LOGIT  # what one logit measures in the scaled slot
    # The scores make the slot longer, and the next norm shrinks all of it.
    growth = math.hypot(1, readout.scores_size / LARGEST_LOGIT)
    question = torch.arange(len(readout.options)).repeat_interleave(torch.tensor(readout.options))
    letter = torch.cat([torch.arange(count) for count in readout.options])

    gates = growth * GATE * asked[question]
    logits = growth * (unpack @ carriers / unit + readout.biases.outer(constant))
    written = answers[letter].T * (unit * readout.slot_size / GATE)
    gate, up, down = (weights[name].clone() for name in ("gate_proj", "up_proj", "down_proj"))
    # Two neurons for each option, whose difference is a gate that stays fully open or shut if `asked` is a bit off.
    neurons, margin = 2 * len(letter), growth * GATE / 2 * constant
    gate[:neurons], up[:neurons] = torch.cat([gates + margin, gates - margin]), logits.repeat(2, 1)
    down[:, :neurons] = torch.cat([written, -written], dim=1)
    attention = _attention(config, weights, readout, unpack.T @ readout.scores, carriers.T * unit * readout.slot_size)
    rows = growth * torch.cat([answers / unit, constant[None]])
    return attention | {"gate_proj": gate, "up_proj": up, "down_proj": down}, rows


def _attention(config: Any, weights: Mapping[str, Tensor], readout: Readout, values: Tensor, output: Tensor) -> Weights:
    size, heads, key_heads = head_size(config), config.num_attention_heads, config.num_key_value_heads
    steady = size // 2 - 1  # of a head's dimensions, this one and its twin turn least with position
    query, key, value = torch.zeros_like(weights["q_proj"]), weights["k_proj"].clone(), weights["v_proj"].clone()
    query[steady::size] = readout.constant * size**0.5
    key[steady::size], key[steady + size // 2 :: size] = readout.focus, 0
    value[: len(values)] = values
    by_key_head = functional.pad(output, (0, len(value) - len(values))).unflatten(1, (key_heads, size))
    shared = by_key_head.repeat_interleave(heads // key_heads, dim=1).flatten(1) * (key_heads / heads)
    return {"q_proj": query, "k_proj": key, "v_proj": value, "o_proj": shared}


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _value_size(config: Any) -> int:
    return int(head_size(config) * config.num_key_value_heads)
