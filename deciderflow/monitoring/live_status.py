"""The live certificate of each question, in figures and in words."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from deciderflow.core.console import duration
from deciderflow.core.formats.thresholds import Limits, QuestionThresholds, Tally, in_100
from deciderflow.core.text import counted, listed
from deciderflow.evaluation.options import OptionResult, option_results, tallied, worst_first
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.decisions import DAY
from deciderflow.feedback.tables import checks, events, labels
from deciderflow.monitoring.accounts import Standing, standings_of
from deciderflow.monitoring.ledgers import bound_of, last_ledger
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.live_limits import Book, Limit
from deciderflow.monitoring.live_rule import coverage_to_reach
from deciderflow.monitoring.question_status import Progress, QuestionStatus, State, describe_coverage
from deciderflow.monitoring.roles import Roles
from deciderflow.stats.betting import Account

WARNING_SHARE = 0.5  # of live.max_wait_days
NEWEST_CHECKS = 5000  # that the options' figures count
LIMITS = (
    "The bound is on all that has cleared, and holds whatever the traffic does. It takes the labels as the truth, and "
    "counts an open check as wrong. It is no bound on one day or one option: after a change, the error can pass the "
    "target until the checks withdraw the rule."
)
TO_LABEL = "Label the next checks, and then add the sheet.\ndeciderflow checks --out checks.xlsx"


class LiveStatus(NamedTuple):
    questions: dict[str, QuestionStatus]
    progress: dict[str, Progress]
    notes: list[str]
    advice: str  # with its command


def live_status(review: Review) -> LiveStatus:
    roles = review.roles
    patience, champion, challenger = roles.params.live.max_wait_days * DAY, roles.champion, roles.challenger
    with review.store.reading() as connection:
        own, rival = (
            standings_of(connection, model.version.key if model else "", roles.aliases)
            for model in (champion, challenger)
        )
        waiting = select(checks.c.question, func.count(), func.min(checks.c.time)).where(checks.c.open.is_(True))
        rows = connection.execute(waiting.group_by(checks.c.question)).all()
        counts, dues = {name: count for name, count, _ in rows}, {name: first + patience for name, _, first in rows}
        questions = {
            name: _question(connection, roles, name, own.get(name), counts.get(name, 0), dues.get(name, math.inf))
            for name in champion.questions
        }
        progress = {name: _progress(standing, own.get(name)) for name, standing in rival.items()}
        counters, due = read_counters(connection), roles.params.live.retrain_after
        new = new_labels(connection, due * len(questions)) if due else 0
    notes = [LIMITS] if any(found.cleared for found in questions.values()) else []
    clearing = [name for name, found in questions.items() if found.state == "certified"]
    left = {name: dues.get(name, math.inf) - time.time() for name in clearing}
    if late := [name for name in left if left[name] < (1 - WARNING_SHARE) * patience]:
        soonest = duration(min(left.values()))
        notes.append(f"Warning: {listed(late, 3)} will pause in {soonest}, unless the oldest checks are answered.")
    if challenger:
        granted = [f"{standing.coverage:.0%} of {name}" for name, standing in rival.items() if standing.clears]
        so_far = f" So far it could clear {listed(granted, 3)}." * bool(granted)
        name = challenger.version.name
        notes.append(f"The challenger is {name}. It takes over by itself once its checks let it clear as much.{so_far}")
    if due and new >= due:
        notes.append(f"{counted(due, 'decision')} or more got new labels. That is enough: `deciderflow up` retrains.")
    elif new:
        notes.append(f"{counted(new, 'decision')} got new labels. At {due:,}, `deciderflow up` retrains.")
    if not counters.decisions:
        advice = "Send some traffic, or start from old messages.\ndeciderflow predict FILE --review"
    elif counts or challenger or len(clearing) < len(questions):
        advice = TO_LABEL
    else:
        advice = "No check is waiting. Look again within a day or two.\ndeciderflow status"
    return LiveStatus(questions, progress, notes, advice)


def new_labels(connection: Connection, most_labels: int | None = None) -> int:
    """The decisions that have had a label since the last retraining. It looks at no more than `most_labels`."""
    since = select(labels.c.decision).where(labels.c.number > read_counters(connection).retrained)
    first = since.order_by(labels.c.number).limit(most_labels).subquery()
    return connection.scalar(select(func.count(first.c.decision.distinct()))) or 0


def _question(
    connection: Connection, roles: Roles, name: str, own: Standing | None, open_checks: int, due: float
) -> QuestionStatus:
    """`due` is when its oldest open check pauses it."""
    model, ledger = roles.champion, last_ledger(connection, name)
    fixed, (target, confidence) = roles.fixed(model).questions.get(name), roles.target(model, name)
    mine = (events.c.version == model.version.name) & events.c.question.in_([name, ""])
    since = connection.scalar(select(func.max(events.c.time)).where(mine))
    state: State = "certified"
    # A fixed certificate grants the version at its first decision.
    if fixed and (coverage := roles.fixed_coverage(model, name)) and (own is None or own.may_start_granted):
        options, least, lacking = option_results(fixed), fixed.least_probability, None
    else:
        book = _so_far(own) if own else Book(Account(target, confidence), roles.limits(model, name))
        options, clears = _options(own, book), bool(own and own.clears)
        coverage, least = (own.coverage, _least(own, fixed)) if own and clears else (0, None)
        lacking = None if clears else _labels_to_grant(own, book)
    if lacking:
        state = "withdrawn" if own and own.was_withdrawn else "uncertified"
        cause = "Too many errors were found" if state == "withdrawn" else "The checks have not certified it yet"
        more = "about " * bool(fixed and fixed.limits) + counted(lacking, "more check")
        summary = f"{cause}, so every answer needs a person. It takes {more} with no error."
    elif time.time() > due:
        state, coverage, least, since = "paused", 0.0, None, due
        summary = "A check has waited longer than live.max_wait_days. Nothing clears until it is answered."
    else:
        summary, since = describe_coverage(coverage), since or (ledger and ledger.since)
    if ledger and (percent := math.ceil(1000 * bound_of(ledger)) / 10) < 100:
        summary += (
            f" Of the {ledger.cleared:,} that have cleared since {datetime.fromtimestamp(ledger.since, UTC):%Y-%m-%d}, "
            f"at most {percent:.1f} in 100 are wrong, with {100 * ledger.confidence:g}% confidence."
        )
    elif ledger:
        summary += f" Too few of the {ledger.cleared:,} that have cleared are checked to bound their error."
    return QuestionStatus(
        state=state,
        coverage=coverage,
        cleared=ledger.cleared if ledger else 0,
        open_checks=open_checks,
        error_bound=bound_of(ledger) if ledger else None,
        evidence=None if lacking else "checks",
        summary=summary + f" Waiting for a label: {counted(open_checks, 'check')}." * bool(open_checks),
        target=target,
        since=datetime.fromtimestamp(since, UTC) if since else None,
        least_probability=least,
        labels_to_grant=lacking,
        options=options,
        misses_run_high=bool(own and own.placed and not own.book.checks_all),
    )


def _progress(own: Standing, champion: Standing | None) -> Progress:
    return Progress(
        checks=own.counted + len(own.bets_after(own.counted)),
        labels_to_grant=0 if own.clears else _labels_to_grant(own, _so_far(own)),
        coverage=own.coverage,
        coverage_to_reach=coverage_to_reach(champion) if champion else 0,
    )


def _so_far(own: Standing) -> Book:
    """By the labelled checks alone, so that no figure gives away the answer of an open one."""
    return reduce(Book.bet, own.bets_after(own.counted), own.book)


def _least(own: Standing, fixed: QuestionThresholds | None) -> float | None:
    live = [side.threshold for side in own.book.sides if own.book.is_open(side)] or [own.threshold]
    return min(filter(None, [*live, fixed.least_probability if fixed and own.uses_fixed else None]), default=None)


def _labels_to_grant(own: Standing | None, book: Book) -> int:
    """Only some checks are about an option, going by how often the model gives that answer."""
    answers = own.window().answers if own and book.limits else ()

    def needed(limit: Limit) -> int:
        share = (sum(answer == limit.option for answer in answers) + 1) / (len(answers) + 1) if limit.option else 1
        return math.ceil(limit.account.bets_to_grant / share)

    by_sides = min((max(map(needed, book.over(side))) for side in book.sides), default=0)
    return max(1, book.main.bets_to_grant, by_sides)


def _options(own: Standing | None, book: Book) -> dict[str, OptionResult]:
    """Of the answers that the rule has taken, whether or not it was granted then."""
    bets = own.bets_after(own.placed - NEWEST_CHECKS) if own else []
    tallies = tallied((bet.answer, bet.label if bet.wrong else bet.answer, not bet.held) for bet in bets)
    results = {}
    for name in dict.fromkeys([*filter(None, (limit.option for limit in book.limits)), *tallies]):
        limits = [limit for limit in book.limits if limit.option == name]
        given = {"max_missed" if limit.on_misses else "target_error": limit.account.target for limit in limits}
        results[name] = OptionResult.of(tallies.get(name, Tally()), Limits(**given), _unproven(limits))
    return worst_first(results)


def _unproven(limits: list[Limit]) -> Iterator[str]:
    for limit in (limit for limit in limits if not limit.account.granted):
        share, more = in_100(limit.account.target), limit.account.bets_to_grant
        if limit.on_misses:
            yield (
                f"Every other answer goes to a person, until the checks show that at most {share} of its true messages "
                f"would clear as something else. That takes {more:,} more of them with none missed."
            )
        else:
            yield (
                f"This answer goes to a person, until the checks show that at most {share} are wrong. That takes "
                f"{more:,} more checks of it with no error."
            )
