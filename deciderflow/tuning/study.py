"""A study: the trials of one set of data and settings. It outlasts a kill, so the same command continues it."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.params.search import SECTIONS, Range, SearchParams
from deciderflow.core.workspace import Workspace
from deciderflow.models.kinds import KINDS
from deciderflow.tuning.dry_run import DryRun
from deciderflow.tuning.folds import FOLDS
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.results import SearchResult, search_result
from deciderflow.tuning.trials import Candidate, Outcome, Trial, TrialRequest

log = logging.getLogger(__name__)
Proposal = tuple[dict[str, Any], dict[str, Any]]  # values by dotted key, and Optuna's record of them


def kinds_to_try(search: SearchParams, *, fixed_questions: bool) -> list[str]:
    return [name for name in KINDS if name == "decoder" or (fixed_questions and not search.stock_only)]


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


MOST_REFUSED = 25  # proposals in a row that are repeats or do not fit, after which the search ends
CLOSING_SECONDS = 3
TRIAL_OVERHEAD = 4  # seconds, to load a base and write a model
FOLD_TIME = 0.9  # of its trial's


class Sitting(StoredFile):
    seconds: float = 0  # spent so far
    mlflow_run: str | None = None


class Study:
    def __init__(
        self, workspace: Workspace, dry_run: DryRun, started: float, trials: int | None, minutes: float | None
    ) -> None:
        """`started` is when this sitting began, by `time.time`. The budgets count earlier sittings too."""
        self._workspace, self._dry_run, self._started = workspace, dry_run, started
        self._folder = workspace.local / "search" / dry_run.study
        self._most_trials, self._budget = trials or math.inf, 60 * (minutes or math.inf)
        self._search = dry_run.params.search
        self._kinds = kinds_to_try(self._search, fixed_questions=dry_run.fixed)
        self.earlier = Sitting.read(path) if (path := self._folder / "sitting.json").exists() else Sitting()
        self.trials = sorted(map(Trial.read, self._folder.glob("trial-*.json")), key=lambda each: each.number)
        self.judge, self.skipped = Judge(dry_run.records, dry_run.folds, self._search), list[Trial]()
        self._starts: list[Candidate] | None = None

    @property
    def seconds(self) -> float:
        return self.earlier.seconds + time.time() - self._started

    @property
    def seconds_left(self) -> float:
        return self._budget - self.seconds - CLOSING_SECONDS

    def next(self, running: Sequence[Candidate]) -> Candidate | None:
        """None where nothing more fits the budget."""
        if len(self.trials) + len(running) >= self._most_trials or (self.seconds_left <= 0 and self.trials):
            return None
        tried = {each.key for each in (*running, *(trial.candidate for trial in self.trials))}
        folds, reserved = self._folds_to_run(running)
        # A starting point goes before the folds if it leaves them their time, since it may be the better challenger.
        for candidate in chain(self._starting_points(), () if folds else self._proposed()):
            if candidate.key not in tried and self._expected_seconds(candidate) <= self.seconds_left - reserved:
                return candidate
        if folds:
            return folds[0]
        # Any budget returns something.
        return min(self._starting_points(), key=lambda each: each.forecast, default=None) if not tried else None

    def request(self, candidate: Candidate) -> TrialRequest:
        alike = (
            each for each in self.trials if each.candidate.sort == candidate.sort and each.outcome.status == "finished"
        )
        return TrialRequest(
            self._dry_run.files(candidate),
            self.seconds_left if any(each.outcome.right for each in self.trials) else math.inf,
            [each.outcome.curve for each in alike if each.outcome.curve and candidate.fold is None],
            None if self._search.scheduler else str(self._workspace.local / "vectors.db"),
        )

    def add(self, candidate: Candidate, outcome: Outcome, parent: str) -> Trial:
        """A fold's outcome joins its trial."""
        kept = outcome.model_copy(update={"records": []})
        final = outcome.status != "out of time"  # a larger budget tries that again
        if candidate.fold is None:
            number = max((each.number for each in self.trials), default=0) + 1
            self.trials.append(trial := Trial(number=number, candidate=candidate, outcome=kept))
        else:
            trial = next(each for each in self.trials if each.candidate.key == candidate.key)
            if final:
                trial.folds[candidate.fold] = kept
        if final:
            trial.write(self._folder / f"trial-{trial.number}.json")
        self.save(parent)
        return trial

    def save(self, parent: str) -> None:
        Sitting(seconds=self.seconds, mlflow_run=parent).write(self._folder / "sitting.json")

    def result(self, parent: str) -> SearchResult:
        tried = {each.candidate.key for each in self.trials}
        slow = [
            _skipped(each, f"It would take about {duration(self._expected_seconds(each))}.")
            for each in self._starts or ()
            if each.key not in tried and len(self.trials) < self._most_trials
        ]
        return search_result(self.trials, [*self.skipped, *slow], self.judge, self._search.metric, self.seconds, parent)

    def _folds_to_run(self, running: Sequence[Candidate]) -> tuple[list[Candidate], float]:
        """Those that would settle a lead over the best trial, and their seconds. Only minutes pay for them."""
        if math.isinf(self._budget) or (best := self.judge.best(self.trials)) is None:
            return [], 0
        begun = {(each.key, each.fold) for each in running}
        for pair in ((best, each) for each in self.judge.challengers(self.trials, best)):
            missing = [
                (trial, fold)
                for trial in pair
                for fold in range(FOLDS)
                if fold not in trial.folds and (trial.candidate.key, fold) not in begun
            ]
            seconds = FOLD_TIME * sum(trial.outcome.seconds for trial, _ in missing)
            sound = all(each.status == "finished" for trial in pair for each in trial.folds.values())
            if missing and sound and seconds <= self.seconds_left:
                return [trial.candidate.model_copy(update={"fold": fold}) for trial, fold in missing], seconds
        return [], 0

    def _starting_points(self) -> list[Candidate]:
        if self._starts is None:
            found: dict[str, Candidate] = {}
            for values in starting_points(self._search, self._kinds):
                try:
                    candidate = self._dry_run.candidate(values)
                    found.setdefault(candidate.key, candidate)
                except UserError as refusal:
                    self.skipped.append(_skipped(Candidate(overrides=values), str(refusal)))
            self._starts = sorted(found.values(), key=lambda each: each.forecast)
            # The workspace's own come next after the cheapest: the winner is to be no worse than they are.
            self._starts[1:] = sorted(self._starts[1:], key=lambda each: bool(each.overrides))
        return self._starts

    def _proposed(self) -> Iterator[Candidate]:
        for values, proposal in islice(
            proposals(self._search, self._kinds, self.trials, self.judge.value), MOST_REFUSED
        ):
            if self.seconds_left <= TRIAL_OVERHEAD:
                return
            with suppress(UserError):
                yield self._dry_run.candidate(values, proposal)

    def _expected_seconds(self, candidate: Candidate) -> float:
        """The plan's forecast, at the pace that this machine has shown."""
        if not candidate.overrides and self._dry_run.is_trained(candidate):
            return 0
        finished = [each for each in self.trials if each.outcome.status == "finished" and each.candidate.forecast]
        alike = [each for each in finished if each.candidate.sort == candidate.sort] or finished
        paces = [each.outcome.seconds / (each.candidate.forecast + TRIAL_OVERHEAD) for each in alike]
        return (candidate.forecast + TRIAL_OVERHEAD) * max(1, statistics.median(paces or [1]))


def _skipped(candidate: Candidate, reason: str) -> Trial:
    return Trial(number=0, candidate=candidate, outcome=Outcome(status="skipped", reason=reason))
