"""`audit draw`: a random sample of the traffic to label, from where labels buy the most certified coverage."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.stats import hypergeom

from deciderflow.core.console import counting
from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import AnsweredRow, Audit, RulePlan, Span
from deciderflow.core.formats.thresholds import CANDIDATES, Side, Thresholds
from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import holding_lease
from deciderflow.core.text import counted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.destinations import check_sheet_destination
from deciderflow.feedback.row_ids import sheet_id
from deciderflow.feedback.sheets import Sheet
from deciderflow.feedback.traffic import Digest, Released, random_sample
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.audit_log import save_audit
from deciderflow.monitoring.certificate import clearing, confidences, plan_draw, rule_of, trial_of
from deciderflow.monitoring.out_of_scope import discounts, stranger_share
from deciderflow.monitoring.takeover import Rival
from deciderflow.stats.sequential import Flags
from deciderflow.training.config.loading import given_params

log = logging.getLogger(__name__)
PICKED = 0.05  # the chance below which the rows that were learnt count as picked for their errors


@dataclass(frozen=True)
class Lender:
    audit: Audit
    rows: list[AnsweredRow]
    labels: dict[int, dict[str, str]]  # by the key of a row's state

    def ordered(self, again: Mapping[int, AnsweredRow]) -> list[AnsweredRow]:
        """Its order is as random as a new one, and has the labelled rows first. `again` has the new answers, by key."""
        return [again[row.key] for row in self.rows if row.key in again]

    def labels_of(self, rows: Sequence[AnsweredRow]) -> dict[int, dict[str, str]]:
        """By the place of each message's first row."""
        places = {row.key: place for place, row in reversed(list(enumerate(rows))) if row.key in self.labels}
        return {place: self.labels[key] for key, place in reversed(places.items())}


def find_lender(workspace: Workspace, index: Index, model: Released, earlier: Sequence[Audit]) -> Lender | None:
    """The last of the `earlier` audits with labels that can judge this model."""
    # The labels that refuted a rule may judge a new model, and give the same one no second try.
    refuted = {gone.audit for gone in index.withdrawn(model.version)}
    for audit in (audit for audit in reversed(earlier) if audit.number not in refuted and audit.all_labels):
        rows, known = audit.rows(workspace), audit.all_labels
        learnt = {place for place in known if model.has_learnt(rows[place].state)}
        wrong = {
            place
            for place, labels in known.items()
            if any(name in rows[place].answers and rows[place].answers[name][0] != labels[name] for name in labels)
        }
        # With the errors picked out for training, the rest would flatter any model.
        if hypergeom.sf(len(wrong & learnt) - 1, len(known), len(wrong), len(learnt)) < PICKED:
            continue
        asked = _unchanged_questions(workspace, audit, model)
        labels = {
            rows[place].key: kept
            for place in known.keys() - learnt
            if (kept := {name: label for name, label in known[place].items() if name in asked})
        }
        if labels:
            return Lender(audit, rows, labels)
    return None


def _unchanged_questions(workspace: Workspace, audit: Audit, model: Released) -> set[str]:
    """A label means something else once its question has other options."""
    if audit.version.fault(workspace):
        return set()
    then = ModelFolder(workspace.root / audit.version.path).questions
    return {
        name
        for name, now in model.folder.questions.items()
        if name in then and (then[name].type, set(then[name].names)) == (now.type, set(now.names))
    }


KEPT_ROWS = 10_000  # of the traffic, at random; every draw of one audit comes from these
# For so long a challenger may be judged on old rows of a log. Its audits also check the champion, which needs new ones.
RECENT = timedelta(days=14)


def draw_audit(workspace: Workspace, traffic: Path, count: int, out: Path) -> Audit:
    if not 0 < count <= KEPT_ROWS:
        raise UserError(f"--rows {count}: draw from 1 to {KEPT_ROWS:,} rows.")
    with holding_lease(workspace):
        index, model, audits = Index.of(workspace), Released.to_audit(workspace), Audit.all(workspace)
        is_challenger = model.version.number == index.challenger
        sheet = Sheet.of(workspace, given_params(workspace).data, model.manifest.state, model.folder.questions)
        check_sheet_destination(workspace, out, sheet, [traffic])
        audit, rows, continued = _audit_to_draw(workspace, index, model, audits, traffic)
        champion = Released.of(workspace)
        rival = Rival.of(workspace, champion, champion.thresholds, audit, rows) if is_challenger else None
        audit, places = choose_rows(audit, rows, model.thresholds, count, rival.clearing() if rival else False)
        if not places and not is_challenger and not audit.reused:
            raise UserError(f"Every row of audit {audit.number} has its labels. Draw from new traffic.")
        audit = audit.model_copy(update={"drawn": sorted({*audit.drawn, *places})})
        save_audit(workspace, audit, None if continued else rows)
        sheet.write(out, {sheet_id(audit, place): rows[place].state for place in places})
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


def _audit_to_draw(
    workspace: Workspace, index: Index, model: Released, audits: Sequence[Audit], traffic: Path
) -> tuple[Audit, list[AnsweredRow], bool]:
    """With its rows, and whether it is one that goes on."""
    earlier, size = _earlier_audits(model, audits, traffic)
    audited = earlier[-1].traffic.end if earlier else 0
    withdrawal = index.oldest_usable_audit(model.version)
    usable = [audit for audit in earlier if audit.number >= withdrawal]
    if earlier and size == audited and not usable:
        raise UserError(
            f"{traffic} is the traffic of audit {earlier[-1].number}. Audit {withdrawal} has withdrawn a rule since, "
            "so it can certify nothing. Draw from newer messages."
        )
    own = [audit for audit in usable if audit.is_of(model.version, model.thresholds)]
    if own and (size == own[-1].traffic.end or not _is_settled(own[-1], model, index)):
        added = " without the rows added since" * (size > own[-1].traffic.end)
        log.info("This is the traffic of audit %d, which goes on%s.", own[-1].number, added)
        return own[-1], own[-1].rows(workspace), True
    recent = [audit for audit in usable if size == audit.traffic.end or _is_recent(audit)]
    lender = None if own else find_lender(workspace, index, model, recent)
    if lender and size > lender.audit.traffic.end:  # among the old rows, a change in the new ones would not show
        log.info("The rows added since audit %d are left for the next audit.", lender.audit.number)
    again = lender.audit if lender else earlier[-1] if earlier and size == audited else None
    skipped = again.traffic.skipped if again else audited
    return *_new_audit(model, len(audits) and audits[-1].number, traffic, skipped, lender), False


def _earlier_audits(model: Released, audits: Sequence[Audit], traffic: Path) -> tuple[list[Audit], int]:
    """Those whose traffic the file begins with, the longest last, and its rows up to one past any audit's."""
    digest, sizes, digests = Digest(), {audit.traffic.end for audit in audits}, set()
    for _ in islice(digest.passing(counting(model.states(traffic), "Read")), max(sizes) + 1) if audits else ():
        if digest.rows in sizes:
            digests.add(digest.value)
    found = (audit for audit in audits if audit.traffic.digest in digests)
    return sorted(found, key=lambda audit: audit.traffic.end), digest.rows


def _is_recent(audit: Audit) -> bool:
    return datetime.now(UTC) - audit.time < RECENT


def _is_settled(audit: Audit, model: Released, index: Index) -> bool:
    """Until then, a log's new rows do not restart the audit that the user is labelling."""
    if model.version.number == index.challenger:
        return bool(audit.checks) and not _is_recent(audit)
    return bool(audit.checks) and any(each.coverage for each in model.thresholds.questions.values())


def _new_audit(
    model: Released, last: int, traffic: Path, skipped: int, lender: Lender | None
) -> tuple[Audit, list[AnsweredRow]]:
    thresholds, digest, learnt = model.thresholds, Digest(), 0
    questions = {name: each for name, each in model.folder.questions.items() if name in thresholds.questions}
    # Bounded, since the probabilities are rounded.
    counts = {name: Counter[tuple[str, float]]() for name in questions}
    lent_keys, lent = {row.key for row in lender.rows} if lender else set(), dict[int, AnsweredRow]()

    def unlearnt(rows: Iterator[AnsweredRow]) -> Iterator[AnsweredRow]:
        nonlocal learnt
        for row in rows:
            for name, each in counts.items():
                each[row.answers[name]] += 1
            if model.has_learnt(row.state):
                learnt += 1
                continue
            if lender and row.key in lent_keys:
                lent[row.key] = row
            yield row

    end = lender.audit.traffic.end if lender else None
    answered = model.answered(islice(digest.passing(islice(model.states(traffic), end)), skipped, None))
    sample = random_sample(unlearnt(answered), KEPT_ROWS, f"{model.version.model_hash} {last}")
    rows = lender.ordered(lent) if lender else sample
    if not rows:
        cause = f"{model.version.name} trained on every row of {traffic}" if learnt else f"{traffic} has no states"
        raise UserError(f"{cause}, so it can prove nothing. Draw from new traffic.")
    total, reused = digest.rows - skipped, lender.labels_of(rows) if lender else {}
    log.info(
        "Answered %s%s.", counted(total, "row"), f", after the {skipped:,} that an earlier audit had" * bool(skipped)
    )
    if learnt:
        log.info("The model trained on %s of them, which are not drawn.", f"{learnt:,}")
    if lender:
        log.info("Reusing %s of audit %d, which it never learnt.", counted(len(reused), "label"), lender.audit.number)
    guard = model.scorer.guard
    audit = Audit(
        number=last + 1,
        time=lender.audit.time if lender else datetime.now(UTC),
        version=model.version,
        min_familiarity=thresholds.min_familiarity,
        traffic=Span(
            file=str(traffic) if not traffic.is_absolute() else traffic.name,
            skipped=skipped,
            rows=total,
            digest=digest.value,
        ),
        learnt_rows=learnt,
        stranger_share=stranger_share(rows, guard.references) if guard else 0,
        plans=[
            _plan(name, rule.answer, discounts(rows, name, each, guard.references) if guard else {}, counts[name])
            for name, each in questions.items()
            for rule in thresholds.questions[name].rules
        ],
        reused=reused,
    )
    return audit, rows


def _plan(question: str, side: Side, found: dict[str, float], answers: Counter[tuple[str, float]]) -> RulePlan:
    confidence, counts = confidences(answers, side, found), np.array(list(answers.values()))
    cleared = [int(counts[confidence >= each].sum()) for each in CANDIDATES]
    return RulePlan(question=question, side=side, discounts=found, steps=[], cleared=cleared)


def choose_rows(
    audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, count: int, also: Flags | bool = False
) -> tuple[Audit, list[int]]:
    """The next rows to label. A first draw also settles which thresholds are tested. `also` are drawn from anyway."""
    if not audit.reused or audit.plans[0].steps:
        return _choose(audit, rows, thresholds, count, also)
    # No label may have a say in which thresholds are tested, so this is planned as a longer draw with none.
    blind = audit.model_copy(update={"reused": {}})
    asked = {plan.question for plan in audit.plans}
    known = {rows[place].key for place, labels in audit.reused.items() if labels.keys() >= asked}
    _, longest = _choose(blind, rows, thresholds, count + len(known), also)
    gaps = [length for length, place in enumerate(longest) if rows[place].key not in known]
    planned, places = _choose(blind, rows, thresholds, gaps[count] if len(gaps) > count else len(longest), also)
    unlabelled = [place for place in places if rows[place].key not in known]
    return audit.model_copy(update={"plans": planned.plans}), unlabelled[:count]


def _choose(
    audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, count: int, also: Flags | bool
) -> tuple[Audit, list[int]]:
    trials = [trial_of(audit, rows, plan, thresholds) for plan in audit.plans]
    in_force = [clearing(rows, plan.question, rule_of(thresholds, plan)) | also for plan in audit.plans]
    steps, wanted, spare = plan_draw(trials, [plan.steps for plan in audit.plans], in_force, count)
    places: dict[int, int] = {}
    for place in (*wanted.tolist(), *spare.tolist()):
        if len(places) < count:
            places.setdefault(rows[place].key, place)
    plans = [plan.model_copy(update={"steps": each}) for plan, each in zip(audit.plans, steps, strict=True)]
    return audit.model_copy(update={"plans": plans}), list(places.values())
