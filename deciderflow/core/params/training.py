"""The sections that shape a training: `recipe`, `model`, `train`, `checkpoints` and `hardware`.

The `hardware` section. A change here never makes a trained model stale.
"""

from typing import Literal

from pydantic import Field, PositiveFloat

from deciderflow.core.files import Frozen
from deciderflow.core.questions import Layout


class RecipeParams(Frozen):
    url: str = Field(
        "https://raw.githubusercontent.com/Mapika/decider/main/scripts/train.sh",
        pattern=r"^https?://\S+$",
        description="The upstream training script. It is read, never run.",
    )
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$", description="Refuse a script with another hash.")
    mode: Literal["full", "delta"] | None = Field(None, description="Take that recipe's values as defaults.")


Schedule = Literal["constant", "linear", "cosine", "one_cycle", "step", "exponential", "plateau", "newbob"]


class TrainParams(Frozen):
    epochs: float = Field(2, ge=0, le=1000, description="May be fractional. 0 ships the base model as it is.")
    lr: float = Field(3e-4, gt=0, le=1, description="The peak learning rate.")
    head_lr: float = Field(1e-3, ge=0, le=1, description="The peak learning rate of label rows started from a probe.")
    batch_size: int = Field(16, ge=1, description="Records for each optimizer step, however they are cut up to fit.")
    batch_tokens: int | None = Field(
        None, ge=64, description="Fill a batch with about this many tokens of plain rows, in place of `batch_size`."
    )
    accumulation: int = Field(1, ge=1, description="Batches for each optimizer step.")
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes the adapters' start, the order of records and dropout.")
    max_records: int | None = Field(None, ge=1, description="Train on a random subset of this size.")
    teacher: Literal["encoder"] | None = Field(
        None,
        description="`encoder`: a decoder also learns the answers of `calibrate.encoder`, fitted to the same rows, "
        "on those and on `data.unlabelled`.",
    )

    optimizer: Literal["adamw", "adam", "sgd"] = Field(
        "adamw", description="`adam` and `sgd` apply `weight_decay` as an L2 penalty."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, and Adam's first beta.")
    beta2: float = Field(0.95, gt=0, lt=1, description="Adam's second beta.")
    weight_decay: float = Field(0, ge=0, le=1, description="Applies to matrices, not to norms or biases.")
    clip_norm: float | None = Field(1, gt=0, description="The largest gradient norm. Null: no clipping.")
    brier_weight: float = Field(0, ge=0, description="The weight of a Brier term beside the cross-entropy.")
    label_smoothing: float = Field(0, ge=0, lt=1, description="The share of each label spread over its options.")
    class_weights: Literal["balanced"] | dict[str, dict[str, PositiveFloat]] | None = Field(
        None, description="`balanced`, or weights by question id and option name."
    )

    schedule: Schedule = Field("linear", description="How the rates move.")
    warmup_share: float = Field(0.1, ge=0, lt=1, description="The share of the steps over which the rates rise.")
    warmup_steps: int | None = Field(None, ge=0, description="The warm-up in steps, in place of `warmup_share`.")
    decay_factor: float = Field(
        0.5, gt=0, lt=1, description="The factor of `step`, `exponential` and `plateau`, and newbob's halving factor."
    )
    decay_epochs: float = Field(1, gt=0, description="Epochs for each `decay_factor` under `step` and `exponential`.")
    plateau_patience: int = Field(1, ge=1, description="Validations with no new best before `plateau` lowers the rate.")
    min_gain: float = Field(
        0.005, ge=0, lt=1, description="newbob starts halving, and then stops, at a smaller relative gain than this."
    )

    validate_every: int | None = Field(None, ge=1, description="Also validate every this many steps.")
    validation_limit: int | None = Field(None, ge=1, description="Validate on at most this many records.")
    best_by: Literal["calibrated_loss", "loss"] = Field(
        "calibrated_loss",
        description="The validation loss that picks the best checkpoint and steers the schedule. `calibrated_loss` "
        "forgives overconfidence that a temperature will mend.",
    )
    patience: int | None = Field(None, ge=1, description="Stop after this many validations with no new best.")
    score_test: bool = Field(False, description="Score the test set after each epoch, for the log alone.")

    shuffle_options: bool = Field(False, description="Show a choice's options in a new order at each step.")
    max_options: int = Field(255, ge=2, le=255, description="Sample a larger choice down to this many options.")
    none_prob: float = Field(0, ge=0, le=1, description="How often a choice gains a none-of-the-above option.")
    schema_first_prob: float | None = Field(
        None, ge=0, le=1, description="The share of records shown schema first. Null: all in `model.layout`."
    )
    resample_every_epoch: bool = Field(
        True, description="False repeats the first epoch's batches, options and layouts, in a new order."
    )
    resume_from: str | None = Field(
        None, description="A checkpoint folder outside `out` to continue, whatever its data and parameters."
    )

    def moving_options(self) -> dict[str, bool | int]:
        """The keys in use that move options to other letters, each with the value that would not."""
        steady = {"shuffle_options": False, "max_options": 255, "none_prob": 0}
        return {key: value for key, value in steady.items() if getattr(self, key) != value}


class CheckpointParams(Frozen):
    every_minutes: float = Field(10, ge=0, description="Time between checkpoints. Each epoch also ends with one.")
    keep: int = Field(2, ge=2, description="How many checkpoints an unfinished run keeps.")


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
    def is_decoder(self) -> bool:
        """A decoder answers any question, stock decider-ai loads it, and its guard needs an encoder of its own."""
        return self.kind == "decoder"

    @property
    def descends(self) -> bool:
        """Whether it trains in steps."""
        return self.method != "frozen"

    def as_trained(self, train: TrainParams, *, fixed_questions: bool) -> "ModelParams":
        """A pooling layer scores each option of each question by its place, so those must be known and stay put."""
        pools = fixed_questions and not train.moving_options() and self.label_rows == "probe" and train.epochs
        return self if pools else self.model_copy(update={"pooling_depth": None})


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
