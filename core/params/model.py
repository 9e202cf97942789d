"""The `model` section."""

from typing import Literal

from pydantic import Field

from deciderflow.core.data.questions import Layout
from deciderflow.core.files import Frozen
from deciderflow.core.params.train import TrainParams

# The probe is fitted on at least this much of the training set.
PROBE_ROWS, PROBE_RECORDS = 2048, 512
TO_ENCODER = "make the `model` section of params.yaml this one line: `model: {kind: encoder}`"


class ModelParams(Frozen):
    kind: Literal["decoder", "encoder"] = Field(
        "decoder", description="A language model, or a sentence encoder under heads. Left out: whichever `base` is."
    )
    base: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1, description="A Hub name or a folder.")
    revision: str | None = Field(None, description="A Hub tag or commit. Null: the commit found at the first run.")
    method: Literal["lora", "full", "frozen"] = Field(
        "lora", description="Tune a decoder's low-rank adapters, or every weight, or only an encoder's heads."
    )
    layout: Layout = Field("state_first", description="Whether the state or the question opens the prompt.")
    max_state_tokens: int = Field(1536, ge=8, le=32768, description="A longer state is cut at its end.")
    label_rows: Literal["probe", "keep"] = Field(
        "probe",
        description="`probe` starts the output rows of the option letters from a linear probe and trains them. "
        "`keep` leaves them a part of the base model.",
    )
    pooling_depth: float | None = Field(
        0.6,
        gt=0,
        le=1,
        description="With a probe on a Llama or Qwen2 base, keep this share of its layers, and end them with one that "
        "averages the state into the answer slot. Null: keep them all, and probe the slot.",
    )
    lora_rank: int = Field(16, ge=1, le=512, description="The rank of the adapters, on every linear layer.")
    lora_alpha: int = Field(32, ge=1, description="The adapters are scaled by `lora_alpha / lora_rank`.")
    lora_dropout: float = Field(0, ge=0, lt=1, description="Dropout on the adapters' input.")

    @property
    def descends(self) -> bool:
        """Whether it trains in steps."""
        return self.method != "frozen"

    def as_trained(self, train: TrainParams, *, fixed_questions: bool) -> "ModelParams":
        """A pooling layer scores each option of each question by its place, so those must be known and stay put."""
        pools = fixed_questions and not train.moving_options() and self.label_rows == "probe" and train.epochs
        return self if pools else self.model_copy(update={"pooling_depth": None})
