"""audits/report.html: what the certificate rests on, and the audits over time. It holds no text of any record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter
from scipy.stats import binomtest

from deciderflow.core.formats.audit import Audit, Check, Look
from deciderflow.core.formats.thresholds import SIDE_NAMES, Thresholds
from deciderflow.core.text import counted
from deciderflow.evaluation import charts

MOST_CHARTED = 12


def rests_on(thresholds: Thresholds, audits: Sequence[Audit]) -> Iterator[str]:
    named = {rule.audit for rule in thresholds.rules.values() if rule.threshold is not None}
    for audit in (each for each in audits if each.number in named):
        guard = "" if audit.min_familiarity is None else " It holds only with the guard."
        yield (
            f"The certificate rests on audit {audit.number}: {counted(len(audit.all_labels), 'row')}, labelled after a "
            f"random draw from {audit.traffic.rows:,} rows of traffic on {audit.time:%Y-%m-%d}.{guard}"
        )


def audit_report(
    audits: Sequence[Audit], current: Audit, version: str, thresholds: Thresholds, lines: Sequence[str]
) -> str:
    """`version` is the audited model's name after the check."""
    history = defaultdict(list)
    for audit in audits:
        for check in audit.checks:
            for look in check.looks:
                history[look.question, look.side].append((audit, check, look))
    rules = thresholds.rules
    shown = {key: sorted(history[key], key=lambda each: each[1].time) for key in rules if key in history}
    templates = Environment(
        loader=FileSystemLoader([Path(__file__).parent, Path(charts.__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("audits.html.jinja").render(
        audit=current,
        version=version,
        lines=lines,
        thresholds=thresholds,
        basis=list(rests_on(thresholds, audits)),
        history=shown,
        sides=SIDE_NAMES,
        charts={key: _chart(shown[key], rules[key].max_error) for key in list(shown)[:MOST_CHARTED]},
    )


def _chart(history: Sequence[tuple[Audit, Check, Look]], target: float) -> str:
    figure, axes = charts.panels("Audited error (95% interval)", "Share of the traffic that clears")
    error, coverage = list[Any](axes)  # their hints leave dates out
    for _, check, look in (each for each in history if each[2].labels):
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
