"""What holds now. A report describes one version on one day, and this is read afresh each time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.audit import Audit
from deciderflow.core.formats.thresholds import QuestionThresholds, Rule, Thresholds
from deciderflow.core.formats.versions import Index, Version, last_release
from deciderflow.core.params.checks import given_params
from deciderflow.core.params.sections import EvaluateParams
from deciderflow.core.text import counted, listed, wrapped
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.store import read_audits
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.question_status import QuestionStatus, describe_coverage
from deciderflow.registry.succession import is_stricter, oldest_usable_audit

if TYPE_CHECKING:
    from deciderflow.monitoring.live import Review

MOST_TOLD = 20
DRAW_ANY = "deciderflow audit draw FILE"
TO_TIGHTEN = "Apply the stricter target.\ndeciderflow run"
WITHOUT_AUDITS = "Only the test set can certify a model with no fixed questions. With more labels:\ndeciderflow run"


class Status(Frozen):
    champion: str | None
    challenger: str | None
    questions: dict[str, QuestionStatus]
    notes: list[str]
    next: str

    def describe(self) -> str:
        lines = [f"The champion is {self.champion}." if self.champion else "No model has been released yet."]
        ordered = sorted(
            self.questions.items(), key=lambda pair: (pair[1].state not in ("withdrawn", "paused"), -pair[1].coverage)
        )
        lines += [wrapped(f"{name}: {found.summary}", "  - ") for name, found in ordered[:MOST_TOLD]]
        if len(ordered) > MOST_TOLD:
            lines.append(f"  ... and {len(ordered) - MOST_TOLD:,} more, which --json gives.")
        advice, _, command = self.next.rpartition("\n")
        return "\n".join([*lines, *map(wrapped, self.notes), "", wrapped(f"Next: {advice}"), f"  {command}"])


def is_reviewed(workspace: Workspace) -> bool:
    """Whether decisions have lately been kept, so that live checks judge the versions."""
    if not workspace.has_store:
        return False
    from deciderflow.monitoring.live import Review
    from deciderflow.monitoring.live_status import is_in_use

    with closing((review := Review(workspace)).store):
        return is_in_use(review)


def read_status(workspace: Workspace) -> Status:
    if is_reviewed(workspace) and Index.of(workspace).champion:
        from deciderflow.monitoring.live import Review

        with closing((review := Review(workspace)).store):
            if review.roles.champion.questions:
                return review_status(review)
    return fixed_status(workspace)


def review_status(review: "Review") -> Status:
    from deciderflow.monitoring.live_status import live_status

    roles, (questions, notes, advice) = review.roles, live_status(review)
    champion = roles.champion.version.name
    if laxer := _laxer_questions(roles.params.evaluate, roles.champion.thresholds, roles.champion.questions):
        notes.append(f"params.yaml has a stricter target for {listed(laxer)} than {champion} is checked against.")
    return Status(
        champion=champion,
        challenger=roles.challenger.version.name if roles.challenger else None,
        questions=questions,
        notes=[*notes, *_rejection(review.workspace)],
        next=TO_TIGHTEN if laxer else advice,
    )


def fixed_status(workspace: Workspace) -> Status:
    index = Index.of(workspace)
    if (champion := index.get("champion")) is None:
        notes = list(_rejection(workspace))
        return Status(champion=None, challenger=None, questions={}, notes=notes, next="Train one.\ndeciderflow run")
    held, audits = index.in_force(champion, champion.thresholds(workspace)), read_audits(workspace, skip_absent=True)
    challenger, fixed = index.get("challenger"), ModelFolder(workspace.root / champion.path).questions
    audited = challenger if challenger and not challenger.fault(workspace) else champion
    drawn, withdrawal = audited.thresholds(workspace), oldest_usable_audit(index, audited)
    usable = [audit for audit in audits if audit.number >= withdrawal]
    latest = next((audit for audit in reversed(usable) if audit.is_of(audited, drawn)), None)
    waiting = {plan.question: latest.waiting(plan.question) for plan in latest.plans} if latest else {}
    questions = {
        name: _question(name, held.questions.get(name), index, audits, waiting.get(name, 0))
        for name in dict.fromkeys([*fixed, *held.questions])
    }
    notes = []
    laxer: list[str] = []
    with suppress(UserError):  # `doctor` and `run` tell of a broken params.yaml
        clearing = [name for name, own in held.questions.items() if own.coverage]
        laxer = _laxer_questions(given_params(workspace).evaluate, held, clearing)
    if laxer:
        notes.append(f"params.yaml has a stricter target for {listed(laxer)} than {champion.name} is certified at.")
    if challenger:
        notes += [
            f"The challenger is {challenger.name}. It takes over once an audit certifies it for about as much.",
            f"To use it at once: deciderflow promote {challenger.name}",
            f"To drop it:        deciderflow promote {champion.name}",
        ]
    # The traffic that refuted a rule will hardly certify it.
    command = usable[-1].traffic.command if usable and usable[-1].number != withdrawal else DRAW_ANY
    advice = _next(challenger, questions, latest, command) if fixed else WITHOUT_AUDITS
    return Status(
        champion=champion.name,
        challenger=challenger.name if challenger else None,
        questions=questions,
        notes=[*notes, *_rejection(workspace)],
        next=TO_TIGHTEN if laxer else advice,
    )


def _question(
    name: str, own: QuestionThresholds | None, index: Index, audits: Sequence[Audit], open_checks: int
) -> QuestionStatus:
    rules = [rule for rule in own.rules if rule.threshold is not None] if own else []
    lost = [
        gone.audit
        for gone in index.withdrawals
        for rule in (own.rules if own else [])
        if own and rule.threshold is None and rule.audit == gone.audit and gone.is_about(name, own, rule)
    ]
    by_checks = own and any(rule.by_checks for rule in own.rules)
    by = "The live checks" if by_checks else _named(max(lost, default=0), audits).capitalize()
    cause = f"{by} withdrew a rule, for too many errors." if lost else ""
    if own is None or not rules:
        summary = f"{cause or 'Nothing is certified.'} Every answer needs a person."
        return QuestionStatus(state="withdrawn" if lost else "uncertified", open_checks=open_checks, summary=summary)
    bound, basis = max(rule.max_error for rule in rules), dict.fromkeys(_basis(rule, audits) for rule in rules)
    only = {"true": " Only a yes clears.", "false": " Only a no clears."}.get(rules[0].answer, "") * (len(rules) == 1)
    summary = (
        f"{describe_coverage(own.coverage)} At most {100 * bound:.3g} in 100 of those are wrong, with "
        f"{100 * own.confidence:g}% confidence, while the traffic is like that of {' and '.join(basis)}.{only} {cause}"
    )
    return QuestionStatus(
        state="certified",
        coverage=own.coverage,
        cleared=sum(rule.cleared for rule in rules),
        open_checks=open_checks,
        error_bound=bound,
        evidence="traffic" if all(rule.audit for rule in rules) else "test set",
        summary=summary.rstrip(),
    )


def _basis(rule: Rule, audits: Sequence[Audit]) -> str:
    return _named(rule.audit, audits) if rule.audit else "the test set"


def _named(number: int, audits: Sequence[Audit]) -> str:
    return f"audit {number}" + "".join(f" ({audit.time:%Y-%m-%d})" for audit in audits if audit.number == number)


def _laxer_questions(evaluate: EvaluateParams, held: Thresholds, names: Collection[str]) -> list[str]:
    return [name for name, own in held.questions.items() if name in names and is_stricter(*evaluate.target(name), own)]


def _rejection(workspace: Workspace) -> Iterator[str]:
    if (last := last_release(workspace)) and not last.accepted:
        yield f"The gate rejected the last run's model. {last.reasons[0]}"


def _next(challenger: Version | None, questions: dict[str, QuestionStatus], latest: Audit | None, command: str) -> str:
    """The advice, and on the last line its command."""
    if latest and (waiting := max(found.open_checks for found in questions.values())):
        return f"Label the {counted(waiting, 'row')} left of audit {latest.number}.\ndeciderflow audit check SHEET"
    draw = f"\n{command} --rows 200 --out {'challenger' if challenger else 'audit'}.xlsx"
    draw = " For FILE, name a file of recent messages, or the server's log." * (command == DRAW_ANY) + draw
    if challenger:
        return f"Audit {challenger.name}, so that it can take over.{draw}"
    if unproven := [name for name, found in questions.items() if found.evidence != "traffic"]:
        return f"Audit {listed(unproven, 3)} on real messages.{draw}"
    return "Check now and then that the traffic has not changed.\ndeciderflow drift FILE"
