"""What holds now. A report describes one version on one day, and this is read afresh each time."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from deciderflow.core.artifacts.audit import Audit
from deciderflow.core.artifacts.release import last_release
from deciderflow.core.artifacts.thresholds import QuestionThresholds, Rule, Thresholds
from deciderflow.core.artifacts.versions import Index, Version, Withdrawal
from deciderflow.core.data.text import counted, listed
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.stages.register import succession
from deciderflow.stages.validate_params.loading import given_params

MOST_TOLD, WIDTH = 20, 110
DRAW = "deciderflow audit draw FILE --rows 200 --out audit.xlsx"


class QuestionStatus(Frozen):
    state: Literal["uncertified", "certified", "withdrawn"]
    coverage: float = 0  # the share of decisions that clear, on the traffic or the test set that certified it
    cleared: int = 0  # the labelled answers that cleared there
    open_checks: int = 0  # rows that are drawn for an audit, and have no label yet
    error_bound: float | None = None  # among the answers that clear
    evidence: Literal["traffic", "test set"] | None = None
    summary: str


class Status(Frozen):
    champion: str | None
    challenger: str | None
    questions: dict[str, QuestionStatus]
    notes: list[str]
    next: str

    def describe(self) -> str:
        lines = [f"The champion is {self.champion}." if self.champion else "No model has been released yet."]
        ordered = sorted(self.questions.items(), key=lambda pair: (pair[1].state != "withdrawn", -pair[1].coverage))
        lines += [_wrapped(f"{name}: {found.summary}", "  - ") for name, found in ordered[:MOST_TOLD]]
        if len(ordered) > MOST_TOLD:
            lines.append(f"  ... and {len(ordered) - MOST_TOLD:,} more, which --json gives.")
        advice, _, command = self.next.rpartition("\n")
        return "\n".join([*lines, *map(_wrapped, self.notes), "", _wrapped(f"Next: {advice}"), f"  {command}"])


def read_status(workspace: Workspace) -> Status:
    index = Index.of(workspace)
    if (champion := index.get("champion")) is None:
        notes = list(_rejection(workspace))
        return Status(champion=None, challenger=None, questions={}, notes=notes, next="Train one.\ndeciderflow run")
    held, audits, challenger = champion.thresholds(workspace), Audit.all(workspace), index.get("challenger")
    audited = challenger or champion
    drawn = audited.thresholds(workspace)
    latest = next((audit for audit in reversed(audits) if audit.is_of(audited, drawn)), None)
    waiting = {plan.question: latest.waiting(plan.question) for plan in latest.plans} if latest else {}
    withdrawn = index.withdrawn(champion).values()
    fixed = ModelFolder(workspace.root / champion.path).questions
    questions = {
        name: _question(
            held.questions.get(name), [gone for gone in withdrawn if gone.question == name], audits
        ).model_copy(update={"open_checks": waiting.get(name, 0)})
        for name in dict.fromkeys([*fixed, *held.questions])
    }
    unfit = list(_unfit_rules(workspace, index, champion, held))
    notes = [*unfit, *_rejection(workspace)]
    if challenger:
        weaker = succession.weaker(held, drawn, ModelFolder(workspace.root / challenger.path).questions)
        lack = f"weaker evidence for {listed(weaker)}" if weaker else "been certified for a smaller share"
        notes.append(f"The challenger is {challenger.name}. It answers nothing yet, since it has {lack}.")
    return Status(
        champion=champion.name,
        challenger=challenger.name if challenger else None,
        questions=questions,
        notes=notes,
        next="Put that right.\ndeciderflow run" if unfit else _next(challenger, questions, latest, audits, bool(fixed)),
    )


def _question(
    own: QuestionThresholds | None, withdrawn: Sequence[Withdrawal], audits: Sequence[Audit]
) -> QuestionStatus:
    rules = [rule for rule in own.rules if rule.threshold is not None] if own else []
    lost = [gone.audit for gone in withdrawn if gone.side not in {rule.answer for rule in rules}]
    if own is None or not rules:
        cause = f"{_named(max(lost), audits).capitalize()} found too many errors." if lost else "Nothing is certified."
        return QuestionStatus(
            state="withdrawn" if lost else "uncertified", summary=f"{cause} Every answer needs a person."
        )
    bound, basis = max(rule.max_error for rule in rules), dict.fromkeys(_basis(rule, audits) for rule in rules)
    only = {"true": " Only a yes clears.", "false": " Only a no clears."}.get(rules[0].answer, "") * (len(rules) == 1)
    return QuestionStatus(
        state="certified",
        coverage=own.coverage,
        cleared=sum(rule.cleared for rule in rules),
        error_bound=bound,
        evidence="traffic" if all(rule.audit for rule in rules) else "test set",
        summary=f"{own.coverage:.0%} of decisions need no person. At most {100 * bound:.3g} in 100 of those are wrong, "
        f"with {100 * own.confidence:g}% confidence, while the traffic is like that of {' and '.join(basis)}.{only}",
    )


def _basis(rule: Rule, audits: Sequence[Audit]) -> str:
    return _named(rule.audit, audits) if rule.audit else "the test set"


def _named(number: int, audits: Sequence[Audit]) -> str:
    return f"audit {number}" + "".join(f" ({audit.time:%Y-%m-%d})" for audit in audits if audit.number == number)


def _unfit_rules(workspace: Workspace, index: Index, champion: Version, held: Thresholds) -> Iterator[str]:
    if gone := succession.refutation(index, champion, held):
        yield f"{champion.name} still clears, though audit {gone.audit} withdrew a rule of the same model."
    with suppress(UserError):  # `doctor` and `run` tell of a broken params.yaml
        evaluate, laxer = given_params(workspace).evaluate, []
        for name, own in held.questions.items():
            error, confidence = evaluate.target(name)
            laxer += [name] * bool(own.coverage and (error < own.target_error or confidence > own.confidence))
        if laxer:
            yield f"params.yaml has a stricter target for {listed(laxer)} than {champion.name} is certified at."


def _rejection(workspace: Workspace) -> Iterator[str]:
    if (last := last_release(workspace)) and not last.accepted:
        yield f"The gate rejected the last run's model. {last.reasons[0]}"


def _next(
    challenger: Version | None,
    questions: dict[str, QuestionStatus],
    latest: Audit | None,
    audits: Sequence[Audit],
    can_audit: bool,
) -> str:
    """The advice, and on the last line its command."""
    if not can_audit:
        if challenger:
            return f"Label more test rows and run again, or use it as it is.\ndeciderflow promote {challenger.name}"
        return "Only the test set can certify a model with no fixed questions. With new labels:\ndeciderflow run"
    if latest and (waiting := max(found.open_checks for found in questions.values())):
        return f"Label the {counted(waiting, 'row')} left of audit {latest.number}.\ndeciderflow audit check SHEET"
    if challenger:
        file = shlex.quote(audits[-1].traffic.file) if audits else "FILE"
        return f"Audit {challenger.name}, so that it can take over.\n{DRAW.replace('FILE', file)}"
    if unproven := [name for name, found in questions.items() if found.evidence != "traffic"]:
        return f"Certify {listed(unproven, 3)} on real messages. FILE holds them, or is the server's log.\n{DRAW}"
    return "Check now and then that the traffic has not changed.\ndeciderflow drift FILE"


def _wrapped(text: str, opening: str = "") -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, WIDTH, initial_indent=opening, subsequent_indent=" " * len(opening))
