"""A study: the trials of one set of data and settings. It outlasts a kill, so the same command continues it."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.params.search import SECTIONS, Range, SearchParams
from deciderflow.core.text import counted
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.models.kinds import KINDS
from deciderflow.tuning.dry_run import DryRun
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.results import CHART_FILE, RESULT_FILE, SearchResult, TrialResult, search_result, settings_text
from deciderflow.tuning.trials import FOLDS, Candidate, Outcome, TrialRecord, TrialRequest

log = logging.getLogger(__name__)

MOST_REFUSED = 25  # proposals in a row that are repeats or do not fit, after which the search ends
CLOSING_SECONDS = 3
TRIAL_OVERHEAD = 4  # seconds, to load a base and write a model
RUN_FILE = "run.json"
FOLD_TIME = 0.9  # of its trial's
Proposal = tuple[dict[str, Any], dict[str, Any]]  # values by dotted key, and Optuna's record of them


class SearchRun(StoredFile):
    """What one run of the search leaves for the next."""

    seconds: float = 0  # spent so far
    mlflow_run: str | None = None


class Study:
    def __init__(
        self, workspace: Workspace, dry_run: DryRun, started: float, trials: int | None, minutes: float | None
    ) -> None:
        """`started` is when this run of the search began, by `time.time`. The budgets count earlier runs too."""
        self._workspace, self._dry_run, self._started = workspace, dry_run, started
        self._folder = workspace.local / "search" / dry_run.study
        self._most_trials, self._budget = trials or math.inf, 60 * (minutes or math.inf)
        self._search = dry_run.params.search
        self._kinds = _kinds_to_try(self._search, fixed_questions=dry_run.fixed)
        self._earlier = SearchRun.read(path) if (path := self._folder / RUN_FILE).exists() else SearchRun()
        self.trials = sorted(map(TrialRecord.read, self._folder.glob("trial-*.json")), key=lambda trial: trial.number)
        self.judge, self.skipped = Judge(dry_run.records, dry_run.folds, self._search), list[TrialRecord]()
        self._starts: list[Candidate] | None = None

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """In the MLflow run whose children the trials are."""
        if self.trials:
            done, took = counted(len(self.trials), "trial"), duration(self._earlier.seconds)
            log.info("Going on after %s, which took %s.", done, took)
        with tracked_run(self._workspace, self._earlier.mlflow_run) as self._parent:
            self._parent.set_tags({"mlflow.runName": "search", "search": self._search.model_dump()})
            try:
                yield
            finally:
                self._save()

    @property
    def seconds(self) -> float:
        return self._earlier.seconds + time.time() - self._started

    @property
    def seconds_left(self) -> float:
        return self._budget - self.seconds - CLOSING_SECONDS

    def next(self, running: Sequence[Candidate]) -> Candidate | None:
        """None where nothing more fits the budget."""
        if len(self.trials) + len(running) >= self._most_trials or (self.seconds_left <= 0 and self.trials):
            return None
        tried = {other.key for other in (*running, *(trial.candidate for trial in self.trials))}
        folds, reserved = self._folds_to_run(running)
        # A starting point goes before the folds if it leaves them their time, since it may be the better challenger.
        for candidate in chain(self._starting_points(), () if folds else self._proposed()):
            if candidate.key not in tried and self._expected_seconds(candidate) <= self.seconds_left - reserved:
                return candidate
        if folds:
            return folds[0]
        # Any budget returns something.
        return min(self._starting_points(), key=lambda start: start.forecast, default=None) if not tried else None

    def begin(self, candidate: Candidate) -> TrialRequest | None:
        """None for the model in out/, which is recorded as it is."""
        if self._dry_run.is_trained(candidate):
            self.record(candidate, self._dry_run.trained_outcome())
            return None
        doing = "Trying" if candidate.fold is None else "Cross-validating"
        log.info("%s %s", doing, settings_text(candidate.overrides))
        alike = (
            trial
            for trial in self.trials
            if trial.candidate.sort == candidate.sort and trial.outcome.status == "finished"
        )
        return TrialRequest(
            self._dry_run.files(candidate),
            self.seconds_left if any(trial.outcome.right for trial in self.trials) else math.inf,
            [trial.outcome.curve for trial in alike if trial.outcome.curve and candidate.fold is None],
            None if self._search.scheduler else str(self._workspace.local / "vectors.db"),
        )

    def record(self, candidate: Candidate, outcome: Outcome) -> None:
        """A fold's outcome joins its trial."""
        kept = outcome.model_copy(update={"records": []})
        final = outcome.status != "out of time"  # a larger budget tries that again
        if candidate.fold is None:
            number = max((trial.number for trial in self.trials), default=0) + 1
            self.trials.append(trial := TrialRecord(number=number, candidate=candidate, outcome=kept))
        else:
            trial = next(trial for trial in self.trials if trial.candidate.key == candidate.key)
            if final:
                trial.folds[candidate.fold] = kept
        if final:
            trial.write(self._folder / f"trial-{trial.number}.json")
        self._save()
        self._tell(TrialResult.of(trial, self.judge), candidate.fold, outcome)

    def finish(self) -> SearchResult:
        tried = {trial.candidate.key for trial in self.trials}
        slow = [
            _skipped(start, f"It would take about {duration(self._expected_seconds(start))}.")
            for start in self._starts or ()
            if start.key not in tried and len(self.trials) < self._most_trials
        ]
        skipped, metric, root = [*self.skipped, *slow], self._search.metric, self._workspace.root
        result = search_result(self.trials, skipped, self.judge, metric, self.seconds, self._parent.run_id)
        result.write(root / RESULT_FILE)
        result.draw(root / CHART_FILE)
        self._parent.log_metrics({f"best/{metric}": result.best.validation if result.best else None})
        for name in (RESULT_FILE, CHART_FILE):
            self._parent.log_artifact(root / name)
        return result

    def _save(self) -> None:
        SearchRun(seconds=self.seconds, mlflow_run=self._parent.run_id).write(self._folder / RUN_FILE)

    def _tell(self, shown: TrialResult, fold: int | None, outcome: Outcome) -> None:
        """The console and MLflow."""
        name = f"trial {shown.number}" + ("" if fold is None else f", fold {fold + 1} of {FOLDS}")
        said = f"{outcome.status}. {outcome.reason}"
        if outcome.status == "finished":
            whole = shown.accuracy if fold is None else None
            accuracy = whole.percent() if whole else f"{statistics.fmean(outcome.right):.1%}"
            said = f"{accuracy} on {len(outcome.right):,} decisions"
        log.info("%s, after %s: %s", name.capitalize(), duration(self.seconds), said)
        with suppress(UserError), tracked_run(self._workspace) as child:  # a failed trial's run says so in its tags
            for batch in outcome.records:
                child.post(batch)
            child.log_params({"overrides": {key.replace(".", "_"): value for key, value in shown.overrides.items()}})
            child.set_tags({"mlflow.parentRunId": self._parent.run_id, "mlflow.runName": name})
            child.set_tags({"status": outcome.status, "reason": outcome.reason})
            child.log_metrics(
                {
                    "search/validation": shown.validation if fold is None else None,
                    "search/cross_validation": shown.cross_validation,
                    "search/seconds": outcome.seconds,
                    "search/latency_ms": outcome.latency_ms,
                }
            )

    def _folds_to_run(self, running: Sequence[Candidate]) -> tuple[list[Candidate], float]:
        """Those that would settle a lead over the best trial, and their seconds. Only minutes pay for them."""
        if math.isinf(self._budget) or (best := self.judge.best(self.trials)) is None:
            return [], 0
        begun = {(other.key, other.fold) for other in running}
        for pair in ((best, challenger) for challenger in self.judge.challengers(self.trials, best)):
            missing = [
                (trial, fold)
                for trial in pair
                for fold in range(FOLDS)
                if fold not in trial.folds and (trial.candidate.key, fold) not in begun
            ]
            seconds = FOLD_TIME * sum(trial.outcome.seconds for trial, _ in missing)
            sound = all(outcome.status == "finished" for trial in pair for outcome in trial.folds.values())
            if missing and sound and seconds <= self.seconds_left:
                return [trial.candidate.model_copy(update={"fold": fold}) for trial, fold in missing], seconds
        return [], 0

    def _starting_points(self) -> list[Candidate]:
        if self._starts is None:
            found: dict[str, Candidate] = {}
            for values in _starting_points(self._search, self._kinds):
                try:
                    candidate = self._dry_run.candidate(values)
                    found.setdefault(candidate.key, candidate)
                except UserError as refusal:
                    self.skipped.append(_skipped(Candidate(overrides=values), str(refusal)))
            self._starts = sorted(found.values(), key=lambda start: start.forecast)
            # The workspace's own come next after the cheapest: the winner is to be no worse than they are.
            self._starts[1:] = sorted(self._starts[1:], key=lambda start: bool(start.overrides))
        return self._starts

    def _proposed(self) -> Iterator[Candidate]:
        for values, proposal in islice(
            _proposals(self._search, self._kinds, self.trials, self.judge.value), MOST_REFUSED
        ):
            if self.seconds_left <= TRIAL_OVERHEAD:
                return
            with suppress(UserError):
                yield self._dry_run.candidate(values, proposal)

    def _expected_seconds(self, candidate: Candidate) -> float:
        """The plan's forecast, at the pace that this machine has shown."""
        if not candidate.overrides and self._dry_run.is_trained(candidate):
            return 0
        finished = [trial for trial in self.trials if trial.outcome.status == "finished" and trial.candidate.forecast]
        alike = [trial for trial in finished if trial.candidate.sort == candidate.sort] or finished
        paces = [trial.outcome.seconds / (trial.candidate.forecast + TRIAL_OVERHEAD) for trial in alike]
        return (candidate.forecast + TRIAL_OVERHEAD) * max(1, statistics.median(paces or [1]))


def _skipped(candidate: Candidate, reason: str) -> TrialRecord:
    return TrialRecord(number=0, candidate=candidate, outcome=Outcome(status="skipped", reason=reason))


def _kinds_to_try(search: SearchParams, *, fixed_questions: bool) -> list[str]:
    return [name for name in KINDS if name == "decoder" or (fixed_questions and not search.stock_only)]


def _starting_points(search: SearchParams, kinds: Sequence[str]) -> Iterator[dict[str, Any]]:
    yield {}
    for name in () if search.space else kinds:
        yield from ({"model.kind": name, **point} for point in KINDS[name].starting_points())


def _proposals(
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
