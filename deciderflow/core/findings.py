"""What the checks before training have to say, and their verdict."""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen

Verdict = Literal["fine", "fine with warnings", "cannot run"]


class Finding(Frozen):
    level: Literal["error", "warning", "recommendation"]
    message: str


class Refusal(UserError):
    """Several mistakes, told at once."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__("\n".join(finding.message for finding in self.findings))


def error(message: str) -> Finding:
    return Finding(level="error", message=message)


def warning(message: str) -> Finding:
    return Finding(level="warning", message=message)


def recommendation(message: str) -> Finding:
    return Finding(level="recommendation", message=message)


def verdict(findings: Iterable[Finding]) -> Verdict:
    levels = {finding.level for finding in findings}
    return "cannot run" if "error" in levels else "fine with warnings" if "warning" in levels else "fine"


def refuse_errors(findings: Iterable[Finding]) -> None:
    if errors := [finding for finding in findings if finding.level == "error"]:
        raise Refusal(errors)


def announce(log: logging.Logger, findings: Sequence[Finding]) -> None:
    """Log the advice, then raise the errors."""
    for finding in findings:
        if finding.level == "warning":
            log.warning("Warning: %s", finding.message, extra={"finding": finding})
        elif finding.level == "recommendation":
            log.info("Recommendation: %s", finding.message, extra={"finding": finding})
    refuse_errors(findings)
