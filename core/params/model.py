"""The `model` section."""

from typing import Literal

from pydantic import Field

from deciderflow.core.files import Frozen
from deciderflow.core.questions import Layout


class ModelParams(Frozen):
    base: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1, description="A Hub name or a folder.")
    revision: str | None = Field(None, description="A Hub tag or commit. Null: the commit found at the first run.")
    method: Literal["lora", "full"] = Field("lora", description="Tune low-rank adapters, or every weight.")
    layout: Layout = Field("state_first", description="Whether the state or the question opens the prompt.")
    max_state_tokens: int = Field(1536, ge=8, le=32768, description="A longer state is cut at its end.")
    label_rows: Literal["probe", "keep"] = Field(
        "probe",
        description="`probe` starts the output rows of the option letters from a linear probe and trains them. "
        "`keep` leaves them a part of the base model.",
    )
    lora_rank: int = Field(16, ge=1, le=512, description="The rank of the adapters, on every linear layer.")
    lora_alpha: int = Field(32, ge=1, description="The adapters are scaled by `lora_alpha / lora_rank`.")
    lora_dropout: float = Field(0, ge=0, lt=1, description="Dropout on the adapters' input.")
