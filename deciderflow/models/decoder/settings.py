"""The values that suit a decoder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from deciderflow.core.findings import error, recommendation, warning
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import MANY_ROWS, RAW, RELEASED, Advice, Default, Situation, default_value, idle
from deciderflow.core.params.sections import ModelParams, TrainParams

if TYPE_CHECKING:
    import optuna

    from deciderflow.models.machine import Machine

DEFAULTS = [
    Default(
        {"train.lr": 1.2e-3, "train.head_lr": 3e-3, "train.label_smoothing": 0.1}, RAW, "lora", least_rows=MANY_ROWS
    ),
    Default({"train.lr": 7e-4}, RAW, "lora", least_rows=5000),
    Default({"train.lr": 5e-4}, RAW, "lora", least_rows=1000),
    Default({"train.lr": 3e-4}, RAW, "lora"),
    Default({"train.lr": 5e-5}, RAW, "full"),
    Default({"train.lr": 1e-4}, RELEASED, "lora"),
    Default({"train.lr": 8e-6}, RELEASED, "full"),
    Default({"model.label_rows": "probe", "train.shuffle_options": False}, RAW),
    Default({"model.label_rows": "keep", "train.shuffle_options": True}, RELEASED),
    # With this many rows, all the layers are worth their time.
    Default({"model.pooling_depth": None}, RAW, least_rows=MANY_ROWS),
    # A few hundred rows are enough to pick a checkpoint and a temperature, and the rest are better trained on.
    Default({"data.validation_share": 0.05}, least_rows=MANY_ROWS),
    # With the schema first, each step computes the schema once, so larger steps cost less.
    Default({"train.batch_size": 64}, layout="schema_first", least_rows=5000),
    Default({"train.batch_size": 48}, layout="schema_first", least_rows=1000),
    Default({"train.batch_size": 24}, layout="schema_first", below_rows=1000),
    Default({"train.batch_size": 32, "train.epochs": 3}, least_rows=5000),
    Default({"train.batch_size": 16}, least_rows=1000),
    Default({"train.batch_size": 8}, below_rows=1000),
]
# Outside these, a run either barely moves or wrecks the base.
USUAL_RATES = {"lora": (2e-5, 2e-3), "full": (5e-7, 1e-4)}


def advise(params: Params, situation: Situation) -> Iterator[Advice]:
    if params.model.method == "frozen":
        yield Advice(
            "model.method", error("only an encoder is `frozen`. Set `model.kind: encoder`, or remove the key.")
        )
        return
    if not params.train.teacher:
        message = "a decoder learns from it only through a teacher. Set `train.teacher: encoder`, or remove it."
        yield Advice("data.unlabelled", warning(message), if_chosen=True)
    if params.data.replay and params.model.label_rows == "probe":
        message = "a probe ties each letter to one of your options, so other questions are lost all the same. "
        yield Advice("data.replay", warning(message + "Use `model.label_rows: keep`."))
    if params.hardware.qlora and (params.model.method != "lora" or params.hardware.strategy == "fsdp"):
        yield Advice("hardware.qlora", error("it needs `model.method: lora`, and no `fsdp`. Set it to null."))
    yield from _learning_rate(params.train, situation)
    yield from _options(params.model, params.train, situation.base)
    if params.model.method == "full":
        yield from (idle(f"model.lora_{name}", "`model.method` is `full`") for name in ("rank", "alpha", "dropout"))
    if params.model.label_rows == "keep":
        yield from (idle(key, "`model.label_rows` is `keep`") for key in ("train.head_lr", "model.pooling_depth"))
    if params.recipe.mode == "delta" and situation.base == RAW:
        yield Advice("recipe.mode", warning("`delta` continues a decision model, but the base is raw."))


def starting_points() -> list[dict[str, Any]]:
    return [{"model.layout": layout} for layout in ("schema_first", "state_first")]


def propose(trial: "optuna.Trial") -> dict[str, Any]:
    return {
        "model.layout": trial.suggest_categorical("decoder layout", ["schema_first", "state_first"]),
        "train.lr": trial.suggest_float("decoder lr", 5e-5, 1.5e-3, log=True),
        "train.epochs": trial.suggest_int("decoder epochs", 1, 4),
    }


def rough_seconds(rows: int, tokens: float, machine: "Machine") -> float:
    """For the default base's 67M active weights, under LoRA. A prompt is about twice its state."""
    return 4 * 67e6 * 3 * 2 * tokens / machine.devices[0].flops


def _learning_rate(train: TrainParams, situation: Situation) -> Iterator[Advice]:
    (low, high), lora = USUAL_RATES[situation.method], situation.method == "lora"
    if train.optimizer != "sgd" and train.epochs and not low <= train.lr <= high:
        if train.lr < low:
            effect = "too low to move " + ("LoRA's adapters" if lora else "the weights")
        else:
            effect = "likely to diverge" if lora else "a LoRA rate, and can wreck a fully tuned model"
        fitting = default_value(DEFAULTS, situation, "train.lr")
        yield Advice("train.lr", warning(f"{train.lr:g} is {effect}. Use {fitting:g}, or remove the key."))


def _options(model: ModelParams, train: TrainParams, base: str) -> Iterator[Advice]:
    if model.label_rows == "probe":
        for name, steady in train.moving_options().items():
            message = "it moves options to other letters, and the probe ties each letter to one option. "
            remedy = f"Set it to {str(steady).lower()}, or use `model.label_rows: keep`."
            yield Advice(f"train.{name}", warning(message + remedy))
        if base == RELEASED:
            yield Advice("model.label_rows", recommendation("this base knows its letters already. Use `keep`."))
    elif base == RAW and not train.moving_options():
        yield Advice("model.label_rows", recommendation("a raw base learns its letters slowly. Use `probe`."))
    if train.schema_first_prob == (1 if model.layout == "state_first" else 0):
        message = f"no record would be shown in `{model.layout}`, the layout that is served. Set it to null."
        yield Advice("train.schema_first_prob", warning(message))
