"""How a training runs on the hardware at hand."""

from typing import Literal

from deciderflow.core.files import Frozen

Precision = Literal["float32", "bfloat16", "float16"]


class Plan(Frozen):
    device: Literal["cuda", "mps", "cpu"]
    device_name: str
    precision: Precision
    micro_batch_tokens: int  # distinct tokens on the fast path, else padded tokens
    gradient_checkpointing: bool
    fast_path: bool
    qlora: bool = False
