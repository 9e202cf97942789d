"""The values that suit an encoder, and what it costs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from deciderflow.core.findings import error, warning
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import (
    ENGLISH_BASES,
    LARGE_BASE,
    MULTILINGUAL_BASE,
    SMALL_BASE,
    SMALL_E5,
    Advice,
    Default,
    Situation,
    default_value,
    idle,
)
from deciderflow.core.params.sections import TrainParams

if TYPE_CHECKING:
    import optuna

    from deciderflow.models.machine import Machine

ACTIVE_WEIGHTS = {SMALL_BASE: 10.8e6, LARGE_BASE: 85.5e6}
DEFAULTS = [
    Default({"model.base": MULTILINGUAL_BASE}, foreign=True),
    # The larger base is a point or two more accurate, and six times slower.
    Default({"model.base": LARGE_BASE}, least_rows=500),
    Default(
        {"model.base": SMALL_BASE, "model.method": "frozen", "model.pooling_depth": None, "calibrate.encoder": None}
    ),
    Default({"train.batch_size": 32, "train.epochs": 4}, method="full", least_rows=1000),
    Default({"train.lr": 5e-5, "train.batch_size": 16, "train.epochs": 6}, method="full"),
]
PROMPT_KEYS = [
    *(f"model.{name}" for name in ("layout", "label_rows", "pooling_depth", "lora_rank", "lora_alpha", "lora_dropout")),
    *(f"train.{name}" for name in ("shuffle_options", "max_options", "none_prob", "schema_first_prob", "teacher")),
    *("calibrate.encoder", "data.replay", "hardware.qlora"),
]
FROZEN_KEYS = ("seed", "max_records", "class_weights")


def advise(params: Params, situation: Situation) -> Iterator[Advice]:
    method, data = params.model.method, params.data
    if method == "lora":
        yield Advice("model.method", error("an encoder's method is `frozen` or `full`. Remove the key."))
    if params.recipe.mode:
        yield Advice("recipe.mode", error("the upstream recipe trains a decoder. Set it to null."))
    if data.retention:
        yield Advice("data.retention", error("an encoder answers no other questions. Remove the key."))
    if method == "full" and data.validation is None and not data.validation_share:
        yield Advice(
            "data.validation_share", error("a tuned encoder's heads are mixed on the validation set. Use 0.1.")
        )
    if method == "full" and params.train.optimizer != "sgd" and params.train.lr > 5e-4:
        yield Advice("train.lr", warning(f"{params.train.lr:g} can wreck an encoder. Remove the key."))
    keys = [f"train.{name}" for name in TrainParams.model_fields if name not in FROZEN_KEYS and method == "frozen"]
    yield from (idle(key, "`model.kind` is `encoder`") for key in PROMPT_KEYS)
    yield from (idle(key, "`model.method` is `frozen`") for key in keys if key not in PROMPT_KEYS)


def starting_points() -> list[dict[str, Any]]:
    frozen = [{"model.base": base, "model.method": "frozen"} for base in ENGLISH_BASES]
    return [*frozen, *({"model.base": base, "model.method": "full"} for base in (SMALL_BASE, SMALL_E5, LARGE_BASE))]


def propose(trial: "optuna.Trial") -> dict[str, Any]:
    """A frozen encoder has nothing to set."""
    return {
        "model.base": trial.suggest_categorical("encoder base", ENGLISH_BASES),
        "model.method": "full",
        "train.lr": trial.suggest_float("encoder lr", 2e-5, 2e-4, log=True),
        "train.epochs": trial.suggest_int("encoder epochs", 1, 8),
    }


def training_seconds(active_weights: float, tokens: float, rows: int, machine: "Machine") -> float:
    """The heads are solved on the CPU: a few systems, in float64."""
    return 2 * active_weights * tokens / machine.devices[0].flops + rows * min(rows, 12_000) ** 2 / 1.2e10 + 2


def rough_seconds(rows: int, tokens: float, machine: "Machine") -> float:
    base = default_value(DEFAULTS, Situation("", "", "", rows), "model.base")
    return training_seconds(ACTIVE_WEIGHTS[base], tokens, rows, machine)
