"""An earlier audit's labels, as evidence for a version that never learnt them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.stats import hypergeom

from deciderflow.core.artifacts.audit import AnsweredRow, Audit
from deciderflow.core.artifacts.versions import Index
from deciderflow.core.workspace import Workspace
from deciderflow.flows.traffic.reading import Released
from deciderflow.models.folder import ModelFolder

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
