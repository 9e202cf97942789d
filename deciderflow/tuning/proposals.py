"""The settings that a search tries: its starting points, and then what Optuna proposes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from deciderflow.core.params.search import SECTIONS, Range, SearchParams
from deciderflow.models.kinds import KINDS
from deciderflow.tuning.trials import TrialRecord

Proposal = tuple[dict[str, Any], dict[str, Any]]  # values by dotted key, and Optuna's record of them


def kinds_to_try(search: SearchParams, *, fixed_questions: bool) -> list[str]:
    return [name for name in KINDS if name == "decoder" or (fixed_questions and not search.stock_only)]


def starting_points(search: SearchParams, kinds: Sequence[str]) -> Iterator[dict[str, Any]]:
    yield {}
    for name in () if search.space else kinds:
        yield from ({"model.kind": name, **point} for point in KINDS[name].starting_points())


def proposals(
    search: SearchParams, kinds: Sequence[str], trials: Sequence[TrialRecord], value_of: Callable[[TrialRecord], float]
) -> Iterator[Proposal]:
    """The same trials so far give the same proposals."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=len(trials), n_startup_trials=4)
    )
    for earlier in trials:
        if not ((asked := earlier.candidate.proposal) and earlier.outcome.status == "finished"):
            continue
        distributions = {name: json_to_distribution(text) for name, (_, text) in asked.items()}
        study.add_trial(
            optuna.create_trial(
                params={name: value for name, (value, _) in asked.items()},
                distributions=distributions,
                value=value_of(earlier),
            )
        )
    while True:
        trial = study.ask()
        if search.space:
            values = {key: _drawn(trial, key, choices) for key, choices in search.space.items()}
        else:
            kind = trial.suggest_categorical("kind", list(kinds))
            values = {"model.kind": kind, **KINDS[str(kind)].propose(trial)}
        rounded = {
            key: float(f"{value:.3g}") if key.endswith("lr") and isinstance(value, float) else value
            for key, value in values.items()
        }
        yield (
            rounded,
            {name: (value, distribution_to_json(trial.distributions[name])) for name, value in trial.params.items()},
        )
        # It was a repeat, or would not fit. That makes the next differ.
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)


def _drawn(trial: optuna.Trial, key: str, values: list[Any] | Range) -> Any:
    if isinstance(values, list):  # by place, since a value may be a map
        return values[int(trial.suggest_categorical(key, list(range(len(values)))))]
    section, name = key.split(".")
    if SECTIONS[section].model_fields[name].annotation in (int, int | None):
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(key, values.low, values.high, log=values.log)
