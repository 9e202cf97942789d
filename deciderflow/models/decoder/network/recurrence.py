"""The gated delta layers of Qwen3.5 over a prefix tree.

No mask stops a recurrent layer, so each segment starts from the state that its parent ended in. The state is an
ordinary tensor and no cache is involved, which keeps gradient checkpointing exact."""

import inspect
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.core.errors import first_line
from deciderflow.data.prompts import patch_for_mps
from deciderflow.models.decoder.network.tree import Indices, PrefixTree
from deciderflow.models.devices import to_device

# Each level of the tree is one more pass of the recurrence, which a short shared run does not repay.
LEAST_SHARED = 24
log = logging.getLogger(__name__)
Kernel = Callable[..., tuple[Tensor, Any]]
TOLERANCE = 0.1  # relative; 16 bits stay well below it
TRIAL_SHAPE = (2, 80)  # segments, and tokens in each: more than one chunk


@dataclass(frozen=True)
class Wave:
    """Segments of one depth and of similar length, which run side by side."""

    shape: tuple[int, int]  # segments, and the longest one's tokens
    parents: Tensor | None  # indices into the final states of the waves before
    has_children: bool


@dataclass(frozen=True)
class TreeRecurrence:
    waves: list[Wave]
    gather: Tensor  # the token at each place of each wave; one past the last token where a segment is padded
    scatter: Tensor  # the place of each token
    stream: Tensor  # the segments end to end, each behind the tokens that its convolution reads
    unstream: Tensor  # the place of each token in the convolved stream


def plan_recurrence(tree: PrefixTree, kernel_size: int, device: torch.device) -> TreeRecurrence:
    on_device = partial(to_device, device=device)
    blank = len(tree.tokens)
    parents = {segment.parent for segment in tree.segments}
    waves: list[Wave] = []
    gather: list[Indices] = []
    state_index: dict[int, int] = {}
    for members in _group_segments(tree):
        segments = [tree.segments[member] for member in members]
        offsets = np.arange(max(segment.length for segment in segments))
        gather += [np.where(offsets < segment.length, segment.start + offsets, blank) for segment in segments]
        starts = None if segments[0].parent < 0 else np.array([state_index[segment.parent] for segment in segments])
        has_children = not parents.isdisjoint(members)
        waves.append(Wave((len(members), len(offsets)), None if starts is None else on_device(starts), has_children))
        if has_children:
            state_index.update({member: index for index, member in enumerate(members, start=len(state_index))})
    places = np.concatenate(gather)
    scatter = np.argsort(places, kind="stable")[:blank]
    stream, unstream = _convolution_stream(tree, kernel_size - 1)
    return TreeRecurrence(waves, *map(on_device, (places, scatter, stream, unstream)))


def _group_segments(tree: PrefixTree) -> list[list[int]]:
    """By depth, then by length within a factor of four, which bounds the padding."""
    depths: list[int] = []
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, segment in enumerate(tree.segments):
        depths.append(depths[segment.parent] + 1 if segment.parent >= 0 else 0)
        groups[depths[index], (((segment.length - 1) // 64).bit_length() + 1) // 2].append(index)
    return [groups[key] for key in sorted(groups)]


def _convolution_stream(tree: PrefixTree, history: int) -> tuple[Indices, Indices]:
    blank = len(tree.tokens)
    previous = np.append(np.where(tree.previous < 0, blank, tree.previous), blank)
    stream: list[int] = []
    unstream: list[int] = []
    for segment in tree.segments:
        before = [segment.start]
        for _ in range(history):
            before.append(previous[before[-1]])
        unstream += range(len(stream), len(stream) + segment.length)
        stream += [*before[:0:-1], *range(segment.start, segment.stop)]
    return np.array(stream, dtype=np.int64), np.array(unstream, dtype=np.int64)


def _select(states: Tensor, indices: Tensor) -> Tensor:
    """Rows of `states`, with zeros for the index one past the last."""
    return functional.pad(states, (0, 0, 0, 1)).index_select(0, indices)


def _convolve(layer: Any, mixed: Tensor, plan: TreeRecurrence) -> Tensor:
    stream = _select(mixed, plan.stream).T[None]
    convolved = functional.conv1d(stream, layer.conv1d.weight, layer.conv1d.bias, groups=layer.conv_dim)
    return functional.silu(convolved[0].T.contiguous().index_select(0, plan.unstream))


def _recur(layer: Any, mixed: Tensor, decay: Tensor, beta: Tensor, plan: TreeRecurrence) -> Tensor:
    # transformers runs this on the flash-linear-attention kernels where it can. Importing it takes a second.
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    sizes = [wave.shape[0] * wave.shape[1] for wave in plan.waves]
    # Padding gets a decay and a beta of zero, which leave the state as it is.
    inputs = (_select(states, plan.gather).split(sizes) for states in (mixed, decay, beta))
    outputs: list[Tensor] = []
    final_states: list[Tensor] = []
    for wave, wave_mixed, wave_decay, wave_beta in zip(plan.waves, *inputs, strict=True):
        query, key, value = wave_mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], dim=-1)
        output, final_state = torch_chunk_gated_delta_rule(
            query.reshape(*wave.shape, -1, layer.head_k_dim),
            key.reshape(*wave.shape, -1, layer.head_k_dim),
            value.reshape(*wave.shape, -1, layer.head_v_dim),
            g=wave_decay.reshape(*wave.shape, -1),
            beta=wave_beta.reshape(*wave.shape, -1),
            initial_state=None if wave.parents is None else torch.cat(final_states).index_select(0, wave.parents),
            output_final_state=wave.has_children,
            use_qk_l2norm_in_kernel=True,
        )
        outputs.append(output.flatten(0, 1))
        if wave.has_children:
            final_states.append(final_state)
    return torch.cat(outputs).index_select(0, plan.scatter)


def _forward(
    layer: Any,
    plain_forward: Callable[..., Tensor],
    hidden_states: Tensor,
    tree_recurrence: TreeRecurrence | None = None,
    **arguments: Any,
) -> Tensor:
    if tree_recurrence is None:
        return plain_forward(hidden_states, **arguments)
    states = hidden_states[0]
    mixed = _convolve(layer, layer.in_proj_qkv(states), tree_recurrence)
    decay = -layer.A_log.float().exp() * functional.softplus(layer.in_proj_a(states).float() + layer.dt_bias)
    recurred = _recur(layer, mixed, decay, layer.in_proj_b(states).sigmoid(), tree_recurrence)
    gated = layer.norm(recurred.reshape(-1, layer.head_v_dim), layer.in_proj_z(states).reshape(-1, layer.head_v_dim))
    output: Tensor = layer.out_proj(gated.reshape(1, len(states), -1))
    return output


def teach_tree(model: nn.Module) -> int | None:
    """Let the model's recurrent layers take a tree. Returns their kernel size, or None where there are none."""
    layers: list[Any] = [module for name, module in model.named_modules() if name.endswith(".linear_attn")]
    for layer in layers:
        layer.forward = partial(_forward, layer, layer.forward)
    return layers[0].conv_kernel_size if layers else None


def choose_kernels(model: nn.Module, device: torch.device, precision: torch.dtype) -> None:
    if device.type == "mps":
        patch_for_mps()
    layer = next((module for name, module in model.named_modules() if name.endswith(".linear_attn")), None)
    if device.type == "cpu" or layer is None:
        return
    from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

    plain = plain_kernel(fast := modeling.torch_chunk_gated_delta_rule)
    expected = _trial(plain, layer, device, precision)
    try:
        found = _trial(fast, layer, device, precision)
        if not all((a - b).norm() <= TOLERANCE * b.norm() for a, b in zip(found, expected, strict=True)):
            raise ArithmeticError("their results are wrong")
    except Exception as error:  # Triton and its compiler raise many kinds
        log.warning("The fast linear-attention kernels fail here (%s): using the plain ones.", first_line(error))
        modeling.torch_chunk_gated_delta_rule = plain
    else:
        if device.type == "cuda" and not hasattr(fast, "bucketed"):
            modeling.torch_chunk_gated_delta_rule = bucketed(fast)


def plain_kernel(kernel: Kernel) -> Kernel:
    """transformers runs its torch function where a call's first tensor is on the CPU, and has no other switch."""
    stock = inspect.unwrap(kernel)

    def call(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
        return stock(on_cpu=torch.empty(0, device="cpu"), query=query, key=key, value=value, **options)

    call.__dict__.update(__wrapped__=stock)
    return call


def bucketed(kernel: Kernel) -> Kernel:
    """Triton compiles and tunes again for each number of segments, so empty ones fill it to a power of two."""

    def call(query: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, Any]:
        count = len(query)
        missing = (1 << (count - 1).bit_length()) - count if query.is_cuda else 0

        def filled(value: Any) -> Any:
            pads = missing and isinstance(value, Tensor)
            return functional.pad(value, (0, 0) * (value.ndim - 1) + (0, missing)) if pads else value

        named = {name: filled(value) for name, value in options.items()}
        output, state = kernel(filled(query), *map(filled, arguments), **named)
        return output[:count], None if state is None else state[:count]

    call.__dict__.update(bucketed=True, __wrapped__=kernel)
    return call


def _trial(kernel: Kernel, layer: Any, device: torch.device, precision: torch.dtype) -> list[Tensor]:
    """The output, and in training the gradients, where Hopper's fault lies."""
    noise, heads = torch.Generator().manual_seed(0), (*TRIAL_SHAPE, layer.num_v_heads)
    keys = (*TRIAL_SHAPE, layer.num_k_heads, layer.head_k_dim)
    shapes = [keys, keys, (*heads, layer.head_v_dim), heads, heads]
    inputs = [torch.randn(shape, generator=noise).to(device, precision).requires_grad_() for shape in shapes]
    query, key, value, decay, beta = inputs
    output = kernel(query, key, value, g=-decay.float().sigmoid(), beta=beta.sigmoid(), use_qk_l2norm_in_kernel=True)[0]
    gradients = torch.autograd.grad(output, inputs, value.detach()) if torch.is_grad_enabled() else ()
    return [tensor.detach().float() for tensor in (output, *gradients)]
