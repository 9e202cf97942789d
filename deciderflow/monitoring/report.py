"""An audit's record: audits/report.html, with the audits over time, and an MLflow run. Neither holds a state."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter
from scipy.stats import binomtest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import Audit, Check, Look
from deciderflow.core.formats.thresholds import SIDE_NAMES, Thresholds
from deciderflow.core.text import counted
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation import charts
from deciderflow.feedback.store import read_audits

log = logging.getLogger(__name__)

MOST_CHARTED = 12


def rests_on(workspace: Workspace, current: Audit, thresholds: Thresholds) -> list[str]:
    """A sentence for each audit that certifies one of the rules."""
    named = {rule.audit for rule in thresholds.rules.values() if rule.threshold is not None}
    return [
        f"The certificate rests on audit {audit.number}: {counted(len(audit.all_labels), 'row')}, labelled after a "
        f"random draw from {audit.traffic.rows:,} rows of traffic on {audit.time:%Y-%m-%d}."
        + " It holds only with the guard."
        * (audit.min_familiarity is not None)
        for audit in _audits(workspace, current)
        if audit.number in named
    ]


def audit_report(
    workspace: Workspace, current: Audit, version: str, thresholds: Thresholds, lines: Sequence[str]
) -> str:
    """`version` is the audited model's name after the check."""
    history = defaultdict(list)
    for audit in _audits(workspace, current):
        for check in audit.checks:
            for look in check.looks:
                history[look.question, look.side].append((audit, check, look))
    rules = thresholds.rules
    shown = {key: sorted(history[key], key=lambda entry: entry[1].time) for key in rules if key in history}
    return charts.render_page(
        Path(__file__).with_name("audits.html.jinja"),
        audit=current,
        version=version,
        lines=lines,
        thresholds=thresholds,
        basis=rests_on(workspace, current, thresholds),
        history=shown,
        sides=SIDE_NAMES,
        charts={key: _chart(shown[key], rules[key].max_error) for key in list(shown)[:MOST_CHARTED]},
    )


def record_check(workspace: Workspace, audit: Audit, report: Path) -> Audit:
    """In an MLflow run of the audit's own, with a step for each number of labels."""
    try:
        with tracked_run(workspace, audit.mlflow_run) as tracker:
            check, version = audit.checks[-1], audit.version
            tags = {"audit": audit.number, "audited_version": version.name, "trained_in": version.mlflow_run}
            tracker.set_tags(
                {"mlflow.runName": f"audit {audit.number} of {version.name}", "version": f"v{check.version}", **tags}
            )
            tracker.log_params({"traffic_rows": audit.traffic.rows, "learnt_rows": audit.learnt_rows})
            for look in check.looks:
                name = f"audit/{look.question}" + ("" if look.side == "any" else f"/{look.side}")
                figures = {
                    "coverage": look.coverage,
                    "labels": look.labels,
                    "error": look.errors / look.labels if look.labels else None,
                }
                tracker.log_metrics({f"{name}/{key}": figure for key, figure in figures.items()}, len(audit.labels))
            tracker.log_artifact(report)
    except UserError as error:  # a broken rule must be withdrawn all the same
        log.warning("%s The audit goes on without it.", error)
        return audit
    return audit.model_copy(update={"mlflow_run": tracker.run_id})


def _audits(workspace: Workspace, current: Audit) -> list[Audit]:
    """All of them, with the `current` one as it is about to be kept."""
    return [current if audit.number == current.number else audit for audit in read_audits(workspace)]


def _chart(history: Sequence[tuple[Audit, Check, Look]], target: float) -> str:
    figure, axes = charts.panels("Audited error (95% interval)", "Share of the traffic that clears")
    error, coverage = list[Any](axes)  # their hints leave dates out
    for _, check, look in (entry for entry in history if entry[2].labels):
        low, high = binomtest(look.errors, look.labels).proportion_ci()
        error.plot([check.time] * 2, [low, high], color=charts.GREY)
        error.plot([check.time], [look.errors / look.labels], "o", color=charts.BLUE)
    error.axhline(target, color=charts.ORANGE, linestyle="--", label="target")
    error.legend(frameon=False)
    coverage.plot(
        *zip(*((check.time, look.coverage) for _, check, look in history), strict=True),
        "o-",
        color=charts.GREEN,
        drawstyle="steps-post",
    )
    coverage.set_ylim(-0.03, 1.03)
    error.set_ylim(bottom=0)
    first, last = history[0][1].time, history[-1][1].time
    margin = max((last - first) / 10, timedelta(minutes=1))
    for panel in (error, coverage):
        panel.set_xlim(first - margin, last + margin)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))  # type: ignore[no-untyped-call]
    return charts.data_uri(figure)
