"""`audit draw`: a random sample of the traffic to label, from where labels buy the most certified coverage."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np

from deciderflow.core.artifacts.audit import AnsweredRow, Audit, RulePlan, Span
from deciderflow.core.artifacts.thresholds import CANDIDATES, Side, Thresholds
from deciderflow.core.data.text import counted
from deciderflow.core.errors import UserError
from deciderflow.core.progress import counting
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import holding_lease
from deciderflow.flows.traffic.certifying import clearing, confidences, rule_of, trial_of
from deciderflow.flows.traffic.planning import plan_draw
from deciderflow.flows.traffic.reading import Champion, Digest, random_sample
from deciderflow.flows.traffic.records import save_audit, sheet_id
from deciderflow.flows.traffic.sheets import Sheet
from deciderflow.flows.traffic.strangers import discounts, stranger_share
from deciderflow.stages.validate_params.loading import given_params

log = logging.getLogger(__name__)

KEPT_ROWS = 10_000  # of the traffic, at random; every draw of one audit comes from these


def draw_audit(workspace: Workspace, traffic: Path, count: int, out: Path) -> Audit:
    if not 0 < count <= KEPT_ROWS:
        raise UserError(f"--rows {count}: draw from 1 to {KEPT_ROWS:,} rows.")
    with holding_lease(workspace):
        champion, audits = Champion.of(workspace), Audit.all(workspace)
        sheet = Sheet.of(workspace, given_params(workspace).data, champion.manifest.state, champion.folder.questions)
        kept = {sheet_id(audit, place) for audit in audits for place in audit.labels}
        sheet.check_destination(out, traffic, lambda row: row.id in kept)
        earlier, grown = _earlier_audit(champion, audits, traffic)
        if continued := earlier is not None and not (grown and _is_settled(earlier, champion)):
            assert earlier
            audit, rows = earlier, earlier.rows(workspace)
            log.info(
                "This is the traffic of audit %d, which goes on%s.",
                audit.number,
                " without the rows added since" * grown,
            )
        else:
            skipped = earlier.traffic.skipped + earlier.traffic.rows if earlier else 0
            audit, rows = _new_audit(champion, len(audits) and audits[-1].number, traffic, skipped)
        audit, places = choose_rows(audit, rows, champion.thresholds, count)
        if not places:
            raise UserError(f"Every row of audit {audit.number} has its labels. Draw from new traffic.")
        audit = audit.model_copy(update={"drawn": sorted({*audit.drawn, *places})})
        save_audit(workspace, audit, None if continued else rows)
        sheet.write(out, {sheet_id(audit, place): rows[place].state for place in places})
    log.info(
        "Wrote %s to %s, for audit %d of %s.\nLabel them from the top, and skip none. "
        "%s Then run:\n  deciderflow audit check %s",
        *(
            counted(len(places), "row"),
            out,
            audit.number,
            champion.version.name,
            sheet.instructions(),
            shlex.quote(str(out)),
        ),
    )
    return audit


def _earlier_audit(champion: Champion, audits: Sequence[Audit], traffic: Path) -> tuple[Audit | None, bool]:
    """The last one of this model whose traffic the file begins with, and whether it has more."""
    own = [each for each in audits if each.version.model_hash == champion.version.model_hash]
    ends = {
        (each.traffic.skipped + each.traffic.rows, each.traffic.digest): each
        for each in own
        if _same_guard(each, champion)
    }
    digest, found, sizes = Digest(), None, {size for size, _ in ends}
    for _ in islice(digest.passing(counting(champion.states(traffic), "Read")), max(sizes) + 1) if ends else ():
        found = ends.get((digest.rows, digest.value), found) if digest.rows in sizes else found
    return found, found is not None and digest.rows > found.traffic.skipped + found.traffic.rows


def _same_guard(audit: Audit, champion: Champion) -> bool:
    return audit.min_familiarity == champion.thresholds.min_familiarity


def _is_settled(audit: Audit, champion: Champion) -> bool:
    """Until some rule is certified, a log's new rows do not restart the audit that the user is labelling."""
    return bool(audit.checks) and any(each.coverage for each in champion.thresholds.questions.values())


def _new_audit(champion: Champion, last: int, traffic: Path, skipped: int) -> tuple[Audit, list[AnsweredRow]]:
    thresholds, digest, learnt = champion.thresholds, Digest(), 0
    questions = {name: each for name, each in champion.folder.questions.items() if name in thresholds.questions}
    # Bounded, since the probabilities are rounded.
    counts = {name: Counter[tuple[str, float]]() for name in questions}

    def unlearnt(rows: Iterator[AnsweredRow]) -> Iterator[AnsweredRow]:
        nonlocal learnt
        for row in rows:
            for name, each in counts.items():
                each[row.answers[name]] += 1
            if champion.has_learnt(row.state):
                learnt += 1
            else:
                yield row

    answered = champion.answered(islice(digest.passing(champion.states(traffic)), skipped, None))
    rows = random_sample(unlearnt(answered), KEPT_ROWS, f"{champion.version.model_hash} {last}")
    if not rows:
        cause = f"{champion.version.name} trained on every row of {traffic}" if learnt else f"{traffic} has no states"
        raise UserError(f"{cause}, so it can prove nothing. Draw from new traffic.")
    total = digest.rows - skipped
    log.info(
        "Answered %s%s.", counted(total, "row"), f", after the {skipped:,} that an earlier audit had" * bool(skipped)
    )
    if learnt:
        log.info("The model trained on %s of them, which are not drawn.", f"{learnt:,}")
    guard = champion.scorer.guard
    audit = Audit(
        number=last + 1,
        time=datetime.now(UTC),
        version=champion.version,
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
    )
    return audit, rows


def _plan(question: str, side: Side, found: dict[str, float], answers: Counter[tuple[str, float]]) -> RulePlan:
    confidence, counts = confidences(answers, side, found), np.array(list(answers.values()))
    cleared = [int(counts[confidence >= each].sum()) for each in CANDIDATES]
    return RulePlan(question=question, side=side, discounts=found, steps=[], cleared=cleared)


def choose_rows(
    audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, count: int
) -> tuple[Audit, list[int]]:
    """The next rows to label. A first draw also settles which thresholds are tested."""
    trials = [trial_of(audit, rows, plan, thresholds) for plan in audit.plans]
    in_force = [clearing(rows, plan.question, rule_of(thresholds, plan)) for plan in audit.plans]
    steps, wanted, spare = plan_draw(trials, [plan.steps for plan in audit.plans], in_force, count)
    places: dict[int, int] = {}
    for place in (*wanted.tolist(), *spare.tolist()):
        if len(places) < count:
            places.setdefault(rows[place].key, place)
    plans = [plan.model_copy(update={"steps": each}) for plan, each in zip(audit.plans, steps, strict=True)]
    return audit.model_copy(update={"plans": plans}), list(places.values())
