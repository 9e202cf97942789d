"""search/result.json, its chart, and what the console says of it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.console import duration
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile, replacing
from deciderflow.core.formats.evidence import Estimate
from deciderflow.core.params.given import edit_params
from deciderflow.core.text import as_text
from deciderflow.core.workspace import Workspace
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.trials import Status, TrialRecord

log = logging.getLogger(__name__)

RESULT_FILE, CHART_FILE = "search/result.json", "search/result.png"


def settings_text(overrides: Mapping[str, JsonValue]) -> str:
    shown = (
        f"{key.partition('.')[2]}={as_text(value).rpartition('/')[2] or 'null'}" for key, value in overrides.items()
    )
    return " ".join(shown) or "(as in params.yaml)"


class TrialResult(Frozen):
    number: int
    overrides: dict[str, JsonValue]
    status: Status
    reason: str
    validation: float | None  # the metric, on the decisions that it held out
    accuracy: Estimate | None
    decisions: int
    seconds: float
    latency_ms: float | None
    cross_validation: float | None = None  # the metric over the folds of the training set, if it ran them all
    fold_seconds: float = 0

    @classmethod
    def of(cls, trial: TrialRecord, judge: Judge) -> "TrialResult":
        outcome, finished = trial.outcome, trial.outcome.status == "finished"
        return cls(
            number=trial.number,
            overrides=trial.candidate.overrides,
            validation=abs(judge.value(trial)) if finished else None,
            accuracy=judge.accuracy(trial) if finished else None,
            decisions=len(outcome.right),
            cross_validation=None if (found := judge.cross_validated(trial)) is None else abs(found),
            fold_seconds=sum(outcome.seconds for outcome in trial.folds.values()),
            **outcome.model_dump(include={"status", "reason", "seconds", "latency_ms"}),
        )

    @property
    def settings(self) -> str:
        return settings_text(self.overrides)


class SearchResult(StoredFile):
    metric: str
    best: TrialResult | None
    why: str
    trials: list[TrialResult]
    skipped: list[TrialResult]  # starting points that could not fit or finish
    seconds: float  # of the whole search, over all its runs
    mlflow_run: str

    def table(self) -> Iterator[str]:
        metric = self.metric != "accuracy"  # which has a column already
        rows = [["", "accuracy (95% interval)", *[self.metric] * metric, "on", "training", "latency"]]
        for trial in self.trials:
            number = f"{'*' * (trial == self.best)} {trial.number}"
            accuracy = trial.accuracy.percent() if trial.accuracy else trial.status
            figures = [f"{trial.validation or 0:.3f}"] * metric
            latency = f"{trial.latency_ms:.0f} ms" if trial.latency_ms else ""
            rows.append([number, accuracy, *figures, f"{trial.decisions:,}", duration(trial.seconds), latency])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row, settings in zip(rows, ["settings", *(trial.settings for trial in self.trials)], strict=True):
            yield "  ".join([*map(str.rjust, row, widths), settings])
        if len({trial.decisions for trial in self.trials if trial.accuracy}) > 1:
            yield "These accuracies rest on different decisions. Two trials are compared on those that they share."
        form = ".3f" if self.metric == "loss" else ".1%"
        if crossed := [
            f"trial {trial.number} has {trial.cross_validation:{form}}"
            for trial in self.trials
            if trial.cross_validation is not None
        ]:
            yield f"In cross-validation on the training rows, {', '.join(crossed)}."

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import PercentFormatter

        figure = Figure(figsize=(7, 4.5), layout="constrained")
        panel = figure.subplots()
        for trial in self.trials:
            if (found := trial.accuracy) and trial.latency_ms:
                colour = "#1a7f4b" if trial == self.best else "#8a8f98"
                span = [[found.value - found.low], [found.high - found.value]]
                panel.errorbar(trial.latency_ms, found.value, span, fmt="o", color=colour, elinewidth=0.7)
                panel.annotate(str(trial.number), (trial.latency_ms, found.value), (5, 3), textcoords="offset points")
        panel.set(
            xscale="log",
            xlabel="latency for one record, ms",
            ylabel="held-out accuracy",
            title="The trials, with the best in green",
        )
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        with replacing(path) as draft:
            figure.savefig(draft, format="png")


def search_result(
    trials: Sequence[TrialRecord], skipped: Sequence[TrialRecord], judge: Judge, metric: str, seconds: float, run: str
) -> SearchResult:
    best, why = judge.best(trials), "No trial finished within the constraints."
    if best:
        ahead = [str(trial.number) for trial in trials if judge.is_allowed(trial) and judge.is_ahead(trial, best)]
        crossed = sum(judge.cross_validated(trial) is not None for trial in trials) > 1 and bool(best.folds)
        why = f"Trial {best.number} has the best {metric}{' in cross-validation' * crossed}."
        if ahead:
            why = f"The data cannot tell trial {best.number} from {', '.join(ahead)}, and it costs no more to serve."
            if any(trial.candidate.cost < best.candidate.cost for trial in trials if str(trial.number) in ahead):
                why = f"Trial {best.number} is the best, where the trials are compared on the same decisions."
    return SearchResult(
        metric=metric,
        best=TrialResult.of(best, judge) if best else None,
        why=why,
        trials=[TrialResult.of(trial, judge) for trial in trials],
        skipped=[TrialResult.of(trial, judge) for trial in skipped],
        seconds=seconds,
        mlflow_run=run,
    )


def conclude(workspace: Workspace, result: SearchResult, *, apply: bool) -> None:
    log.info("\n%s\n", "\n".join(result.table()))
    for trial in result.skipped:
        log.info("Skipped %s. %s", trial.settings, trial.reason.partition("\n")[0])
    if result.best is None:
        raise UserError(f"{result.why} {RESULT_FILE} has each trial's reason.")
    log.info("%s %s and %s have the results.", result.why, RESULT_FILE, CHART_FILE)
    if not result.best.overrides:
        log.info("params.yaml has these settings already.")
    elif apply:
        edit_params(workspace, result.best.overrides)
        log.info("Wrote them into params.yaml.\nNext: deciderflow run")
    else:
        log.info("To write them into params.yaml, give the same command --apply.")
