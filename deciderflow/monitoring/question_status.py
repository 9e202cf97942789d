"""What holds now for one question, by a fixed certificate or by the live one."""

import math
from datetime import datetime
from typing import Literal

from deciderflow.core.files import Frozen
from deciderflow.evaluation.options import OptionResult

State = Literal["uncertified", "certified", "withdrawn", "paused"]


class QuestionStatus(Frozen):
    state: State
    coverage: float = 0  # the share of decisions that clear, on the traffic or the test set that certifies it
    cleared: int = 0  # under review, the decisions that have cleared; else the labelled ones that certified it
    open_checks: int = 0  # drawn for the live certificate or an audit, and with no label yet
    error_bound: float | None = None  # under review, on all that has cleared; else on the answers that clear
    evidence: Literal["checks", "traffic", "test set"] | None = None
    summary: str
    target: float | None = None  # the error that it is held to
    since: datetime | None = None  # when this state began, or the day of its audit
    least_probability: float | None = None  # below which no answer clears
    labels_to_grant: int | None = None  # under review, the flawless checks that it lacks; about so many, with limits
    options: dict[str, OptionResult] = {}  # noqa: RUF012 - of the labels behind the rule; the worst first
    misses_run_high: bool = False  # only answers that might clear were labelled, so some true messages were not


class Progress(Frozen):
    """The challenger's, for one question. It takes over once it is granted, and clears as much in all."""

    checks: int  # that are labelled
    labels_to_grant: int  # 0 once it is granted
    coverage: float  # of the rule that it is being checked on
    coverage_to_reach: float


def describe_coverage(coverage: float) -> str:
    """Rounded down, so that it never says 100% of less."""
    return f"About {math.floor(round(100 * coverage, 6))}% of decisions need no person."
