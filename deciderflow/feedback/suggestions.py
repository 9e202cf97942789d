"""`suggest`: the rows that are most worth labelling. They are uncertain, and unlike each other."""

import heapq
import json
import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from pydantic import JsonValue
from sklearn.feature_extraction.text import TfidfVectorizer

from deciderflow.core.console import counting
from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.dataset import unlabelled_records
from deciderflow.data.prompts import render_state
from deciderflow.data.records import Record
from deciderflow.data.splits import TEST
from deciderflow.feedback.sheets import Sheet, check_sheet_destination, suggestion_id
from deciderflow.feedback.sources import Files, distinct_files
from deciderflow.feedback.store import current_dataset, keep_suggestions, read_audits
from deciderflow.feedback.traffic import STATES_AT_ONCE, Released, drawn_for_audits
from deciderflow.models.scorer import Scorer
from deciderflow.models.sentences.vectors import Matrix, similarities, unit

log = logging.getLogger(__name__)

MOST_ROWS = 5000
SHORTLIST = 6000  # the least certain rows, each of which is compared with every other
GAMMA = 2  # of the radial kernel by which rows count as near


def suggest_rows(workspace: Workspace, given: Files, count: int, out: Path) -> None:
    """With no files, from `data.unlabelled` and the review store."""
    if not 0 < count <= MOST_ROWS:
        raise UserError(f"--rows {count}: ask for 1 to {MOST_ROWS:,} rows.")
    champion, data, named = Released.of(workspace), check_params(workspace).data, distinct_files(given)
    files = [str(file.absolute()) for file in named] or data_files(workspace.root, data.unlabelled)
    if not (files or workspace.has_store):
        raise UserError("Name a file of states, or set `data.unlabelled` in params.yaml.")
    sheet, counts = Sheet.of(workspace, data, data.state, champion.folder.questions), Counter[str]()
    check_sheet_destination(workspace, out, sheet, named)
    with current_dataset(workspace, data) as dataset, ExitStack() as stack:
        taken = drawn_for_audits(workspace, read_audits(workspace))
        if workspace.has_store and not named:
            attended, stored = stack.enter_context(_stored(workspace, data, sheet))
            taken, files = taken | attended, [*files, *stored]
        pool = unlabelled_records(workspace.root, files, data, dataset, counts)
        chosen = most_useful(
            champion.scorer, champion.folder.questions, counting(_fresh(pool, taken, counts), "Answered"), count
        )
    if not chosen:
        source = " + ".join(map(str, named)) or ("The review store" if workspace.has_store else "data.unlabelled")
        raise UserError(f"{source} has only rows that are labelled, or drawn for an audit or a check.")
    states = {suggestion_id(record.state): record.state for record in chosen}
    keep_suggestions(workspace, states)
    sheet.write(out, states)
    log.info(
        "Wrote %s to %s, out of %s with no label. %s Then run:\n  deciderflow add %s",
        *(counted(len(chosen), "row"), out, f"{counts['fresh']:,}", sheet.instructions(), shlex.quote(str(out))),
    )


def useful_indexes(workspace: Workspace, model: Released, states: Sequence[JsonValue], count: int) -> list[int]:
    """Of the `states` that are most worth a person's label, the best first. It prints nothing and takes no lease."""
    with current_dataset(workspace, check_params(workspace).data) as dataset:
        taken = {state_key(record.state) for record, _, _ in dataset}
        repeats = dataset.assignment.families.holds(states, np.flatnonzero(dataset.assignment.places == TEST))
    taken |= drawn_for_audits(workspace, read_audits(workspace, skip_absent=True))
    firsts = {state_key(states[index]): index for index in np.flatnonzero(~repeats).tolist()[::-1]}
    pool = [Record(states[index], [], line=index) for key, index in firsts.items() if key not in taken]
    return [record.line for record in most_useful(model.scorer, model.questions, pool[::-1], count)]


def most_useful(scorer: Scorer, questions: Mapping[str, Question], pool: Iterable[Record], count: int) -> list[Record]:
    """Uncertainty herding (Bae et al. 2025): each row in turn is nearest to the most doubt that no label is near."""
    uncertain = heapq.nsmallest(SHORTLIST, _margins(scorer, questions, pool), key=lambda pair: pair[0])
    if len(uncertain) <= count:
        return [record for _, record in uncertain]
    texts = [render_state(record.state) for _, record in uncertain]
    if guard := scorer.guard:
        vectors = guard.embedder.embed(texts).sentences
        labelled = np.concatenate([guard.references.known, *guard.references.out_of_scope.values()])
    else:
        words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=2000, dtype=np.float32)
        vectors = words.fit_transform(texts).toarray()
        labelled = vectors[:0]
    vectors, labelled = (unit(matrix - vectors.mean(0)) for matrix in (vectors, labelled))
    nearest = np.concatenate([found.max(1, initial=-1) for _, found in similarities(vectors, labelled)])
    doubts = np.array([1 - margin for margin, _ in uncertain], np.float32)
    return [uncertain[index][1] for index in islice(_herd(vectors, doubts, _closeness(nearest)), count)]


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


def _margins(
    scorer: Scorer, questions: Mapping[str, Question], pool: Iterable[Record]
) -> Iterator[tuple[float, Record]]:
    """The lead of the answer over the runner-up, in the question where that is least."""
    pending = iter(pool)
    while chunk := list(islice(pending, STATES_AT_ONCE)):
        scored = scorer.probabilities((record.state, asked) for record in chunk for asked in questions.values())
        leads = np.reshape([np.ptp(np.sort(probabilities)[-2:]) for probabilities in scored], (len(chunk), -1))
        yield from zip(leads.min(1).tolist(), chunk, strict=True)


def _fresh(pool: Iterable[Record], taken: set[int], counts: Counter[str]) -> Iterator[Record]:
    for record in (record for record in pool if state_key(record.state) not in taken):
        counts["fresh"] += 1
        yield record


@contextmanager
def _stored(workspace: Workspace, data: DataParams, sheet: Sheet) -> Iterator[tuple[set[int], list[str]]]:
    """The keys of the store's states that have a label or an open check, and a file of all, if it has any."""
    from deciderflow.feedback.database import Store
    from deciderflow.feedback.decisions import stream_decisions
    from deciderflow.feedback.stored_traffic import attended_decisions
    from deciderflow.feedback.teaching import state_for

    with closing(Store(workspace)) as store, NamedTemporaryFile("w", suffix=".jsonl", dir=workspace.local) as copy:
        for row in stream_decisions(store):
            cells = sheet.cells(state_for(row, data.state))
            if data.group and isinstance(record := json.loads(row.record), dict):
                cells = {data.group: record.get(data.group), **cells}
            print(json.dumps(cells), file=copy)
        copy.flush()
        attended = {state_key(state_for(row, data.state)) for row in attended_decisions(store)}
        yield attended, [copy.name] * bool(copy.tell())
