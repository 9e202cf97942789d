"""`audit draw`: a random sample of the traffic to label, from where labels buy the most certified coverage."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import compress
from pathlib import Path

import numpy as np

from deciderflow.core.aliases import Aliases
from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import AnsweredRow, Audit, Labels
from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.checks import given_params
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.tables.table import trained_state
from deciderflow.feedback.sheets import Sheet, audit_id, check_sheet_destination
from deciderflow.feedback.sources import Files, Traffic, distinct_files, open_traffic
from deciderflow.feedback.store import ADDED_FILE, REVIEWED_FILE, added_rows, audit_rows, keep_audit, read_audits
from deciderflow.feedback.teacher_file import asked_rows
from deciderflow.feedback.traffic import Released, drawn_for_audits, random_sample
from deciderflow.monitoring.planning import choose_rows, discounts, new_plan
from deciderflow.monitoring.verdicts import Rival
from deciderflow.registry.succession import oldest_usable_audit
from deciderflow.stats.shifts import out_of_scope_share, overlap_p_value

log = logging.getLogger(__name__)

KEPT_ROWS = 10_000  # of the traffic, at random; every draw of one audit comes from these
# For so long a challenger may be judged on old rows of a log. Its audits also check the champion, which needs new ones.
RECENT = timedelta(days=14)
PICKED = 0.05  # the chance below which the rows that were learnt count as picked for their errors
MOST_CHOSEN = 0.05  # of the traffic: the rows that may have been chosen for training, and so be missing from a draw


@dataclass(frozen=True)
class _Lender:
    """An earlier audit of the same traffic, whose labels can judge another model."""

    audit: Audit
    rows: list[AnsweredRow]
    labels: dict[int, dict[str, str]]  # by the key of a row's state

    def ordered(self, answered: Iterable[AnsweredRow]) -> list[AnsweredRow]:
        """Its rows with their new answers. Its order is as random as a new one, and has the labelled rows first."""
        keys = {row.key for row in self.rows}
        again = {row.key: row for row in answered if row.key in keys}
        return [again[row.key] for row in self.rows if row.key in again]

    def labels_of(self, rows: Sequence[AnsweredRow]) -> Labels:
        """By the place of each message's first row."""
        places = {row.key: place for place, row in reversed(list(enumerate(rows))) if row.key in self.labels}
        return {place: self.labels[key] for key, place in reversed(places.items())}


def draw_audit(workspace: Workspace, files: Files, count: int, out: Path) -> Audit:
    """With no `files`, from the review store."""
    if not 0 < count <= KEPT_ROWS:
        raise UserError(f"--rows {count}: draw from 1 to {KEPT_ROWS:,} rows.")
    with holding_lease(workspace):
        index, model, audits = Index.of(workspace), Released.to_audit(workspace), read_audits(workspace)
        is_challenger = model.version.number == index.challenger
        sheet = Sheet.to_audit(workspace, model.folder)
        check_sheet_destination(workspace, out, sheet, distinct_files(files))
        with open_traffic(workspace, model, files) as traffic:
            audit, rows, continued = _audit_to_draw(workspace, index, model, audits, traffic)
        champion = Released.of(workspace)
        rival = Rival.of(workspace, champion, champion.thresholds, audit, rows) if is_challenger else None
        audit, places = choose_rows(audit, rows, model.thresholds, count, rival.clearing() if rival else False)
        if not places and not is_challenger and not audit.reused:
            raise UserError(f"Every row of audit {audit.number} has its labels. Draw from new traffic.")
        audit = audit.model_copy(update={"drawn": sorted({*audit.drawn, *places})})
        keep_audit(workspace, audit, None if continued else rows)
        sheet.write(out, {audit_id(audit, place): rows[place].state for place in places})
    log.info(
        "Wrote %s to %s, for audit %d of %s%s.\n%s Then run:\n  deciderflow audit check %s",
        counted(len(places), "row"),
        out,
        audit.number,
        "the challenger, " * is_challenger,
        model.version.name,
        f"Label them from the top, and skip none. {sheet.instructions()}" if places else "No row lacks its label.",
        shlex.quote(str(out)),
    )
    return audit


def awaited_audit(workspace: Workspace) -> Audit | None:
    """The last audit of the model that a draw is for, while its sheet is out being labelled."""
    weights = Released.to_audit(workspace).version.model_hash
    last = next((audit for audit in reversed(read_audits(workspace)) if audit.version.model_hash == weights), None)
    return last if last and not last.labels.keys() >= set(last.drawn) else None


def _audit_to_draw(
    workspace: Workspace, index: Index, model: Released, audits: Sequence[Audit], traffic: Traffic
) -> tuple[Audit, list[AnsweredRow], bool]:
    """With its rows, and whether it is one that goes on."""
    earlier, size = traffic.audited(audits)
    earlier.sort(key=lambda audit: audit.traffic.end)
    audited = earlier[-1].traffic.end if earlier else 0
    withdrawal = oldest_usable_audit(index, model.version)
    usable = [audit for audit in earlier if audit.number >= withdrawal]
    if earlier and size == audited and not usable:
        raise UserError(
            f"Audit {earlier[-1].number} had all of {traffic}. Audit {withdrawal} has withdrawn a rule since, "
            "so it can certify nothing. Draw from newer messages."
        )
    own = [audit for audit in usable if audit.is_of(model.version, model.thresholds)]
    if own and (size == own[-1].traffic.end or not _is_settled(own[-1], model, index)):
        added = " without the rows added since" * (size > own[-1].traffic.end)
        log.info("This is the traffic of audit %d, which goes on%s.", own[-1].number, added)
        return own[-1], audit_rows(workspace, own[-1]), True
    whole = [audit for audit in usable if audit.traffic.skipped >= traffic.start]
    recent = [audit for audit in whole if size == audit.traffic.end or _is_recent(audit)]
    lender = None if own else _find_lender(workspace, index, model, recent)
    if lender and size > lender.audit.traffic.end:  # among the old rows, a change in the new ones would not show
        log.info("The rows added since audit %d are left for the next audit.", lender.audit.number)
    again = lender.audit if lender else earlier[-1] if earlier and size == audited else None
    skipped = max(traffic.start, again.traffic.skipped if again else audited)
    last, chosen = len(audits) and audits[-1].number, _chosen_rows(workspace, audits)
    audit, rows = _new_audit(model, last, traffic, skipped, lender, chosen)
    return audit.model_copy(update={"aliases": given_params(workspace).data.aliases}), rows, False


def _chosen_rows(workspace: Workspace, audits: Sequence[Audit]) -> set[int]:
    """The keys of the rows that were added, or chosen for a teacher, and that no audit drew at random."""
    state = (data := given_params(workspace).data).state
    rows = (row for file in (ADDED_FILE, REVIEWED_FILE) for row in added_rows(workspace, file))
    added = {state_key(trained_state(dict(row), state) if state else row.get("state")) for row in rows}
    added |= {key for key, _ in asked_rows(workspace, data)}
    return added and added - drawn_for_audits(workspace, audits)


def _is_recent(audit: Audit) -> bool:
    return datetime.now(UTC) - audit.time < RECENT


def _is_settled(audit: Audit, model: Released, index: Index) -> bool:
    """Until then, a log's new rows do not restart the audit that the user is labelling."""
    if model.version.number == index.challenger:
        return bool(audit.checks) and not _is_recent(audit)
    return bool(audit.checks) and any(question.coverage for question in model.thresholds.questions.values())


def _find_lender(workspace: Workspace, index: Index, model: Released, earlier: Sequence[Audit]) -> _Lender | None:
    """The last of the `earlier` audits with labels that can judge this model."""
    # The labels that refuted a rule may judge a new model, and give the same one no second try.
    refuted = {gone.audit for gone in index.withdrawn(model.version)}
    for audit in (audit for audit in reversed(earlier) if audit.number not in refuted and audit.all_labels):
        rows = audit_rows(workspace, audit)
        audited = Released.audited(workspace, audit)
        aliases = audit.aliases.numbered(audited.questions if audited else {})
        known = [(rows[place], labels) for place, labels in audit.all_labels.items()]
        if any(row.erased and row.contradicts(labels, aliases) for row, labels in known):
            continue  # without that error, the rest would flatter any model
        learnt = np.array([model.has_learnt(row.state) for row, _ in known])
        wrong = np.array([row.contradicts(labels, aliases) for row, labels in known])
        # With the errors picked out for training, the rest would flatter any model.
        if overlap_p_value(wrong, learnt) < PICKED:
            continue
        asked = _unchanged_questions(audited, model, audit.aliases)
        lent = {
            row.key: kept
            for row, labels in compress(known, ~learnt)
            if (kept := {name: label for name, label in labels.items() if name in asked})
        }
        if lent:
            return _Lender(audit, rows, lent)
    return None


def _unchanged_questions(audited: Released | None, model: Released, aliases: Aliases) -> set[str]:
    """A label means something else once its question has other options."""
    then = audited.folder.questions if audited else {}

    def options(id: str, question: Question) -> tuple[str, set[str]]:
        return question.type, aliases.meant(id, question) if question.type == "choice" else set(question.names)

    now = model.folder.questions
    return {id for id in now.keys() & then.keys() if options(id, then[id]) == options(id, now[id])}


def _new_audit(
    model: Released, last: int, traffic: Traffic, skipped: int, lender: _Lender | None, chosen: set[int]
) -> tuple[Audit, list[AnsweredRow]]:
    thresholds, learnt, taken_out = model.thresholds, 0, set[int]()
    questions = {name: question for name, question in model.folder.questions.items() if name in thresholds.questions}
    # Bounded, since the probabilities are rounded.
    counts = {name: Counter[tuple[str, float]]() for name in questions}

    def unlearnt() -> Iterator[AnsweredRow]:
        nonlocal learnt
        for row in model.answered(traffic.states(skipped, lender.audit.traffic.end if lender else None)):
            for name, answers in counts.items():
                answers[row.answers[name]] += 1
            if model.has_learnt(row.state):
                learnt += 1
                taken_out.update(chosen & {row.key})
            else:
                yield row

    seed = f"{model.version.model_hash} {last}"
    rows = lender.ordered(unlearnt()) if lender else random_sample(unlearnt(), KEPT_ROWS, seed)
    if not rows:
        none = f"Nothing in {traffic} is new enough" if skipped else f"There are no states in {traffic}"
        cause = f"{model.version.name} trained on every row of {traffic}" if learnt else none
        raise UserError(f"{cause}, so it can prove nothing. Draw from new traffic.")
    span, reused = traffic.span(skipped), lender.labels_of(rows) if lender else {}
    if len(taken_out) > MOST_CHOSEN * span.rows:
        raise UserError(
            f"{model.version.name} trained on {len(taken_out):,} chosen rows of the {span.rows:,} in {traffic}. "
            "Such rows are usually the hardest, so an audit of the rest would flatter it. "
            "Draw from other or newer traffic."
        )
    why = "are too old to judge it" if skipped == traffic.start else "an earlier audit had"
    log.info("Answered %s%s.", counted(span.rows, "row"), f", after the {skipped:,} that {why}" * bool(skipped))
    if learnt:
        log.info("The model trained on %s of them, which are not drawn.", f"{learnt:,}")
    if lender:
        log.info("Reusing %s of audit %d, which it never learnt.", counted(len(reused), "label"), lender.audit.number)
    references = guard.references if (guard := model.scorer.guard) else None
    audit = Audit(
        number=last + 1,
        time=lender.audit.time if lender else datetime.now(UTC),
        version=model.version,
        min_familiarity=thresholds.min_familiarity,
        limits=thresholds.limits,
        traffic=span,
        learnt_rows=learnt,
        stranger_share=out_of_scope_share([row.familiarity for row in rows], references.usual) if references else 0,
        plans=[
            new_plan(name, rule.answer, found, counts[name], rule.apart)
            for name, question in questions.items()
            for found in [discounts(rows, name, question, references) if references else {}]
            for rule in thresholds.questions[name].rules
        ],
        reused=reused,
    )
    return audit, rows
