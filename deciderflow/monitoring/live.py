"""Review: decisions are kept, a random few are checked by people, and those checks decide what clears."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field, JsonValue
from sqlalchemy import Connection, delete, func, insert, select, update

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index, Version, index_stamp
from deciderflow.core.params import Params
from deciderflow.core.params.checks import given_params
from deciderflow.core.text import quoted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback import decisions as kept
from deciderflow.feedback.database import Store, read_counters
from deciderflow.feedback.decisions import DAY, Case
from deciderflow.feedback.reviews import Label, Options, Receipt, Refusal
from deciderflow.feedback.store import next_audit_number
from deciderflow.feedback.tables import accounts, bets, checks, decisions, events, scores
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import Answer
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring import ledgers
from deciderflow.monitoring.accounts import POOL, Standing, open_check
from deciderflow.registry.releases import withdraw_by_checks

Answers = Mapping[str, Answer]  # by the ids of the trained questions
MOST_CHECKS = LABELS_AT_ONCE = 1000


class Check(Frozen):
    """A decision for a person to label. It has none of the model's answers."""

    id: str
    state: JsonValue
    questions: list[str] = Field(description="The ids of those to answer.")


@dataclass(frozen=True)
class Roles:
    """The releases and the parameters, as they stand."""

    workspace: Workspace
    index: Index
    params: Params

    @cached_property
    def champion(self) -> Released:
        return self.released(self.index.require("champion"))

    @cached_property
    def challenger(self) -> Released | None:
        version = self.index.get("challenger")
        return self.released(version) if version and not version.fault(self.workspace) else None

    @property
    def both(self) -> list[Released]:
        return [self.champion, *filter(None, [self.challenger])]

    @cached_property
    def options(self) -> Options:
        return Options(self.workspace.root, self.params.data, [model.questions for model in self.both])

    def released(self, version: Version) -> Released:
        if fault := version.fault(self.workspace):
            raise UserError(fault)
        return Released(version, ModelFolder(self.workspace.root / version.path))

    def fixed(self, model: Released) -> Thresholds:
        return self.index.in_force(model.version, model.thresholds)

    def new_standing(self, model: Released, question: str, counters: Any, floor: int) -> Standing:
        target, confidence = self.params.evaluate.target(question)
        if own := model.thresholds.questions.get(question):  # it may be stricter, where one constant answer does well
            target, confidence = min(rule.max_error for rule in own.rules), own.confidence
        version, taught = model.version, (counters.taught_to, counters.kept_from, counters.kept_draw)
        return Standing(version.key, version.name, version.model_hash, question, target, confidence, floor, *taught)


class Review:
    """Threads may share it, and several processes may have one for the same store."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.store = workspace, Store(workspace)
        self._roles: tuple[object, Roles] | None = None

    @property
    def roles(self) -> Roles:
        stamp = index_stamp(self.workspace), self.workspace.params_file.read_bytes()
        if self._roles is None or self._roles[0] != stamp:
            try:
                params = given_params(self.workspace)
            except UserError:  # it is being edited, and `doctor` tells what is wrong
                if self._roles is None:
                    raise
                params = self._roles[1].params
            self._roles = stamp, Roles(self.workspace, Index.of(self.workspace), params)
        return self._roles[1]

    def decide(self, version: Version, cases: Sequence[Case], answers: Sequence[Answers]) -> list[dict[str, Answer]]:
        """Keep the decisions, and draw their checks. The answers come back with `clears` as the checks allow."""
        roles = self.roles
        model = roles.champion if version == roles.champion.version else roles.released(version)
        with self.store.writing() as connection:
            standings, paused = self.standings(connection, model, serves=True), self.paused(connection)
            clearing = {name: own for name, own in standings.items() if own.clears and name not in paused}
            earlier = kept.find_decisions(connection, {case.id for case in cases})
            known = {id: (kept.state_of(row), kept.cleared_answers(row)) for id, row in earlier.items()}
            results, new = [], []
            for case, found in zip(cases, answers, strict=True):
                if case.id in known:
                    # A repeat gets no draw, so it clears only as the very decision that had one.
                    state, then = known[case.id]
                    clears = {name for name in found if state == case.state and then.get(name) == found[name].answer}
                    result = _with_clears(found, clears & clearing.keys())
                else:
                    result = _with_clears(found, {name for name in found if _accepts(clearing.get(name), found[name])})
                    known[case.id] = case.state, {name: own.answer for name, own in result.items() if own.clears}
                    new.append((case, found, result))
                results.append(result)
            if new:
                self._keep(connection, model, standings, *zip(*new, strict=True))
        return results

    def checks(self, limit: int) -> list[Check]:
        """The next to label, in order. Until a version is granted, as many are drawn as are asked for."""
        if not 0 < limit <= MOST_CHECKS:
            raise UserError(f"Ask for 1 to {MOST_CHECKS:,} checks at once.")
        with self.store.writing() as connection:
            self.advance(connection, limit)
            asked: dict[int, list[str]] = {}
            for decision in self._waiting(connection, limit):
                own = select(checks.c.question).where(checks.c.decision == decision, checks.c.open.is_(True))
                asked[decision] = list(connection.scalars(own.order_by(checks.c.number)))
            rows = {
                row.number: row for row in connection.execute(select(decisions).where(decisions.c.number.in_(asked)))
            }
        return [Check(id=rows[key].id, state=kept.state_of(rows[key]), questions=names) for key, names in asked.items()]

    def label(self, labels: Iterable[Any]) -> Receipt:
        """One that is wrong is refused by itself. The others are on disk when this returns."""
        given, errors = list(labels), []
        for start in range(0, len(given), LABELS_AT_ONCE):
            with self.store.writing() as connection:
                touched: dict[int, int] = {}
                for place, raw in enumerate(given[start : start + LABELS_AT_ONCE], start):
                    try:
                        self._take_label(connection, Label.of(raw), touched)
                    except UserError as error:
                        id = raw.get("id") if isinstance(raw, Mapping) else None
                        errors.append(
                            Refusal(index=place, id=None if id is None else str(id)[:200], message=str(error))
                        )
                for standing in Standing.where(connection, accounts.c.id.in_(touched)):
                    if touched[standing.id or 0] <= standing.counted:
                        standing.start_over()
                    self._settle(connection, standing)
                self.advance(connection)
        return Receipt(accepted=len(given) - len(errors), errors=errors)

    def advance(self, connection: Connection, limit: int | None = None) -> None:
        """Let each version bet on the checks that there are. With a `limit`, somebody asks for so many to label."""
        roles = self.roles
        for model in roles.both:
            is_champion = model is roles.champion
            for standing in self.standings(connection, model, serves=is_champion).values():
                if not (is_champion and standing.clears):
                    wanted = None if limit is None else limit - len(self._waiting(connection, limit, standing.question))
                    before = standing.clears
                    standing.draw(connection, wanted, roles.params.live.check_rate, is_champion=is_champion)
                    self._settle(connection, standing, before)

    def standings(self, connection: Connection, model: Released, *, serves: bool) -> dict[str, Standing]:
        """By question. A version that `serves` with a fixed certificate starts granted. A challenger earns it."""
        roles = self.roles
        found = {own.question: own for own in Standing.where(connection, accounts.c.version == model.version.key)}
        for name in model.questions:
            if name not in found:
                # A withdrawal says that the traffic before it is past.
                floor = connection.scalar(select(func.max(accounts.c.floor)).where(accounts.c.question == name))
                scored = select(func.max(accounts.c.scored)).where(accounts.c.model == model.version.model_hash)
                found[name] = roles.new_standing(model, name, read_counters(connection), floor or 0)
                found[name].scored = connection.scalar(scored.where(accounts.c.question == name)) or 0
                found[name].save(connection)
            own = found[name]
            if serves and own.may_start_granted and (coverage := fixed_coverage(roles.fixed(model), name)):
                own.began_granted, own.coverage = True, coverage
                own.start_over()
                self._settle(connection, own, True)
        return found

    def paused(self, connection: Connection) -> set[str]:
        """The questions with a check that has waited too long."""
        overdue = checks.c.time < time.time() - self.roles.params.live.max_wait_days * DAY
        return set(connection.scalars(select(checks.c.question).where(checks.c.open.is_(True), overdue).distinct()))

    def _keep(
        self,
        connection: Connection,
        model: Released,
        standings: Mapping[str, Standing],
        cases: Sequence[Case],
        answers: Sequence[Answers],
        results: Sequence[Answers],
    ) -> None:
        rate, numbers = (
            self.roles.params.live.check_rate,
            kept.keep_decisions(connection, model.version.name, cases, results),
        )
        keep_scores(connection, model, numbers, [case.state for case in cases], answers)
        first, newest = numbers[0].number, numbers[-1].number
        for name, own in standings.items():
            cleared = [(row, found[name]) for row, found in zip(numbers, results, strict=True) if _clears(found, name)]
            if cleared:
                drawn = [(row.number, answer.answer) for row, answer in cleared if row.draw < rate]
                ledger = ledgers.count_cleared(
                    connection, name, own.target, own.confidence, rate, len(cleared), len(drawn)
                )
                for number, answer in drawn:
                    check = open_check(connection, number, name, ledger=ledger, answer=answer, target=own.target)
                    own.place_bet(connection, check, answer)
            own.scored = newest if own.scored == first - 1 else own.scored
            if own.is_stale(newest):
                forget_old_scores(connection, own, newest)
                self._settle(connection, own)
            else:
                own.save(connection)

    def _take_label(self, connection: Connection, label: Label, touched: dict[int, int]) -> None:
        """`touched` gets the first place of each account whose bet has a new outcome."""
        answers = self.roles.options.read(label.answers)
        if (decision := connection.scalar(select(decisions.c.number).where(decisions.c.id == label.id))) is None:
            raise UserError(f"No decision has the id {quoted(label.id)}. Unlabelled ones go after live.keep_days.")
        drawn = {row.question: row for row in connection.execute(select(checks).where(checks.c.decision == decision))}
        for question, option in answers.items():
            if option is not None:
                kept.keep_label(connection, decision, question, option, label.author, blind=label.blind)
            if (check := drawn.get(question)) is None or not (check.open if option is None else label.blind):
                continue
            connection.execute(update(checks).where(checks.c.number == check.number).values(open=False, label=option))
            if check.ledger is not None:
                ledgers.count_label(connection, check, option)
            for bet in connection.execute(select(bets).where(bets.c.check == check.number)).all():
                if bet.wrong != (wrong := bet.answer != option):
                    same = (bets.c.account == bet.account) & (bets.c.place == bet.place)
                    connection.execute(update(bets).where(same).values(wrong=wrong))
                    touched[bet.account] = min(bet.place, touched.get(bet.account, bet.place))

    def _settle(self, connection: Connection, standing: Standing, cleared_before: bool | None = None) -> None:
        before = standing.clears if cleared_before is None else cleared_before
        standing.settle(connection)
        if standing.clears and not before:
            note_event(connection, "granted", standing.name, standing.question)
        elif before and not standing.clears:
            standing.was_withdrawn, standing.uses_fixed = True, False
            index = self.roles.index
            # A challenger that loses its grant has refuted nothing that was in use.
            if standing.name != f"v{index.challenger}":
                standing.forget_pool(read_counters(connection).decisions)
                audit = next_audit_number(self.workspace)
                withdraw_by_checks(self.workspace, standing.name, standing.question, audit)
                note_event(connection, "withdrawn", standing.name, standing.question)
        standing.save(connection)

    def _waiting(self, connection: Connection, limit: int, question: str | None = None) -> list[int]:
        """The decisions of the first open checks."""
        first = select(checks.c.decision).where(checks.c.open.is_(True)).order_by(checks.c.number)
        if question is not None:
            return list(connection.scalars(first.where(checks.c.question == question).limit(limit)))
        most = limit * max(len(model.questions) for model in self.roles.both)
        return list(dict.fromkeys(connection.scalars(first.limit(most))))[:limit]


def fixed_coverage(thresholds: Thresholds, question: str) -> float:
    own = thresholds.questions.get(question)
    return own.coverage if own and any(rule.threshold is not None for rule in own.rules) else 0.0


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


def forget_old_scores(connection: Connection, standing: Standing, newest: int) -> None:
    own = (scores.c.model == standing.model) & (scores.c.question == standing.question)
    connection.execute(delete(scores).where(own, scores.c.decision <= newest - POOL))


def note_event(connection: Connection, kind: str, version: str, question: str = "") -> None:
    event = {"time": time.time(), "kind": kind, "version": version, "question": question}
    connection.execute(insert(events), event | {"in_mlflow": False, "in_prefect": False})


def _score(answer: Answer) -> float:
    return 0.0 if answer.unfamiliar else answer.probability


def _accepts(standing: Standing | None, answer: Answer) -> bool:
    return standing is not None and standing.accepts(_score(answer), fixed=answer.clears)


def _clears(answers: Answers, name: str) -> bool:
    return name in answers and answers[name].clears


def _with_clears(answers: Answers, names: set[str]) -> dict[str, Answer]:
    return {name: answer._replace(clears=name in names) for name, answer in answers.items()}
