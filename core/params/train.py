"""The `train` and `checkpoints` sections."""

from typing import Literal

from pydantic import Field, PositiveFloat

from deciderflow.core.files import Frozen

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
