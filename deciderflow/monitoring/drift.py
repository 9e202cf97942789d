"""`drift`: today's traffic against that on which the certificate rests. It needs no labels."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from deciderflow.core.aliases import NO_ALIASES, RETIRED, Aliases
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen
from deciderflow.core.formats.audit import AnsweredRow
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index
from deciderflow.core.text import counted, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.record_files import learnt_records, open_split, open_unlabelled
from deciderflow.data.records import FEW_LABELS
from deciderflow.feedback.sources import Files, open_traffic
from deciderflow.feedback.store import audit_rows, read_audit
from deciderflow.feedback.traffic import Digest, Released, random_sample
from deciderflow.monitoring.certificate import clearing
from deciderflow.registry.lookup import find_run
from deciderflow.stats.shifts import frequency_shift, share_shift

LEARNT = "the messages that it learnt"  # the reference where there is no other
SAMPLED = 20_000  # more would sharpen nothing, since the reference is smaller
RISK = 0.04  # of a false alarm, over all the signals
# The least change that matters, as a share of the traffic.
LEAST_SIZES = {"clears": 0.05, "answers": 0.1, "unfamiliar": 0.03, "less_familiar": 0.04}
LESS_FAMILIAR = 0.25  # of the reference; many out-of-scope messages pass the guard, and still rank this low
MOST_GROUPED, MOST_GROUPS, EXAMPLES, EXAMPLE_CHARACTERS = 2000, 5, 3, 200


class Signal(Frozen):
    before: float
    now: float
    size: float
    p_value: float
    kind: str  # a key of LEAST_SIZES
    question: str | None = None
    answer: str | None = None  # that moved most; `before` and `now` are its shares
    drifted: bool = False

    def describe(self) -> str:
        subject = {
            "clears": f"{self.question}: the share that clears",
            "answers": f"{self.question}: the answer that moved most, {quoted(self.answer or '')},",
            "unfamiliar": "The share that the guard holds back",
            "less_familiar": "The share that is far from the training data",
        }[self.kind]
        return f"{subject} went from {self.before:.1%} to {self.now:.1%}."


class Group(Frozen):
    """Unfamiliar messages that are like each other."""

    rows: int
    examples: list[str]


class Drift(Frozen):
    drifted: bool
    version: str
    reference: str
    reference_rows: int
    rows: int
    rows_answered: int
    signals: list[Signal]
    groups: list[Group]

    def describe(self) -> str:
        verdict = "The traffic has drifted" if self.drifted else "No drift"
        sampled = f", of which {self.rows_answered:,} were compared" * (self.rows_answered < self.rows)
        lines = [
            f"{verdict}: {counted(self.rows, 'row')}{sampled}, "
            f"against the {self.reference_rows:,} of {self.reference}, with {self.version}."
        ]
        shown = sorted(self.signals, key=lambda signal: not signal.drifted)[:12]
        lines += [f"  {'!' if signal.drifted else '-'} {signal.describe()}" for signal in shown]
        if self.groups:
            lines.append("\nMessages unlike the training data, which may need an option of their own:")
        for group in self.groups:
            lines += [f"  {counted(group.rows, 'row')} such as", *(f"    {text!r}" for text in group.examples)]
        return "\n".join(lines)


def measure_drift(workspace: Workspace, files: Files, newest: int | None = None) -> Drift:
    """On the `newest` rows. By default that is all of the files, and with none the review store's last 5,000."""
    champion, digest = Released.of(workspace), Digest()
    with open_traffic(workspace, champion, files) as traffic:
        if not (sample := random_sample(digest.passing(traffic.newest(newest)), SAMPLED, "drift")):
            raise UserError(f"There are no states in {traffic}. Name a file of traffic, or the server's --log.")
    (name, reference), rows = _reference(workspace, champion), list(champion.answered(sample))
    # Rows that the model trained on clear more often than a test set's or an audit's.
    rows = [row for row in rows if not champion.has_learnt(row.state)] or rows
    # Any new message is less familiar than those that were learnt.
    unguarded = champion.thresholds.model_copy(update={"min_familiarity": None})
    found = signals(reference, rows, unguarded if name == LEARNT else champion.thresholds, Index.of(workspace).aliases)
    return Drift(
        drifted=any(signal.drifted for signal in found),
        version=champion.version.name,
        reference=name,
        reference_rows=len(reference),
        rows=digest.rows,
        rows_answered=len(rows),
        signals=found,
        groups=_groups(champion, rows),
    )


def signals(
    reference: Sequence[AnsweredRow], rows: Sequence[AnsweredRow], thresholds: Thresholds, aliases: Aliases = NO_ALIASES
) -> list[Signal]:
    found = list(_shifts((reference, rows), thresholds, aliases))
    risk = RISK / max(1, len(found))
    return [
        signal.model_copy(update={"drifted": signal.p_value <= risk and signal.size >= LEAST_SIZES[signal.kind]})
        for signal in found
    ]


def _shifts(samples: Sequence[Sequence[AnsweredRow]], thresholds: Thresholds, aliases: Aliases) -> Iterator[Signal]:
    for name in (name for name in samples[0][0].answers if name in thresholds.questions):
        question, today = thresholds.questions[name], aliases.question(name)
        if today == RETIRED:
            continue
        if rules := [rule for rule in question.rules if rule.threshold is not None]:
            clears = (np.any([clearing(rows, name, rule) for rule in rules], axis=0) for rows in samples)
            yield Signal(kind="clears", question=today, **share_shift(*clears)._asdict())
        worded = question.asked.label_of if question.asked else str
        answers = ([aliases.option(name, worded(row.answers[name][0])) for row in rows] for rows in samples)
        answer, shift = frequency_shift(*answers)
        yield Signal(kind="answers", question=today, answer=answer, **shift._asdict())
    if (floor := thresholds.min_familiarity) is not None:
        before, now = (np.array([row.familiarity for row in rows]) for rows in samples)
        for kind, limit in (("unfamiliar", floor), ("less_familiar", np.quantile(before, LESS_FAMILIAR))):
            yield Signal(kind=kind, **share_shift(before < limit, now < limit, rise_only=True)._asdict())


def _reference(workspace: Workspace, champion: Released) -> tuple[str, list[AnsweredRow]]:
    if number := max((rule.audit or 0 for rule in champion.thresholds.rules.values()), default=0):
        audit = read_audit(workspace, number)
        rows = [row for row in audit_rows(workspace, audit) if not row.erased]
        if not audit.is_of(champion.version, champion.thresholds):  # it withdrew a rule of this one's predecessor
            rows = list(champion.answered(row.state for row in rows if not champion.has_learnt(row.state)))
        if rows:
            return f"audit {number}", rows
    with find_run(workspace, champion.folder.run) as run:
        if run is None and not workspace.split("test").exists():
            raise UserError(f"{champion.version.name}'s test set is not here to compare with. Run `dvc pull`.")
        name, states = "the test set", [record.state for record in open_split(run or workspace, "test")]
        pool = open_unlabelled(run or workspace) if len(states) < FEW_LABELS else ()
        if len(unlearnt := [record.state for record in pool if not record.decisions]) > len(states):
            name, states = "the unlabelled pool", unlearnt
        if not states:
            name, states = LEARNT, [record.state for record in (*pool, *learnt_records(run or workspace))]
    return name, list(champion.answered(random_sample(states, SAMPLED, "drift")))


def _groups(champion: Released, rows: Sequence[AnsweredRow]) -> list[Group]:
    from sklearn.cluster import AgglomerativeClustering

    guard, floor = champion.scorer.guard, champion.thresholds.min_familiarity
    states = [row.state for row in rows if floor is not None and row.familiarity < floor][:MOST_GROUPED]
    texts = list(map(render_state, states))
    if guard is None or floor is None or len(texts) < EXAMPLES:
        return []
    vectors = guard.vectors(states)
    # About as close to each other as an ordinary message is, at the least, to the training data.
    known = guard.references.known
    reach = 1.25 * (1 - np.quantile(np.sort(known[:200] @ known.T)[:, -2:].min(1), 0.05))
    clustering = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=reach)
    found = clustering.fit_predict(vectors)
    groups = []
    for number, size in Counter(found.tolist()).most_common(MOST_GROUPS):
        members = np.flatnonzero(found == number)
        central = members[np.argsort(-vectors[members] @ vectors[members].mean(0))]
        examples = list(dict.fromkeys(texts[index][:EXAMPLE_CHARACTERS] for index in central))[:EXAMPLES]
        groups += [Group(rows=size, examples=examples)] * (size >= max(EXAMPLES, 0.005 * len(rows)))
    return groups
