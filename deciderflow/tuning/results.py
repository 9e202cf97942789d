"""search/result.json, its chart, and its table."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core.console import duration
from deciderflow.core.files import Frozen, StoredFile, replacing
from deciderflow.core.formats.estimates import Estimate
from deciderflow.core.text import as_text
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.trials import Status, Trial

RESULT_FILE, CHART_FILE = "search/result.json", "search/result.png"


def settings_text(overrides: Mapping[str, JsonValue]) -> str:
    shown = (f"{key.partition('.')[2]}={as_text(each).rpartition('/')[2] or 'null'}" for key, each in overrides.items())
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
    def of(cls, trial: Trial, judge: Judge) -> "TrialResult":
        outcome, finished = trial.outcome, trial.outcome.status == "finished"
        return cls(
            number=trial.number,
            overrides=trial.candidate.overrides,
            validation=abs(judge.value(trial)) if finished else None,
            accuracy=judge.accuracy(trial) if finished else None,
            decisions=len(outcome.right),
            cross_validation=None if (found := judge.cross_validated(trial)) is None else abs(found),
            fold_seconds=sum(each.seconds for each in trial.folds.values()),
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
    seconds: float  # of the whole search, over all its sittings
    mlflow_run: str

    def table(self) -> Iterator[str]:
        rows = [
            ["", "accuracy (95% interval)", *[self.metric] * (self.metric != "accuracy"), "on", "training", "latency"]
        ]
        for each in self.trials:
            mark, metric = (
                f"{'*' * (each == self.best)} {each.number}",
                [f"{each.validation or 0:.3f}"] * (self.metric != "accuracy"),
            )
            latency = f"{each.latency_ms:.0f} ms" if each.latency_ms else ""
            rows.append(
                [
                    mark,
                    each.accuracy.percent() if each.accuracy else each.status,
                    *metric,
                    f"{each.decisions:,}",
                    duration(each.seconds),
                    latency,
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row, settings in zip(rows, ["settings", *(each.settings for each in self.trials)], strict=True):
            yield "  ".join([*map(str.rjust, row, widths), settings])
        if len({each.decisions for each in self.trials if each.accuracy}) > 1:
            yield "These accuracies rest on different decisions. Two trials are compared on those that they share."
        form = ".3f" if self.metric == "loss" else ".1%"
        if crossed := [
            f"trial {each.number} has {each.cross_validation:{form}}"
            for each in self.trials
            if each.cross_validation is not None
        ]:
            yield f"In cross-validation on the training rows, {', '.join(crossed)}."

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import PercentFormatter

        figure = Figure(figsize=(7, 4.5), layout="constrained")
        panel = figure.subplots()
        for each in self.trials:
            if (found := each.accuracy) and each.latency_ms:
                colour, span = (
                    "#1a7f4b" if each == self.best else "#8a8f98",
                    [[found.value - found.low], [found.high - found.value]],
                )
                panel.errorbar(each.latency_ms, found.value, span, fmt="o", color=colour, elinewidth=0.7)
                panel.annotate(str(each.number), (each.latency_ms, found.value), (5, 3), textcoords="offset points")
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
    trials: Sequence[Trial], skipped: Sequence[Trial], judge: Judge, metric: str, seconds: float, run: str
) -> SearchResult:
    best, why = judge.best(trials), "No trial finished within the constraints."
    if best:
        ahead = [str(each.number) for each in trials if judge.is_allowed(each) and judge.is_ahead(each, best)]
        crossed = sum(judge.cross_validated(each) is not None for each in trials) > 1 and bool(best.folds)
        why = f"Trial {best.number} has the best {metric}{' in cross-validation' * crossed}."
        if ahead:
            why = f"The data cannot tell trial {best.number} from {', '.join(ahead)}, and it costs no more to serve."
            if any(each.candidate.cost < best.candidate.cost for each in trials if str(each.number) in ahead):
                why = f"Trial {best.number} is the best, where the trials are compared on the same decisions."
    return SearchResult(
        metric=metric,
        best=TrialResult.of(best, judge) if best else None,
        why=why,
        trials=[TrialResult.of(each, judge) for each in trials],
        skipped=[TrialResult.of(each, judge) for each in skipped],
        seconds=seconds,
        mlflow_run=run,
    )
