"""QLoRA: the frozen weights under the adapters, in 4 bits."""

import logging
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from peft.tuners import lora

from deciderflow.models.decoder.network.decision_network import DecisionNetwork

FORM: dict[str, Any] = {"quant_type": "nf4", "compress_statistics": False}


def import_bitsandbytes() -> None:
    """Before peft does. On some CPUs its import would fetch a kernel from the Hub and run it, given `kernels`."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels, sys.modules["kernels"] = sys.modules.get("kernels"), None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def quantize_base(network: DecisionNetwork, dtype: torch.dtype) -> None:
    """From bfloat16, on the CPU, so that every machine and the merging get the same codes. The rest goes to `dtype`."""
    from bitsandbytes.nn.modules import Linear4bit, Params4bit

    for layer in _adapted(network):
        plain = layer.base_layer
        packed = Linear4bit(plain.in_features, plain.out_features, False, dtype, device="meta", **FORM)
        weight: Any = Params4bit(plain.weight.data.float(), module=packed, **FORM)
        packed.weight, packed.bias = weight.to("cpu"), plain.bias  # the move is what quantizes
        packed.support_avx512bf16_for_cpu = False  # its layout for scoring has no backward pass
        layer.base_layer = packed
    for parameter in network.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.to(dtype)


@torch.no_grad()
def round_base(network: DecisionNetwork) -> None:
    """The adapters have learnt to make up for the 4 bits, so they are merged into the weights that they saw."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for layer in _adapted(network):
        weight = layer.base_layer.weight
        weight.copy_(dequantize_4bit(*quantize_4bit(weight, **FORM)))


def _adapted(network: DecisionNetwork) -> Iterator[Any]:
    """Not the pooling layer, whose weights are still to be written."""
    kept = set(network.last_layer.modules() if network.pools else ())
    return iter([each for each in network.modules() if isinstance(each, lora.Linear) and each not in kept])
