"""The kernel of Qwen3.5's recurrent layers on a GPU: the fast one if it works there, and else the plain one."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.core.errors import first_line
from deciderflow.data.prompts import patch_for_mps

log = logging.getLogger(__name__)
Kernel = Callable[..., tuple[Tensor, Any]]
TOLERANCE = 0.1  # relative; 16 bits stay well below it
TRIAL_SHAPE = (2, 80)  # segments, and tokens in each: more than one chunk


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
        if device.type == "cuda" and fast is not plain and not hasattr(fast, "bucketed"):
            modeling.torch_chunk_gated_delta_rule = bucketed(fast)


def plain_kernel(kernel: Kernel) -> Kernel:
    """transformers offers no way to the torch function, which it wraps once in a function and once in a module."""
    plain: Kernel = inspect.unwrap(kernel)
    if isinstance(plain, nn.Module):
        plain = inspect.unwrap(inspect.getclosurevars(type(plain).forward).nonlocals["func"])
    return plain


def bucketed(kernel: Kernel) -> Kernel:
    """Triton compiles and tunes again for each number of segments, so empty ones fill it to a power of two."""

    def call(query: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, Any]:
        count = len(query)
        missing = (1 << (count - 1).bit_length()) - count if query.is_cuda else 0

        def filled(each: Any) -> Any:
            pads = missing and isinstance(each, Tensor)
            return functional.pad(each, (0, 0) * (each.ndim - 1) + (0, missing)) if pads else each

        named = {name: filled(each) for name, each in options.items()}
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
    return [each.detach().float() for each in (output, *gradients)]
