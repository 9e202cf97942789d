"""What holds now for one question, by a fixed certificate or by the live one."""

import math
from typing import Literal

from deciderflow.core.files import Frozen

State = Literal["uncertified", "certified", "withdrawn", "paused"]


class QuestionStatus(Frozen):
    state: State
    coverage: float = 0  # the share of decisions that clear, on the traffic or the test set that certifies it
    cleared: int = 0  # under review, the decisions that have cleared; else the labelled ones that certified it
    open_checks: int = 0  # drawn for the live certificate or an audit, and with no label yet
    error_bound: float | None = None  # under review, on all that has cleared; else on the answers that clear
    evidence: Literal["checks", "traffic", "test set"] | None = None
    summary: str


def describe_coverage(coverage: float) -> str:
    """Rounded down, so that it never says 100% of less."""
    return f"About {math.floor(round(100 * coverage, 6))}% of decisions need no person."
