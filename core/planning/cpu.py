"""Whether this CPU multiplies faster in bfloat16."""

import timeit
from functools import cache

import torch

LEAST_GAIN = 1.5  # on bare products, which are only part of a step
LEAST_WEIGHTS = 10_000_000  # a smaller model's time is not in its products


def has_bfloat16() -> bool:
    has = torch.cpu.get_capabilities().get
    return bool(has("avx512_bf16") or has("amx_bf16"))


@cache
def bfloat16_wins() -> bool:
    """Measured, since a virtual machine may name the instructions and not run them at speed."""
    return has_bfloat16() and _product_seconds(torch.float32) >= LEAST_GAIN * _product_seconds(torch.bfloat16)


def _product_seconds(dtype: torch.dtype) -> float:
    matrix = torch.ones(768, 768, dtype=dtype)
    return min(timeit.repeat(lambda: matrix @ matrix.T, number=1, repeat=8))
