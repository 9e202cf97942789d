"""`suggest`: the rows that are most worth labelling. They are uncertain, and unlike each other."""

import heapq
import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from sklearn.feature_extraction.text import TfidfVectorizer

from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.data.records import NONE, Record
from deciderflow.data.splits import TEST
from deciderflow.feedback.pool import open_pool
from deciderflow.feedback.sheets import Sheet, check_sheet_destination, suggestion_id
from deciderflow.feedback.sources import Files, distinct_files
from deciderflow.feedback.store import current_dataset, keep_suggestions, read_audits
from deciderflow.feedback.teacher_file import teacher_labels
from deciderflow.feedback.traffic import STATES_AT_ONCE, Released, drawn_for_audits
from deciderflow.models.scorer import Scorer
from deciderflow.models.sentences.vectors import Matrix, similarities, unit
from deciderflow.stats.probabilities import Probabilities

log = logging.getLogger(__name__)

MOST_ROWS = 5000
SHORTLIST = 6000  # the least certain rows, each of which is compared with every other
GAMMA = 2  # of the radial kernel by which rows count as near


def suggest_rows(workspace: Workspace, given: Files, count: int, out: Path) -> None:
    """With no files, from `data.unlabelled`, `data.model_labelled` and the review store."""
    if not 0 < count <= MOST_ROWS:
        raise UserError(f"--rows {count}: ask for 1 to {MOST_ROWS:,} rows.")
    champion, data, named = Released.of(workspace), check_params(workspace).data, distinct_files(given)
    sheet = Sheet.of(workspace, data, data.state, champion.questions)
    with open_pool(workspace, data, named, data_files(workspace.root, data.model_labelled)) as pool:
        check_sheet_destination(workspace, out, sheet, named)
        taught = teacher_labels(workspace, data, pool.questions)
        chosen = for_people(champion.scorer, champion.questions, pool.records, taught, count)
    if not chosen:
        raise UserError(f"{pool.name} has only rows that are labelled, or drawn for an audit or a check.")
    states = {suggestion_id(record.state): record.state for record in chosen}
    keep_suggestions(workspace, states)
    sheet.write(out, states)
    among = f"{pool.counts['fresh']:,} with no label{' by a person' * bool(taught)}"
    log.info(
        "Wrote %s to %s, out of %s. %s Then run:\n  deciderflow add %s",
        *(counted(len(chosen), "row"), out, among, sheet.instructions(), shlex.quote(str(out))),
    )


def useful_indexes(workspace: Workspace, model: Released, states: Sequence[JsonValue], count: int) -> list[int]:
    """Of the `states` that are most worth a person's label, the best first. It prints nothing and takes no lease."""
    with current_dataset(workspace, data := check_params(workspace).data) as dataset:
        taken = {state_key(record.state) for record, _, _ in dataset}
        repeats = dataset.assignment.families.holds(states, np.flatnonzero(dataset.assignment.places == TEST))
    taken |= drawn_for_audits(workspace, read_audits(workspace, skip_absent=True))
    firsts = {state_key(states[index]): index for index in np.flatnonzero(~repeats).tolist()[::-1]}
    pool = [Record(states[index], []) for key, index in reversed(firsts.items()) if key not in taken]
    taught = teacher_labels(workspace, data, dataset.labels.fixed.questions)
    chosen = for_people(model.scorer, model.questions, pool, taught, count)
    return [firsts[state_key(record.state)] for record in chosen]


def for_people(
    scorer: Scorer, questions: Mapping[str, Question], pool: Iterable[Record], taught: Mapping[int, Record], count: int
) -> list[Record]:
    """As many of the teacher's answers as the student disputes, then rows with no answer, and then its others.

    `taught` has the teacher's answers, by the key of their state.
    """
    answered: list[Record] = []

    def unanswered() -> Iterator[Record]:
        for record in pool:
            if taught and (key := state_key(record.state)) in taught:
                answered.append(taught[key])
            else:
                yield record

    useful = most_useful(scorer, questions, unanswered(), count)
    judged = _least(_leads(scorer, questions, answered), count)
    doubts, records = np.array([1 - lead for lead, _ in judged], np.float32), [record for _, record in judged]
    # The most doubted ones would all show one confusion, and miss the errors that the student has taken over.
    herded = _herd(_vectors(scorer, records)[0], doubts, 0 * doubts) if records else iter(())
    doubted = (records[index] for index in herded)
    return list(islice(chain(islice(doubted, sum(lead < 0 for lead, _ in judged)), useful, doubted), count))


def most_useful(
    scorer: Scorer | None,
    questions: Mapping[str, Question],
    pool: Iterable[Record],
    count: int,
    unlearnt: Sequence[Record] = (),
) -> list[Record]:
    """Uncertainty herding (Bae et al. 2025): each row in turn is nearest to the most doubt that no label is near.

    With no scorer, all rows are equally in doubt. `unlearnt` have labels that the scorer has not learnt yet.
    """
    uncertain = _least(_leads(scorer, questions, pool) if scorer else ((0.0, record) for record in pool), count)
    records = [record for _, record in uncertain]
    if len(records) <= count:
        return records
    vectors, labelled = _vectors(scorer, records, unlearnt[-SHORTLIST:])
    nearest = np.concatenate([found.max(1, initial=-1) for _, found in similarities(vectors, labelled)])
    doubts = np.array([1 - lead for lead, _ in uncertain], np.float32)
    return [records[index] for index in islice(_herd(vectors, doubts, _closeness(nearest)), count)]


def _least(leads: Iterable[tuple[float, Record]], count: int) -> list[tuple[float, Record]]:
    """The state's key draws at random among equals."""
    return heapq.nsmallest(max(SHORTLIST, count), leads, key=lambda pair: (pair[0], state_key(pair[1].state)))


def _vectors(scorer: Scorer | None, records: Sequence[Record], others: Sequence[Record] = ()) -> tuple[Matrix, Matrix]:
    """Of the records, and of the `others` and the rows that the scorer has learnt."""
    states = [record.state for record in (*records, *others)]
    if guard := scorer and scorer.guard:
        learnt = guard.references.known, *guard.references.out_of_scope.values()
        found = np.concatenate([guard.vectors(states), *learnt])
    else:
        words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=2000, dtype=np.float32)
        found = words.fit_transform(map(render_state, states)).toarray()
    found = unit(found - found[: len(records)].mean(0))
    return found[: len(records)], found[len(records) :]


def _herd(vectors: Matrix, doubts: Matrix, covered: Matrix) -> Iterator[int]:
    """Lazy greedy facility location: a row's gain only falls, so most need not be worked out again."""
    cosines, losses = vectors @ vectors.T, [(-np.inf, index) for index in range(len(vectors))]
    while losses:
        index = heapq.heappop(losses)[1]
        closeness = _closeness(cosines[index])
        loss = -float(doubts @ np.maximum(closeness - covered, 0))
        if losses and loss > losses[0][0]:
            heapq.heappush(losses, (loss, index))
        else:
            covered = np.maximum(covered, closeness)
            yield index


def _closeness(cosines: Matrix) -> Matrix:
    return np.exp(GAMMA * (cosines - 1))


def _leads(scorer: Scorer, questions: Mapping[str, Question], pool: Iterable[Record]) -> Iterator[tuple[float, Record]]:
    """The lead of a row's label over all else, or of its answer over the next, in the question where it is least."""
    pending = iter(pool)
    while chunk := list(islice(pending, STATES_AT_ONCE)):
        scored = scorer.probabilities((record.state, asked) for record in chunk for asked in questions.values())
        for record in chunk:
            labels = {decision.id: decision.label for decision in record.decisions}
            yield min(_lead(next(scored), asked, labels.get(id)) for id, asked in questions.items()), record


def _lead(probabilities: Probabilities, question: Question, label: str | None) -> float:
    if label == NONE:  # which the student cannot answer, so it disputes that only where it is fairly sure
        return float(1 - 2 * probabilities.max())
    if label in question.names:
        return float(2 * probabilities[question.names.index(label)] - 1)
    return float(np.ptp(np.sort(probabilities)[-2:]))
