"""Defaults that follow the base, the data or the upstream recipe, and advice on values that go against them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from deciderflow.core.findings import Finding, warning

RAW, RELEASED = "raw base", "released checkpoint"
MANY_ROWS = 8000  # no default tells larger amounts apart
SMALL_BASE, LARGE_BASE = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
SMALL_E5, LARGE_E5 = "intfloat/e5-small-v2", "intfloat/e5-base-v2"
ENGLISH_BASES = [SMALL_BASE, LARGE_BASE, SMALL_E5, LARGE_E5]
MULTILINGUAL_BASE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENCODER_KEYS = {"decoder": "calibrate.encoder", "encoder": "model.base"}  # where each kind names its sentence encoder

# The upstream trainer's options, and the keys that do the same here.
COUNTERPARTS = {
    "lr": "train.lr",
    "epochs": "train.epochs",
    "warmup": "train.warmup_steps",
    "wd": "train.weight_decay",
    "max_tokens": "train.batch_tokens",
    "accum": "train.accumulation",
    "max_ctx": "model.max_state_tokens",
    "brier_w": "train.brier_weight",
    "label_smooth": "train.label_smoothing",
    "eval_every": "train.validate_every",
    "eval_limit": "train.validation_limit",
    "train_cap": "train.max_records",
    "seed": "train.seed",
    "resample_every_epoch": "train.resample_every_epoch",
    "none_prob": "train.none_prob",
    "schema_first_prob": "train.schema_first_prob",
    "max_options": "train.max_options",
}
# What the upstream trainer always does.
IMPLIED = {
    "model.method": "full",
    "model.label_rows": "keep",
    "train.schedule": "cosine",
    "train.shuffle_options": True,
}


class Situation(NamedTuple):
    """What the defaults follow. What is not known meets no condition."""

    base: str = ""  # RAW or RELEASED
    method: str = ""
    layout: str = ""
    rows: int | None = None  # to train on
    foreign: bool = False  # the states are not in English


class Default(NamedTuple):
    """Values for the situations that meet every condition. For each key, the first default that applies wins."""

    values: dict[str, Any]
    base: str | None = None
    method: str | None = None
    layout: str | None = None
    least_rows: int | None = None
    below_rows: int | None = None
    foreign: bool = False

    def applies(self, situation: Situation) -> bool:
        rows = situation.rows
        return (
            all(getattr(self, name) in (None, getattr(situation, name)) for name in ("base", "method", "layout"))
            and (self.least_rows is None or (rows is not None and rows >= self.least_rows))
            and (self.below_rows is None or (rows is not None and rows < self.below_rows))
            and (situation.foreign or not self.foreign)
        )

    @property
    def conditions(self) -> str:
        least = self.least_rows and f"{self.least_rows:,} rows or more"
        below = self.below_rows and f"under {self.below_rows:,} rows"
        language = self.foreign and "text that is not English"
        return ", ".join(part for part in (self.base, self.method, self.layout, least, below, language) if part)


class Advice(NamedTuple):
    key: str
    finding: Finding
    if_chosen: bool | None = None  # True: only where the user set the key. False: only where they did not


def idle(key: str, reason: str) -> Advice:
    return Advice(key, warning(f"it has no effect while {reason}. Remove it."), if_chosen=True)


def default_value(defaults: Sequence[Default], situation: Situation, key: str) -> Any:
    return next(default.values[key] for default in defaults if default.applies(situation) and key in default.values)
