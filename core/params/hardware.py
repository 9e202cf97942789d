"""The `hardware` section. A change here never makes a trained model stale."""

from typing import Literal

from pydantic import Field

from deciderflow.core.files import Frozen

LACKED_PRECISIONS = {"cpu": ("float16",), "mps": ("float16", "bfloat16")}


class HardwareParams(Frozen):
    device: Literal["auto", "cuda", "mps", "cpu"] = Field("auto", description="`auto`: CUDA, else MPS, else the CPU.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description="`auto`: bfloat16 on CUDA and on a CPU that is faster in it, float16 on older cards, else float32.",
    )
    cpu_bfloat16: bool = Field(True, description="False: `auto` keeps a CPU in float32.")
    qlora: bool | None = Field(
        None, description="Hold the base of a LoRA in 4 bits. Null: only where nothing else fits."
    )
    micro_batch_tokens: int | None = Field(None, ge=16, description="Tokens in one forward pass. Null: what fits.")
    gradient_checkpointing: bool | None = Field(None, description="Null: only where the memory needs it.")
    fast_path: bool = Field(True, description="Compute shared prefixes once. False: plain padded rows.")
    processes: int = Field(1, ge=1, description="Training processes on each machine, one for each GPU.")
    strategy: Literal["ddp", "fsdp"] = Field("ddp", description="`fsdp` shards a model that does not fit one GPU.")
    machines: int = Field(1, ge=1, description="Machines that train together.")
    machine_rank: int = Field(0, ge=0, description="This machine's number. Machine 0 writes and logs.")
    address: str = Field("127.0.0.1:29500", pattern=r"^.+:\d+$", description="Machine 0's host and port.")
