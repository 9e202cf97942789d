"""How a calibrated model did on its held-out decisions, and how soon it answers."""

import statistics
import time
from itertools import islice

import numpy as np

from deciderflow.core.artifacts.calibration import LOGITS_FILE, read_logits
from deciderflow.core.data.record_files import RecordFile, learnt_records
from deciderflow.core.data.records import fixed_questions
from deciderflow.core.statistics.probabilities import probabilities
from deciderflow.core.workspace import Workspace
from deciderflow.flows.search.folds import FOLD_FILE
from deciderflow.flows.search.trials import Outcome
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.stages.evaluate.outcomes import Outcomes, cases_of

TIMED_RECORDS = 9


def measured(workspace: Workspace, device: str) -> Outcome:
    folder, records = ModelFolder(workspace.model), learnt_records(workspace)
    scorer = kind_of(folder).open_scorer(folder, device)
    if (workspace.data / FOLD_FILE).exists():
        fold = list(RecordFile(workspace.data / FOLD_FILE, fixed_questions(workspace).questions))
        cases = cases_of(fold)
        answers = list(scorer.probabilities((one.state, each.question) for one in fold for each in one.decisions))
    else:
        logits = read_logits(workspace.calibration / LOGITS_FILE)
        cases = cases_of(records)[: len(logits)]
        answers = [
            probabilities(each, scorer.temperature(case.decision.question))
            for each, case in zip(logits, cases, strict=True)
        ]
    if not cases:
        return Outcome(status="failed", reason="No decision is held out to judge it on. Set `data.validation_share`.")
    found = Outcomes.of(cases, answers)
    times = []
    for record in islice(records, TIMED_RECORDS):
        started = time.perf_counter()
        list(scorer.probabilities((record.state, each.question) for each in record.decisions))
        times.append(time.perf_counter() - started)
    return Outcome(
        status="finished",
        latency_ms=1000 * statistics.median(times),
        right=found.correct.tolist(),
        losses=np.nan_to_num(found.nll).round(4).tolist(),
    )
