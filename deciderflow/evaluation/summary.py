"""summary.txt: the run's last lines."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from deciderflow.core.formats.evidence import METRICS_FILE, BaselineName, Evidence, Result, Trade
from deciderflow.core.formats.thresholds import SERVED_DECIMALS, THRESHOLDS_FILE, Thresholds
from deciderflow.core.text import printable, wrapped
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.stats.bootstrap import share

COVERAGES = (0.25, 0.5, 0.75, 1.0)


def estimated_trades(held_out: Outcomes, test: Outcomes) -> list[Trade]:
    """From the test set and the other held-out decisions together, since the test set alone is small."""
    confidence, wrong = np.append(held_out.confidence, test.confidence), ~np.append(held_out.correct, test.correct)
    groups, order = np.append(-1 - held_out.group, test.group), np.argsort(-confidence, kind="stable")
    taken = ((each, order[: math.ceil(each * len(order))]) for each in COVERAGES)
    return [
        Trade(
            coverage=coverage,
            min_probability=round(confidence[rows[-1]], SERVED_DECIMALS),
            error=share(wrong[rows], groups[rows]),
        )
        for coverage, rows in taken
    ]


MOST_IN_TABLE = 64
MOST_WITH_RULES = 6
MOST_ID_CHARACTERS = 32
# deciderflow's own calls ask as the model was trained, so the report and the card alone tell of these.
STOCK_CALLS_ONLY = ("Reordering the options", "In the other layout")


def summary_text(evidence: Evidence, thresholds: Thresholds, copies: Sequence[str]) -> str:
    rules, certifies = (
        thresholds.describe(MOST_WITH_RULES),
        any(each.coverage for each in thresholds.questions.values()),
    )
    warnings = [each for each in evidence.warnings if not each.startswith(STOCK_CALLS_ONLY)]

    def more(shown: int, file: str) -> list[str]:
        rest = len(thresholds.questions) - shown
        return [f"  ... and {rest:,} more in out/eval/{file}"] if rest > 0 else []

    guard = [_bullet(thresholds.describe_guard())] if thresholds.describe_guard() and certifies else []
    certified = "What the test set certified of this model (`deciderflow status` says what holds now)"
    sections = [
        [wrapped(loss) for loss in evidence.losses],
        ["Accuracy on the test set", *_table(evidence), *more(MOST_IN_TABLE, METRICS_FILE), *map(_bullet, copies)],
        [certified, *map(_bullet, rules), *more(MOST_WITH_RULES, THRESHOLDS_FILE), *guard],
        _trades(evidence),
        [wrapped(evidence.retention.describe())] if evidence.retention else [],
        ["Warnings", *map(_bullet, warnings)] if warnings else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _table(evidence: Evidence) -> list[str]:
    rows = [["question", "n", "this model (95% interval)", *evidence.baseline_titles.values(), "ECE"]]
    rows += [
        _row(name, result, evidence.baseline_titles)
        for name, result in islice(evidence.questions.items(), MOST_IN_TABLE)
    ]
    rows += [_row("(all)", evidence.pooled, evidence.baseline_titles)] if evidence.pooled else []
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _trades(evidence: Evidence) -> list[str]:
    lines = [
        _bullet(f"{name}: " + ", ".join(f"{each.error.value:.1%} at {each.coverage:.0%}" for each in trades))
        for name, trades in islice(evidence.trades.items(), MOST_WITH_RULES)
    ]
    return ["Estimated error among the most confident share of the answers (NOT certified)", *lines] if lines else []


def _row(name: str, result: Result, baselines: Iterable[BaselineName]) -> list[str]:
    found = result.baselines
    return [
        printable(name)[:MOST_ID_CHARACTERS],
        f"{result.n:,}",
        result.calibrated["accuracy"].percent(),
        *(f"{found[each].accuracy.value:.1%}" if each in found else "-" for each in baselines),
        f"{result.calibrated['ece'].value:.3f}",
    ]


def _bullet(text: str) -> str:
    return wrapped(text, "  - ")
