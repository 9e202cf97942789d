"""Which settings to try next: the workspace's own and the kinds' starting points, cheapest first, and then Optuna's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from deciderflow.core.params.search import SECTIONS, Range, SearchParams
from deciderflow.flows.search.trials import Trial
from deciderflow.models.kinds import KINDS

Proposal = tuple[dict[str, Any], dict[str, Any]]  # values by dotted key, and Optuna's record of them


def kinds_to_try(search: SearchParams, *, fixed_questions: bool) -> list[str]:
    return [
        name
        for name, kind in KINDS.items()
        if (kind.STOCK_LOADS or not search.stock_only) and (kind.ANSWERS_ANY or fixed_questions)
    ]


def starting_points(search: SearchParams, kinds: Sequence[str]) -> Iterator[dict[str, Any]]:
    yield {}
    for name in () if search.space else kinds:
        yield from ({"model.kind": name, **each} for each in KINDS[name].starting_points())


def proposals(
    search: SearchParams, kinds: Sequence[str], trials: Sequence[Trial], value_of: Callable[[Trial], float]
) -> Iterator[Proposal]:
    """The same trials so far give the same proposals."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=len(trials), n_startup_trials=4)
    )
    for each in (each for each in trials if each.candidate.proposal and each.outcome.status == "finished"):
        asked = each.candidate.proposal
        distributions = {name: json_to_distribution(text) for name, (_, text) in asked.items()}
        study.add_trial(
            optuna.create_trial(
                params={name: value for name, (value, _) in asked.items()},
                distributions=distributions,
                value=value_of(each),
            )
        )
    while True:
        trial = study.ask()
        if search.space:
            values = {key: _drawn(trial, key, each) for key, each in search.space.items()}
        else:
            kind = trial.suggest_categorical("kind", list(kinds))
            values = {"model.kind": kind, **KINDS[str(kind)].propose(trial)}
        rounded = {
            key: float(f"{each:.3g}") if key.endswith("lr") and isinstance(each, float) else each
            for key, each in values.items()
        }
        yield (
            rounded,
            {name: (each, distribution_to_json(trial.distributions[name])) for name, each in trial.params.items()},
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
