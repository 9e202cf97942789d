"""Review: decisions are kept, a random few are checked by people, and those checks decide what clears."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from pydantic import Field, JsonValue
from sqlalchemy import Connection, bindparam, delete, func, insert, select

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.versions import Index, Version, index_stamp
from deciderflow.core.params.checks import given_params
from deciderflow.core.text import quoted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.decisions import DAY, Case
from deciderflow.feedback.reviews import Label, Receipt, Refusal
from deciderflow.feedback.store import next_audit_number
from deciderflow.feedback.tables import accounts, checks, decisions, events, labels, scores
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import Answer
from deciderflow.monitoring import ledgers
from deciderflow.monitoring.accounts import (
    Standing,
    close_check,
    drop_needless_checks,
    open_check,
    reopen_check,
    standings_of,
)
from deciderflow.monitoring.live_rule import draw_checks
from deciderflow.monitoring.roles import Roles
from deciderflow.registry.releases import withdraw_by_checks

Answers = Mapping[str, Answer]  # by the ids of the trained questions
Given = tuple[int, Label, Mapping[str, str | None]]  # a label's place among those sent, and its options by question
MOST_CHECKS = 1000
IDLE_DAYS = 90  # with no decision and no label for so long, review counts as switched off
LABELS_AT_ONCE = 100  # requests wait for their transaction

_OPEN = checks.c.open.is_(True)
_PAUSED = select(accounts.c.question).where(
    accounts.c.version == bindparam("version"),
    select(func.min(checks.c.time)).where(_OPEN, checks.c.question == accounts.c.question).scalar_subquery()
    < bindparam("due"),
)


class Check(Frozen):
    """A decision for a person to label. It has none of the model's answers."""

    id: str
    state: JsonValue
    questions: list[str] = Field(description="The ids of those to answer.")


class Review:
    """Threads may share it, and several processes may have one for the same store."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.store = workspace, Store(workspace)
        self._roles: tuple[object, Roles] | None = None

    @property
    def roles(self) -> Roles:
        file = self.workspace.params_file
        stamp = index_stamp(self.workspace), file.is_file() and file.read_bytes()
        if self._roles is None or self._roles[0] != stamp:
            try:
                params = given_params(self.workspace)
            except UserError:  # it is being edited, and `doctor` tells what is wrong
                if self._roles is None:
                    raise
                params = self._roles[1].params
            self._roles = stamp, Roles(self.workspace, Index.of(self.workspace), params)
        return self._roles[1]

    @property
    def last_roles(self) -> Roles:
        """As they were last read."""
        return self._roles[1] if self._roles else self.roles

    def was_used_lately(self) -> bool:
        with self.store.reading() as connection:
            return bool(time.time() - read_counters(connection).used < IDLE_DAYS * DAY)

    def preview(self, version: Version, answers: Answers) -> dict[str, bool]:
        """Whether each would clear now. It keeps nothing."""
        answers = _without_retired(answers, self.roles.retired(self.roles.released(version)))
        with self.store.reading() as connection:
            standings, paused = standings_of(connection, version.key), self._paused(connection, version, answers)

        def clears(own: Standing | None, answer: Answer) -> bool:
            if own is None or own.may_start_granted:  # its fixed certificate counts from its first decision
                return answer.clears
            return own.clears and _accepts(own, answer)

        return {name: name not in paused and clears(standings.get(name), answer) for name, answer in answers.items()}

    def decide(self, version: Version, cases: Sequence[Case], answers: Sequence[Answers]) -> list[dict[str, Answer]]:
        """Keep the decisions, and draw their checks. The answers come back with `clears` as the checks allow."""
        with self.store.writing() as connection:
            return list(map(with_clears, answers, self.keep(connection, version, cases, answers)))

    def keep(
        self,
        connection: Connection,
        version: Version,
        cases: Sequence[Case],
        answers: Sequence[Answers],
        *,
        may_clear: bool = True,
    ) -> list[set[str]]:
        """As `decide`, in a transaction that is under way. Returns the questions that clear, for each case."""
        model = (roles := self.roles).released(version)
        answers = [_without_retired(found, roles.retired(model)) for found in answers]
        standings = self.standings(connection, model, serves=True)
        paused = self._paused(connection, version, standings)
        rules = {name: own for name, own in standings.items() if may_clear and own.clears and name not in paused}
        earlier = kept.find_decisions(connection, {case.id for case in cases})
        known = {id: (kept.state_of(row), kept.cleared_answers(row)) for id, row in earlier.items()}
        cleared, new = [], []
        for case, found in zip(cases, answers, strict=True):
            names = found.keys() & rules.keys()
            if case.id in known:
                # A repeat gets no draw, so it clears only as the very decision that had one.
                state, then = known[case.id]
                names = {name for name in names if state == case.state and then.get(name) == found[name].answer}
                names -= {name for name in names if found[name].answer in roles.retired(model).get(name, ())}
            else:
                names = {name for name in names if _accepts(rules[name], found[name])}
                known[case.id] = case.state, {name: found[name].answer for name in names}
                new.append((case, found, names))
            cleared.append(names)
        if new:
            self._keep_new(connection, model, standings, rules.keys(), *zip(*new, strict=True))
        return cleared

    def checks(self, limit: int) -> list[Check]:
        """The next to label, in order. Until a version is granted, as many are drawn as are asked for."""
        if not 0 < limit <= MOST_CHECKS:
            raise UserError(f"Ask for 1 to {MOST_CHECKS:,} checks at once.")
        with self.store.writing() as connection:
            self.advance(connection, limit)
            asked: dict[int, list[str]] = {number: [] for number in self._waiting(connection, limit)}
            for check in connection.execute(select(checks).where(checks.c.decision.in_(asked))):
                asked[check.decision] += [check.question] * check.open
            found = connection.execute(select(decisions).where(decisions.c.number.in_(asked)))
            rows = {row.number: row for row in found}
        return [Check(id=rows[key].id, state=kept.state_of(rows[key]), questions=names) for key, names in asked.items()]

    def label(self, raw_labels: Iterable[Any]) -> Receipt:
        """One that is wrong is refused by itself. The others are on disk when this returns."""
        sent, options, errors = list(raw_labels), self.roles.options, []
        for start in range(0, len(sent), LABELS_AT_ONCE):
            given: list[Given] = []
            for place, raw in enumerate(sent[start : start + LABELS_AT_ONCE], start):
                try:
                    given.append((place, label := Label.of(raw), options.read(label.answers)))
                except UserError as error:
                    id = raw.get("id") if isinstance(raw, Mapping) else None
                    errors.append(Refusal(index=place, id=None if id is None else str(id)[:200], message=str(error)))
            with self.store.writing() as connection:
                errors += self._take_labels(connection, given)
                self.advance(connection)
        return Receipt(accepted=len(sent) - len(errors), errors=sorted(errors, key=lambda error: error.index))

    def skip(self, connection: Connection, id: str, questions: Collection[str]) -> None:
        """Close a decision's open checks with no label. They then count as wrong."""
        skipped: dict[str, Any] = dict.fromkeys(questions)
        self._take_labels(connection, [(0, Label(id=id, answers=skipped, blind=True), skipped)])

    def retract(self, connection: Connection, decision: int, questions: Collection[str]) -> None:
        """Take labels back, and open their checks again. It raises where a grant or a withdrawal rests on them."""
        connection.execute(delete(labels).where(labels.c.decision == decision, labels.c.question.in_(questions)))
        answered = select(checks).where(checks.c.decision == decision, checks.c.question.in_(questions), ~_OPEN)
        reopened = [reopen_check(connection, check) for check in connection.execute(answered).all()]
        changed = accounts.c.id.in_({own for found in reopened for own in found})
        for standing in Standing.where(connection, changed, self.roles.aliases):
            cleared_before = standing.clears
            standing.start_over()
            standing.settle()
            if standing.clears != cleared_before:
                raise UserError("A grant or a withdrawal rests on that answer, so it stays until you choose another.")
            standing.save()

    def advance(self, connection: Connection, limit: int = 0) -> None:
        """Let each version bet on the checks that there are. With a `limit`, somebody asks for so many to label."""
        roles = self.roles
        walking = []
        for model in roles.both:
            standings = self.standings(connection, model, serves=(serves := model is roles.champion))
            for name, answers in roles.retired(model).items():
                standings[name].hold_back(answers)
            walking += [(own, own.clears, serves) for own in standings.values() if not (serves and own.clears)]
        rate = roles.params.live.check_rate
        walks = (own.walk(rate, is_champion=is_champion, may_open=limit > 0) for own, _, is_champion in walking)
        draw_checks(walks, lambda: self._waiting(connection, limit), limit)
        for own, cleared_before, _ in walking:
            self._settle(own, cleared_before)

    def standings(self, connection: Connection, model: Released, *, serves: bool) -> dict[str, Standing]:
        """By question. A version that `serves` with a fixed certificate starts granted. A challenger earns it."""
        found = standings_of(connection, model.version.key, (roles := self.roles).aliases)
        for name in model.questions:
            own = found[name] = found.get(name) or self._new_standing(connection, model, name)
            if serves and own.may_start_granted and (coverage := roles.fixed_coverage(model, name)):
                own.began_granted, own.coverage, own.limits = True, coverage, roles.limits(model, name)
                own.start_over()
                self._settle(own, True)
        return found

    def drop_needless_checks(self, connection: Connection) -> None:
        roles = self.roles
        # By the index, since a challenger whose folder is away for a moment is still in use.
        versions = [version.key for version in map(roles.index.get, ("champion", "challenger")) if version]
        drop_needless_checks(connection, versions, {name for model in roles.both for name in model.questions})

    def _paused(self, connection: Connection, version: Version, questions: Iterable[str]) -> set[str]:
        """By the owner, or by a check that has waited too long."""
        if self.workspace.pause_file.exists():
            return set(questions)
        due = time.time() - self.last_roles.params.live.max_wait_days * DAY
        return set(connection.scalars(_PAUSED, {"version": version.key, "due": due}))

    def _waiting(self, connection: Connection, limit: int) -> list[int]:
        """The decisions of the first open checks."""
        most = limit * len({name for model in self.last_roles.both for name in model.questions})
        first = connection.scalars(select(checks.c.decision).where(_OPEN).order_by(checks.c.number).limit(most))
        return list(dict.fromkeys(first))[:limit]

    def _new_standing(self, connection: Connection, model: Released, question: str) -> Standing:
        version, counters, same = model.version, read_counters(connection), accounts.c.question == question
        scored = select(func.max(accounts.c.scored)).where(same, accounts.c.model == version.model_hash)
        target, confidence = self.last_roles.target(model, question)
        standing = Standing(
            connection=connection,
            version=version.key,
            name=version.name,
            model=version.model_hash,
            question=question,
            aliases=self.last_roles.aliases,
            target=target,
            confidence=confidence,
            limits=self.last_roles.limits(model, question),
            floor=connection.scalar(select(func.max(accounts.c.floor)).where(same)) or 0,
            scored=connection.scalar(scored) or 0,
            taught_to=counters.taught_to,
            kept_from=counters.kept_from,
            kept_draw=counters.kept_draw,
        )
        standing.save()
        was_reviewed = connection.scalar(scored.where(accounts.c.id != standing.id)) is not None
        if was_reviewed and self.last_roles.is_made_by_withdrawal(model, question):
            standing.was_withdrawn = True
            self._end_evidence(standing)
            standing.save()
        return standing

    def _keep_new(
        self,
        connection: Connection,
        model: Released,
        standings: Mapping[str, Standing],
        clearing: Collection[str],
        cases: Sequence[Case],
        answers: Sequence[Answers],
        cleared: Sequence[set[str]],
    ) -> None:
        rate = self.last_roles.params.live.check_rate
        numbers = kept.keep_decisions(connection, model.version.name, cases, list(map(with_clears, answers, cleared)))
        keep_scores(connection, model, numbers, [case.state for case in cases], answers)
        first, newest = numbers[0].number, numbers[-1].number
        for name, own in standings.items():
            if name in clearing:
                decided = zip(numbers, answers, cleared, strict=True)
                _draw(own, [(row, found[name], name in names) for row, found, names in decided if name in found], rate)
            own.scored = newest if own.scored == first - 1 else own.scored
            if own.refresh(newest):
                self._settle(own, own.clears)
            else:
                own.save()

    def _take_labels(self, connection: Connection, given: Sequence[Given]) -> list[Refusal]:
        ids = select(decisions.c.id, decisions.c.number).where(decisions.c.id.in_({own.id for _, own, _ in given}))
        numbers, errors = {row.id: row.number for row in connection.execute(ids)}, []
        aliases = self.roles.aliases
        changed: dict[int, int] = {}  # for each account, the first place whose bet has a new outcome
        for place, label, options in given:
            if (decision := numbers.get(label.id)) is None:
                message = f"No decision has the id {quoted(label.id)}. Unlabelled ones go after live.keep_days."
                errors.append(Refusal(index=place, id=label.id, message=message))
                continue
            for question, option in options.items():
                if option is not None:
                    kept.keep_label(connection, decision, question, option, label.author, blind=label.blind)
            for check in connection.execute(select(checks).where(checks.c.decision == decision)).all():
                if label.blind and check.question in options and (check.open or options[check.question] is not None):
                    for bet in close_check(connection, check, options[check.question], aliases):
                        changed[bet.account] = min(bet.place, changed.get(bet.account, bet.place))
        for account in sorted(changed):  # each is read in its turn, since a withdrawal changes others
            (standing,) = Standing.where(connection, accounts.c.id == account, aliases)
            if changed[account] <= standing.counted:
                standing.start_over()
            self._settle(standing, standing.clears)
        return errors

    def _settle(self, standing: Standing, cleared_before: bool) -> None:
        standing.settle()
        index = self.roles.index
        is_champion = standing.name == f"v{index.champion}"
        if standing.clears and not cleared_before and (is_champion or standing.name == f"v{index.challenger}"):
            note_event(standing.connection, "granted", standing.name, standing.question)
        elif cleared_before and not standing.clears:
            standing.was_withdrawn, standing.uses_fixed = True, False
            if is_champion:  # any other that loses its grant has refuted nothing that is in use
                self._end_evidence(standing)
                withdraw_by_checks(self.workspace, standing.name, standing.question, next_audit_number(self.workspace))
                note_event(standing.connection, "withdrawn", standing.name, standing.question)
        standing.save()

    def _end_evidence(self, withdrawn: Standing) -> None:
        """The traffic has changed. What came before grants nothing more, and no rollback brings an old grant back."""
        connection, challenger = withdrawn.connection, self.last_roles.index.get("challenger")
        withdrawn.forget_pool(newest := read_counters(connection).decisions)
        self.drop_needless_checks(connection)
        others = (accounts.c.question == withdrawn.question) & (accounts.c.id != withdrawn.id)
        for other in Standing.where(connection, others):
            if challenger is None or other.version != challenger.key:
                other.begin_anew(newest)
            elif not other.clears:
                other.forget_pool(newest)
                other.save()


def _draw(own: Standing, decided: Sequence[tuple[kept.Kept, Answer, bool]], rate: float) -> None:
    """Open the checks of new decisions, each with whether it has cleared. Limits also need some that have not."""
    drawn, ledger = [decision for decision in decided if decision[0].draw < rate], None
    if (counts := [sum(clears for _, _, clears in some) for some in (decided, drawn)])[0]:
        ledger = ledgers.count_cleared(own.connection, own.question, own.target, own.confidence, rate, *counts)
    for row, answer, clears in drawn:
        if (is_taken := own.takes(answer.answer, _score(answer), fixed=answer.clears)) or own.book.checks_all:
            bounded = {"ledger": ledger, "answer": answer.answer, "target": own.target} if clears else {}
            check = open_check(own.connection, row.number, own.question, **bounded)
            own.place_bet(check, answer.answer, held=not is_taken)


def keep_scores(
    connection: Connection,
    model: Released,
    numbers: Sequence[kept.Kept],
    states: Sequence[JsonValue],
    answers: Sequence[Answers],
) -> None:
    rows = [
        {
            **{"model": model.version.model_hash, "question": name, "decision": row.number, "draw": row.draw},
            **{"answer": answer.answer, "score": _score(answer), "fixed": answer.clears, "learnt": learnt},
        }
        for row, learnt, found in zip(numbers, map(model.has_learnt, states), answers, strict=True)
        for name, answer in found.items()
    ]
    if rows:
        connection.execute(insert(scores), rows)


def note_event(connection: Connection, kind: str, version: str, question: str = "") -> None:
    event = {"time": time.time(), "kind": kind, "version": version, "question": question}
    connection.execute(insert(events), event | {"in_mlflow": False, "in_prefect": False})


def with_clears(answers: Answers, names: Collection[str]) -> dict[str, Answer]:
    return {name: answer._replace(clears=name in names) for name, answer in answers.items()}


def _without_retired(answers: Answers, retired: Mapping[str, Collection[str]]) -> Answers:
    """Those are held back as unfamiliar ones are."""
    held = [name for name in retired if name in answers and answers[name].answer in retired[name]]
    return {**answers, **{name: answers[name]._replace(clears=False, unfamiliar=True) for name in held}}


def _accepts(rule: Standing, answer: Answer) -> bool:
    return rule.accepts(answer.answer, _score(answer), fixed=answer.clears)


def _score(answer: Answer) -> float:
    return 0.0 if answer.unfamiliar else answer.probability
