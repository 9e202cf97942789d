"""The upstream recipe, as values of deciderflow's keys."""

from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.formats.inputs import Library, Recipe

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
PATHS = ("model", "data", "out")  # the workspace has its own
# What the upstream trainer always does.
IMPLIED = {
    "model.method": "full",
    "model.label_rows": "keep",
    "train.schedule": "cosine",
    "train.shuffle_options": True,
}


def recipe_values(mode: str, recipe: Recipe, library: Library) -> dict[str, Any]:
    """The script's flags, over the defaults of the trainer that it calls."""
    modes = recipe.script.modes if recipe.script else {}
    if mode not in modes:
        raise UserError(f"recipe.mode: the script has no mode `{mode}`. It has: {', '.join(modes) or 'none'}.")
    flags = {option.name: option.default for option in library.options if option.default is not None} | modes[mode]
    if flags.get("train_cap") in (0, "0"):  # upstream's word for no cap
        del flags["train_cap"]
    return IMPLIED | {COUNTERPARTS[flag]: value for flag, value in flags.items() if flag in COUNTERPARTS}


def without_counterpart(recipe: Recipe, library: Library) -> list[str]:
    flags = [option.name for option in library.options]
    flags += [flag for mode in (recipe.script.modes.values() if recipe.script else ()) for flag in mode]
    return [flag for flag in dict.fromkeys(flags) if flag not in COUNTERPARTS and flag not in PATHS]
