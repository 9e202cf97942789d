"""An audit's record: audits/report.html, with the audits over time, and an MLflow run. Neither holds a state."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scipy.stats import binomtest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import Audit, Check, Look
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.html import Axis, Chart, Line, percent, templates
from deciderflow.core.text import counted
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.options import audited_options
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
    here = Path(__file__).parent
    page = templates(here, here.with_name("evaluation")).get_template("audits.html.jinja")
    return page.render(
        audit=current,
        version=version,
        thresholds=thresholds,
        sentences=[*lines, *rests_on(workspace, current, thresholds)],
        history=shown,
        options=audited_options(current, thresholds),
        charted={key: _charts(shown[key], rules[key].max_error) for key in list(shown)[:MOST_CHARTED]},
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


def _charts(history: Sequence[tuple[Audit, Check, Look]], target: float) -> list[Chart]:
    """The checks stand evenly apart, since minutes or months may lie between them."""
    looks, last = [look for _, _, look in history], len(history) - 1
    x = Axis(-0.5, last + 0.5, [(place, f"{history[place][1].time:%Y-%m-%d}") for place in sorted({0, last})])
    labelled = [(place, look) for place, look in enumerate(looks) if look.labels]
    lines = [
        Line("", [(place, end) for end in binomtest(look.errors, look.labels).proportion_ci()], "grey")
        for place, look in labelled
    ]
    errors = [(place, look.errors / look.labels) for place, look in labelled]
    lines.append(Line("audited error", errors, dots=[4] * len(errors)))
    lines.append(Line("target", [(x.low, target), (x.high, target)], "amber", dashed=True))
    y = Axis.up_to(max(share for line in lines for _, share in line.points), percent)
    cleared = Line("", list(enumerate(look.coverage for look in looks)), "green", dots=[4] * len(looks))
    below = "The table below has its figures."
    return [
        Chart("The error at each check, with its 95% interval", below, x, y, lines),
        Chart("The share that needs no person", below, x, Axis.up_to(1, percent), [cleared]),
    ]
