"""The live certificate of each question, in figures and in words."""

import math
import time
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select

from deciderflow.core.console import duration
from deciderflow.core.text import counted, listed
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.decisions import DAY
from deciderflow.feedback.tables import accounts, checks, labels
from deciderflow.monitoring.accounts import Standing
from deciderflow.monitoring.ledgers import bound_of, last_ledger
from deciderflow.monitoring.live import Review
from deciderflow.monitoring.question_status import QuestionStatus, State, describe_coverage

IDLE_DAYS = 90  # with no decision and no label for so long, review counts as switched off
WARNING_SHARE = 0.5  # of live.max_wait_days
LIMITS = (
    "The bound is on all that has cleared, and holds whatever the traffic does. It takes the labels as the truth, and "
    "counts an open check as wrong. It is no bound on one day or one option: after a change, the error can pass the "
    "target until the checks withdraw the rule."
)
TO_LABEL = "Label the next checks, and then add the sheet.\ndeciderflow checks --out checks.xlsx"


def is_in_use(review: Review) -> bool:
    with review.store.reading() as connection:
        return bool(time.time() - read_counters(connection).used < IDLE_DAYS * DAY)


def live_status(review: Review) -> tuple[dict[str, QuestionStatus], list[str], str]:
    """The questions, the notes, and the advice with its command."""
    roles = review.roles
    patience, champion = roles.params.live.max_wait_days * DAY, roles.champion
    with review.store.reading() as connection:
        own, rival = (
            _standings(connection, model.version.key if model else "") for model in (champion, roles.challenger)
        )
        waiting = select(checks.c.question, func.count(), func.min(checks.c.time)).where(checks.c.open.is_(True))
        rows = connection.execute(waiting.group_by(checks.c.question)).all()
        counts, ages = {name: count for name, count, _ in rows}, {name: time.time() - first for name, _, first in rows}
        questions = {
            name: _question(
                connection,
                name,
                own.get(name),
                roles.fixed_coverage(champion, name),
                counts.get(name, 0),
                is_overdue=ages.get(name, 0) > patience,
            )
            for name in champion.questions
        }
        counters, due = read_counters(connection), roles.params.live.retrain_after
        new = new_labels(connection, due * len(questions)) if due else 0
    notes = [LIMITS] if any(found.cleared for found in questions.values()) else []
    clearing = [name for name, found in questions.items() if found.state == "certified"]
    if late := {name: ages[name] for name in clearing if ages.get(name, 0) > WARNING_SHARE * patience}:
        left = duration(patience - max(late.values()))
        notes.append(f"Warning: {listed(late, 3)} will pause in {left}, unless the oldest checks are answered.")
    if roles.challenger:
        granted = [f"{standing.coverage:.0%} of {name}" for name, standing in rival.items() if standing.clears]
        so_far = f" So far it could clear {listed(granted, 3)}." * bool(granted)
        name = roles.challenger.version.name
        notes.append(f"The challenger is {name}. It takes over by itself once its checks let it clear as much.{so_far}")
    if due and new >= due:
        notes.append(f"{counted(due, 'decision')} or more got new labels. That is enough: `deciderflow up` retrains.")
    elif new:
        notes.append(f"{counted(new, 'decision')} got new labels. At {due:,}, `deciderflow up` retrains.")
    if not counters.decisions:
        return questions, notes, "Send some traffic, or start from old messages.\ndeciderflow predict FILE --review"
    if counts or roles.challenger or len(clearing) < len(questions):
        return questions, notes, TO_LABEL
    return questions, notes, "No check is waiting. Look again within a day or two.\ndeciderflow status"


def new_labels(connection: Connection, most_labels: int | None = None) -> int:
    """The decisions that have had a label since the last retraining. It looks at no more than `most_labels`."""
    since = select(labels.c.decision).where(labels.c.number > read_counters(connection).retrained)
    first = since.order_by(labels.c.number).limit(most_labels).subquery()
    return connection.scalar(select(func.count(first.c.decision.distinct()))) or 0


def _standings(connection: Connection, version: str) -> dict[str, Standing]:
    return {own.question: own for own in Standing.where(connection, accounts.c.version == version)}


def _question(
    connection: Connection, name: str, own: Standing | None, fixed: float, open_checks: int, *, is_overdue: bool
) -> QuestionStatus:
    # A fixed certificate grants the version at its first decision.
    awaits_first = bool(fixed) and (own is None or own.may_start_granted)
    coverage = fixed if awaits_first else own.coverage if own and own.clears else 0.0
    state: State
    if not (awaits_first or (own and own.clears)):
        state = "withdrawn" if own and own.was_withdrawn else "uncertified"
        cause = "Too many errors were found" if state == "withdrawn" else "The checks have not certified it yet"
        summary = f"{cause}, so every answer needs a person."
    elif is_overdue:
        state, coverage = "paused", 0.0
        summary = "A check has waited longer than live.max_wait_days. Nothing clears until it is answered."
    else:
        state, summary = "certified", describe_coverage(coverage)
    ledger = last_ledger(connection, name)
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
        evidence="checks" if state in ("certified", "paused") else None,
        summary=summary + f" Waiting for a label: {counted(open_checks, 'check')}." * bool(open_checks),
    )
