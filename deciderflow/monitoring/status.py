"""What holds now. A report describes one version on one day, and this is read afresh each time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from deciderflow.core.aliases import RETIRED, Aliases
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.audit import Audit
from deciderflow.core.formats.thresholds import QuestionThresholds, Rule, Thresholds
from deciderflow.core.formats.versions import Index, Version, last_release
from deciderflow.core.params import Params
from deciderflow.core.params.checks import given_params
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, listed, quoted, wrapped
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.options import KEY, RUN_HIGH, describe_options, given_limits, option_results
from deciderflow.feedback.store import read_audits
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.question_status import Progress, QuestionStatus, describe_coverage
from deciderflow.registry.succession import is_stricter, oldest_usable_audit

if TYPE_CHECKING:
    from deciderflow.monitoring.live import Review

MOST_TOLD = 20
DRAW_ANY = "deciderflow audit draw FILE"
TO_TIGHTEN = "Apply the stricter target.\ndeciderflow run"
TO_RESUME = "Let answers clear again, when you are ready.\ndeciderflow resume"
PAUSED = "The owner has paused the automation, so every answer needs a person."
WITHOUT_AUDITS = "Only the test set can certify a model with no fixed questions. With more labels:\ndeciderflow run"


class Status(Frozen):
    champion: str | None
    challenger: str | None
    questions: dict[str, QuestionStatus]
    notes: list[str]
    next: str
    paused: bool = False  # by the owner
    progress: dict[str, Progress] = {}  # noqa: RUF012 - the challenger's, under review

    def describe(self) -> str:
        lines = [f"The champion is {self.champion}." if self.champion else "No model has been released yet."]
        ordered = sorted(
            self.questions.items(), key=lambda pair: (pair[1].state not in ("withdrawn", "paused"), -pair[1].coverage)
        )
        for name, found in ordered[:MOST_TOLD]:
            lines.append(wrapped(f"{name}: {found.summary}", "  - "))
            lines += [wrapped(line, "      ") for line in describe_options(found.options)]
        if len(ordered) > MOST_TOLD:
            lines.append(f"  ... and {len(ordered) - MOST_TOLD:,} more, which --json gives.")
        if told := [found for _, found in ordered[:MOST_TOLD] if describe_options(found.options)]:
            lines.append(wrapped(f"{KEY} {RUN_HIGH * any(found.misses_run_high for found in told)}"))
        advice, _, command = self.next.rpartition("\n")
        return "\n".join([*lines, *map(wrapped, self.notes), "", wrapped(f"Next: {advice}"), f"  {command}"])


def is_reviewed(workspace: Workspace) -> bool:
    """Whether decisions have lately been kept, so that live checks judge the versions."""
    with _active_review(workspace) as review:
        return review is not None


def read_status(workspace: Workspace) -> Status:
    with _active_review(workspace) as review:
        if review and Index.of(workspace).champion and review.roles.champion.questions:
            return review_status(review)
    return fixed_status(workspace)


@contextmanager
def _active_review(workspace: Workspace) -> Iterator["Review | None"]:
    if not workspace.has_store:
        yield None
        return
    from deciderflow.monitoring.live import Review

    with closing((review := Review(workspace)).store):
        yield review if review.was_used_lately() else None


def review_status(review: "Review") -> Status:
    from deciderflow.monitoring.live_status import live_status

    roles, live, workspace = review.roles, live_status(review), review.workspace
    champion, asked = roles.champion, roles.champion.questions
    unapplied = list(_unapplied(workspace, roles.params, champion.version, champion.thresholds, asked, asked))
    status = Status(
        champion=champion.version.name,
        challenger=roles.challenger.version.name if roles.challenger else None,
        questions=_as_served(live.questions, roles.index.aliases),
        notes=[*live.notes, *unapplied, *_rejection(workspace)],
        next=TO_TIGHTEN if unapplied else live.advice,
        progress=live.progress,
    )
    return _unless_paused(workspace, status)


def fixed_status(workspace: Workspace) -> Status:
    index = Index.of(workspace)
    if (champion := index.get("champion")) is None:
        notes = list(_rejection(workspace))
        none = Status(champion=None, challenger=None, questions={}, notes=notes, next="Train one.\ndeciderflow run")
        return _unless_paused(workspace, none)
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
    with suppress(UserError):  # `doctor` and `run` tell of a broken params.yaml
        clearing = [name for name, own in held.questions.items() if own.coverage]
        notes += _unapplied(workspace, given_params(workspace), champion, held, fixed, clearing)
    is_laxer = bool(notes)
    if challenger:
        notes += [
            f"The challenger is {challenger.name}. It takes over once an audit certifies it for about as much.",
            f"To use it at once: deciderflow promote {challenger.name}",
            f"To drop it:        deciderflow promote {champion.name}",
        ]
    # The traffic that refuted a rule will hardly certify it.
    command = usable[-1].traffic.command if usable and usable[-1].number != withdrawal else DRAW_ANY
    advice = _next(challenger, questions, latest, command) if fixed else WITHOUT_AUDITS
    if fixed and not audits and not any(own.test_rows for own in held.questions.values()):
        notes.append(f"{champion.name} has had no test, so its accuracy is unknown.")
        advice = "Label messages on the review page, to teach it and to certify it.\ndeciderflow serve --review"
    status = Status(
        champion=champion.name,
        challenger=challenger.name if challenger else None,
        questions=_as_served(questions, index.aliases),
        notes=[*notes, *_rejection(workspace)],
        next=TO_TIGHTEN if is_laxer else advice,
    )
    return _unless_paused(workspace, status)


def _as_served(questions: dict[str, QuestionStatus], aliases: Aliases) -> dict[str, QuestionStatus]:
    """A renamed option has its new name. Merged and retired ones were counted under their old names, and keep them."""
    for id in questions.keys() & aliases.options.keys():
        options = questions[id].options
        counts = Counter(today := [aliases.option(id, name) for name in options])
        names = (new if counts[new] == 1 and new != RETIRED else old for old, new in zip(options, today, strict=True))
        questions[id] = questions[id].model_copy(update={"options": dict(zip(names, options.values(), strict=True))})
    return questions


def _unless_paused(workspace: Workspace, status: Status) -> Status:
    try:
        since = datetime.fromtimestamp(workspace.pause_file.stat().st_mtime, UTC)
    except FileNotFoundError:
        return status
    paused = {"state": "paused", "coverage": 0.0, "least_probability": None, "since": since, "summary": PAUSED}
    questions = {name: found.model_copy(update=paused) for name, found in status.questions.items()}
    return status.model_copy(update={"paused": True, "questions": questions, "next": TO_RESUME})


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
    numbers = [rule.audit for rule in rules] or ([] if by_checks else lost)
    shared: dict[str, Any] = {
        "open_checks": open_checks,
        "target": max(rule.max_error for rule in rules or own.rules) if own else None,
        "since": max((audit.time for audit in audits if audit.number in numbers), default=None),
        "options": option_results(own) if own else {},
    }
    if own is None or not rules:
        summary = f"{cause or 'Nothing is certified.'} Every answer needs a person."
        return QuestionStatus(state="withdrawn" if lost else "uncertified", summary=summary, **shared)
    bound, basis = max(rule.max_error for rule in rules), dict.fromkeys(_basis(rule, audits) for rule in rules)
    answers = [own.worded(rule.option) for rule in rules if rule.option]
    only = f" Only the answer {listed(answers)} clears." * (len(own.rules) > len(answers) == len(rules))
    summary = (
        f"{describe_coverage(own.coverage)} At most {100 * bound:.3g} in 100 of those are wrong, with "
        f"{100 * own.confidence:g}% confidence, while the traffic is like that of {' and '.join(basis)}.{only} {cause}"
    )
    return QuestionStatus(
        state="certified",
        coverage=own.coverage,
        cleared=sum(rule.cleared for rule in rules),
        error_bound=bound,
        evidence="traffic" if all(rule.audit for rule in rules) else "test set",
        summary=summary.rstrip(),
        least_probability=own.least_probability,
        misses_run_high=any(rule.audit for rule in rules) and not any(map(own.max_missed, own.rules)),
        **shared,
    )


def _basis(rule: Rule, audits: Sequence[Audit]) -> str:
    return _named(rule.audit, audits) if rule.audit else "the test set"


def _named(number: int, audits: Sequence[Audit]) -> str:
    return f"audit {number}" + "".join(f" ({audit.time:%Y-%m-%d})" for audit in audits if audit.number == number)


def _unapplied(
    workspace: Workspace,
    params: Params,
    champion: Version,
    held: Thresholds,
    asked: Mapping[str, Question],
    clearing: Collection[str],
) -> Iterator[str]:
    """What params.yaml asks of the questions that may be `clearing`, and the champion is not held to."""
    questions = {name: own for name, own in held.questions.items() if name in clearing}
    today = params.data.aliases.question
    questions, asked = {today(id): own for id, own in questions.items()}, {today(id): own for id, own in asked.items()}
    if laxer := [name for name, own in questions.items() if is_stricter(*params.evaluate.target(name), own)]:
        yield f"params.yaml has a stricter target for {listed(laxer)} than {champion.name} is held to."
    for name, own in questions.items():
        try:
            lacking = own.lacks(given_limits(workspace.root, params, asked, only=name).get(name, {}))
        except UserError as error:  # it may also be an option that only the next model has
            yield f"{champion.name} is not held to the limits of {quoted(name)}. {error}"
            continue
        if lacking:
            yield (
                f"params.yaml has limits for {listed(map(own.worded, lacking))} of {quoted(name)} that are not applied "
                f"yet: {champion.name} clears without them."
            )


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
