"""What the reports share: figures as data URIs, and the rendering of a page.

A figure holds no text of the user's, which matplotlib would read as mathematics.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from deciderflow.core.formats.thresholds import QuestionThresholds
from deciderflow.core.formats.training import StepRecord, ValidationRecord
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.stats.metrics import confidence_bins

BLUE, ORANGE, GREY, GREEN = "#1f5fa8", "#c2570c", "#8a8f98", "#1a7f4b"
MOST_POINTS = 300


def learning_chart(steps: Sequence[StepRecord], validations: Sequence[ValidationRecord], best_step: int) -> str:
    figure, (loss, accuracy, rate) = panels("Loss", "Accuracy", "Learning rate")
    parts = np.array_split(np.arange(len(steps)), min(len(steps), MOST_POINTS))

    def averaged(field: str) -> list[float]:
        return [float(np.mean([getattr(steps[index], field) for index in part])) for part in parts]

    at, checked = averaged("step"), [check.step for check in validations]
    for panel, field in ((loss, "loss"), (accuracy, "accuracy")):
        panel.plot(at, averaged(field), color=GREY, linewidth=1, label="training")
        panel.plot(checked, [getattr(check, field) for check in validations], "o-", color=BLUE, label="validation")
        panel.axvline(best_step, color=GREEN, linestyle=":", label="step kept")
    rate.plot(at, averaged("lr"), color=BLUE)
    rate.ticklabel_format(axis="y", style="sci", scilimits=(0, 0))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    loss.legend(frameon=False)
    for panel in (loss, accuracy, rate):
        panel.set_xlabel("step")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return data_uri(figure)


def confidence_chart(calibrated: Outcomes, uncalibrated: Outcomes, thresholds: QuestionThresholds | None) -> str:
    figure, (reliability, risk) = panels("Reliability (a dot's area is its share)", "Risk against coverage")
    reliability.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    _draw_reliability(reliability, uncalibrated, ORANGE, "before calibration")
    _draw_reliability(reliability, calibrated, BLUE, "after")
    reliability.set(xlabel="probability of the answer", ylabel="share right")
    reliability.legend(frameon=False)
    _draw_risk(risk, calibrated, thresholds)
    for panel in (reliability, risk):
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    return data_uri(figure)


def _draw_reliability(panel: Axes, outcomes: Outcomes, colour: str, label: str) -> None:
    _, bins, sizes = np.unique(confidence_bins(outcomes.confidence), return_inverse=True, return_counts=True)
    stated, right = np.bincount(bins, outcomes.confidence) / sizes, np.bincount(bins, outcomes.correct) / sizes
    panel.plot(stated, right, color=colour, linewidth=1, label=label)
    panel.scatter(stated, right, s=300 * sizes / len(outcomes), color=colour, alpha=0.6)


def _draw_risk(panel: Axes, outcomes: Outcomes, thresholds: QuestionThresholds | None) -> None:
    errors = np.cumsum(~outcomes.correct[np.argsort(-outcomes.confidence)])
    taken = np.unique(np.linspace(1, len(outcomes), MOST_POINTS).astype(int))
    panel.plot(taken / len(outcomes), errors[taken - 1] / taken, color=BLUE, label="test set")
    if thresholds:
        panel.axhline(thresholds.target_error, color=ORANGE, linestyle="--", label="target")
        if thresholds.coverage:
            panel.axvspan(0, thresholds.coverage, color=GREEN, alpha=0.12, label="certified share")
        panel.legend(frameon=False)
    panel.set(xlabel="share answered, most confident first", ylabel="share wrong", xlim=(0, 1))
    panel.set_ylim(bottom=0)


def panels(*titles: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, 3.2))
    # Fixed margins: a layout engine would double the time of each figure.
    figure.subplots_adjust(left=0.07, right=0.97, bottom=0.15, top=0.88, wspace=0.27)
    axes = list(figure.subplots(1, len(titles)))
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def data_uri(figure: Figure) -> str:
    drawing = io.BytesIO()
    # Without a date or random ids, the same figure is the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "deciderflow", "svg.fonttype": "none"}):
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def render_page(template: Path, **values: object) -> str:
    """The template may include those of this folder."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return pages.get_template(template.name).render(values)
