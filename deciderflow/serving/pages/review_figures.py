"""What review adds to the first page: charts over time, what the labels have bought, and the people."""

import time
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from deciderflow.core.html import Axis, Chart, Line, Mark, percent
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.decisions import DAY
from deciderflow.feedback.invites import invited
from deciderflow.monitoring.history import NEWEST_CHECKS, Past, read_history, record_history, spent_and_saved
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_status import new_labels
from deciderflow.monitoring.proposals import Proposal, open_proposals
from deciderflow.monitoring.question_status import QuestionStatus
from deciderflow.monitoring.status import Status
from deciderflow.serving.pages.site import moment

LEAST_CHECKS = 10  # fewer say nothing of the error


class ReviewFigures(NamedTuple):
    decisions: int
    has_pool: bool
    spent: int
    saved: int
    new_labels: int
    retrain_after: int | None
    charts: list[Chart]
    events: list[Mark]
    proposals: list[Proposal]
    people: list[str]


def review_figures(review: Review, status: Status, question: str | None) -> ReviewFigures:
    record_history(review, status.questions)  # so that no chart is behind the words above it
    roles, now = review.roles, time.time()
    with review.store.reading() as connection:
        decisions, new, proposals = (
            read_counters(connection).decisions,
            new_labels(connection),
            open_proposals(connection),
        )
        past, (spent, saved) = read_history(connection, question or ""), spent_and_saved(connection)
    # A multilabel is one answer for a person, though it is a question for each of its labels.
    shares = {name: 1 / len(offer.questions) for offer in roles.options.offers.values() for name in offer.questions}

    def total(counts: Mapping[str, int]) -> int:
        return round(sum(count * shares.get(name, 1) for name, count in counts.items()))

    marks = sorted(_marks(past))
    charts = list(_charts(past, marks, status.questions[question], now)) if question and len(past.points) > 1 else []
    return ReviewFigures(
        decisions=decisions,
        has_pool=bool(roles.params.data.unlabelled or roles.params.data.model_labelled),
        spent=total(spent),
        saved=total(saved),
        new_labels=new,
        retrain_after=roles.params.live.retrain_after,
        charts=charts,
        events=marks,
        proposals=proposals,
        people=invited(review.store),
    )


def _marks(past: Past) -> Iterator[Mark]:
    for event in past.events:
        yield Mark(event.time, f"{event.version} {event.kind}", "green" if event.kind == "granted" else "red")
    for before, point in pairwise(past.points):
        if point.version != before.version:
            yield Mark(point.time, f"{point.version} in use", "blue")
        if point.state == "paused" != before.state:
            yield Mark(point.time, "paused", "amber")


def _charts(past: Past, marks: list[Mark], status: QuestionStatus, now: float) -> Iterator[Chart]:
    start = min(past.points[0].time, *(mark.x for mark in marks), now)
    end = max(now - now % 60 + 60, start + 60)  # so that the page changes once a minute, and not at each look
    pattern = "%H:%M" if end - start < DAY else "%-d %b"
    times = Axis(start, end, [(at, moment(at, pattern)) for at in (start, (start + end) / 2, end)])

    def steps(value: Callable[[Any], float], least_checks: int = 0) -> list[tuple[float, float]]:
        points = [point for point in past.points if point.checked >= least_checks]
        ends = [*(point.time for point in points[1:]), end]
        return [(at, value(point)) for point, until in zip(points, ends, strict=False) for at in (point.time, until)]

    words = f"The share of decisions that need no person, since {moment(start)}. It is {percent(status.coverage)} now."
    line = Line("", steps(lambda point: point.coverage), "blue")
    yield Chart("Automated", words, times, Axis.up_to(1, percent), [line], marks, "Times are in UTC.")
    if (errors := steps(lambda point: point.wrong / point.checked, LEAST_CHECKS)) and status.target:
        words = f"The share of wrong answers among the checks. It is {percent(errors[-1][1])} now."
        lines = [
            Line(f"the last {NEWEST_CHECKS} checks", errors),
            Line("target", [(start, status.target), (end, status.target)], "amber", True),
        ]
        most = max(1.5 * status.target, *(error for _, error in errors))
        yield Chart("Wrong when checked", words, times, Axis.up_to(most, percent), lines, marks)
