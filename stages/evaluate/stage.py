"""Score the test set, and write the evidence: metrics, baselines, thresholds and the report."""

import gc
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from deciderflow.core.artifacts.calibration import CALIBRATION_FILE, LOGITS_FILE, Calibration, read_logits
from deciderflow.core.artifacts.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    Evidence,
)
from deciderflow.core.artifacts.inputs import EvaluateInput
from deciderflow.core.artifacts.thresholds import THRESHOLDS_FILE
from deciderflow.core.artifacts.training import Steps, TrainingRun, Validations
from deciderflow.core.data.records import UNKNOWN, fixed_questions, learnt_records, open_split
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.params import Params
from deciderflow.core.params.evidence import EvaluateParams
from deciderflow.core.progress import with_progress
from deciderflow.core.statistics.probabilities import Logits
from deciderflow.core.workspace import Workspace
from deciderflow.models.baseline import fit_baseline
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Request, Scorer
from deciderflow.models.kinds import KINDS
from deciderflow.stages.evaluate import findings, listings
from deciderflow.stages.evaluate.assessment import Assessment, Scored
from deciderflow.stages.evaluate.fragility import answers_of, measure_fragility
from deciderflow.stages.evaluate.outcomes import Case, Names, cases_of
from deciderflow.stages.evaluate.report import Report
from deciderflow.stages.evaluate.summary import summary_text
from deciderflow.stages.evaluate.tracking import log_results
from deciderflow.stages.evaluate.trades import estimated_trades


def run(workspace: Workspace) -> None:
    inputs = EvaluateInput.read(workspace.inputs("evaluate"))
    params = inputs.evaluate
    settings = Params.read(workspace.resolved_params)
    training, device = TrainingRun.of(workspace.train), settings.hardware.device
    calibration = Calibration.read(workspace.calibration / CALIBRATION_FILE)
    fixed = fixed_questions(workspace).questions
    cases = cases_of(open_split(workspace, "test"))
    _check_targets(params, {*fixed, *(case.decision.id for case in cases)})
    requests: list[Request] = [(case.record.state, case.decision.question) for case in cases]

    kind, model = KINDS[training.model.kind], ModelFolder(workspace.model)
    scorer = kind.open_scorer(model, device, workspace)
    floor = scorer.guard.floor(params.guard_share) if scorer.guard else None
    logits = list(with_progress(scorer.logits(requests), len(cases), "Scoring the test set"))
    test = _scored(
        scorer, cases, logits, scorer.familiar([(each.record.state, each.decision.id) for each in cases], floor)
    )
    held_out, overlaps = _held_out(workspace, scorer, guarded=floor is not None)
    assessment = Assessment(
        learnt_records(workspace) if overlaps else open_split(workspace, "train"), test, fixed, params
    )
    thresholds = assessment.thresholds(
        held_out, scorer.precision, floor, unguarded_too=kind.STOCK_LOADS, overlaps=overlaps
    )
    fragility = measure_fragility(scorer, cases, test.outcomes, assessment.cleared(thresholds), params)

    del scorer
    gc.collect()  # the device may have room for one model only
    untuned = answers_of(kind.open_untuned(workspace, device), requests, "Scoring it with the untuned model")
    results, pooled = assessment.results(untuned, _encoder_answers(workspace, inputs, assessment, cases, device))
    uncertified = [name for name in results if not thresholds.questions[name].coverage]
    untested = [name for name in fixed if name not in test.questions]
    evidence = Evidence(
        questions=results,
        pooled=pooled,
        fragility=fragility,
        tfidf_records=assessment.tfidf_records,
        losses=findings.losses(results),
        trades={name: estimated_trades(held_out.of(name), test.of(name)) for name in uncertified},
        warnings=[
            *findings.ties(results, pooled),
            *findings.warnings(fragility, calibration, training.model, training.train, untested),
        ],
    )
    report = Report(
        test=test,
        evidence=evidence,
        thresholds=thresholds,
        worst=listings.disagreements(test),
        calibration=calibration,
        serving=kind.serving_calls(model, "out/model"),
        training=training,
        steps=Steps.read(workspace.train / "steps.json").steps,
        validations=Validations.read(workspace.train / "validations.json").validations,
    )
    with building(workspace.eval) as folder:
        assessment.metrics(thresholds).write(folder / METRICS_FILE)
        _write_files(folder, report)
    log_results(workspace, report, log_text=settings.tracking.log_text)


def _check_targets(params: EvaluateParams, asked: Collection[str]) -> None:
    for name in params.questions:
        if name not in asked:
            raise UserError(
                f"params.yaml: evaluate.questions.{name} is no question of the test set. Correct the id or remove it. "
                f"The ids begin: {', '.join(sorted(asked)[:10])}."
            )


def _scored(scorer: Scorer, cases: Sequence[Case], logits: Sequence[Logits], familiar: Sequence[bool]) -> Scored:
    questions = {case.decision.question.key: case.decision.question for case in cases}
    temperatures = {key: scorer.temperature(question) for key, question in questions.items()}
    return Scored(cases, logits, [temperatures[case.decision.question.key] for case in cases], familiar)


def _held_out(workspace: Workspace, scorer: Scorer, *, guarded: bool) -> tuple[Scored, bool]:
    """The decisions that the model was calibrated on, and whether the training set's are among them."""
    logits, cases = read_logits(workspace.calibration / LOGITS_FILE), cases_of(open_split(workspace, "validation"))
    if overlaps := len(logits) > len(cases):
        cases = cases_of(learnt_records(workspace))
    # The guard knows these rows, so it cannot be tried on them. They only choose the threshold to test first.
    return _scored(scorer, cases, logits, [not guarded or case.decision.answer != UNKNOWN for case in cases]), overlaps


def _encoder_answers(
    workspace: Workspace, inputs: EvaluateInput, assessment: Assessment, cases: Sequence[Case], device: str
) -> Names | None:
    """None stands for the answer to a question that differs by record."""
    fixed = fixed_questions(workspace).questions
    asked = [index for index, case in enumerate(cases) if case.decision.id in fixed]
    if not (inputs.encoder and asked and (records := assessment.baseline_records())):
        return None
    baseline, answers = fit_baseline(workspace, inputs.encoder, records, device), np.full(len(cases), None, object)
    requests = [(cases[index].record.state, cases[index].decision.question) for index in asked]
    answers[asked] = answers_of(baseline, requests, "Scoring it with a frozen encoder")
    return answers


def _write_files(folder: Path, report: Report) -> None:
    report.evidence.write(folder / EVIDENCE_FILE)
    report.thresholds.write(folder / THRESHOLDS_FILE)
    listings.write_predictions(folder / PREDICTIONS_FILE, report.test)
    listings.write_disagreements(folder / listings.DISAGREEMENTS_FILE, report.worst)
    write_text(folder / REPORT_FILE, report.html())
    write_text(folder / SUMMARY_FILE, summary_text(report.evidence, report.thresholds, report.serving))
