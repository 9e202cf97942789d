"""Score the test set, and write the evidence: metrics, baselines, thresholds and the report."""

import gc
from collections.abc import Collection, Sequence
from pathlib import Path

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
from deciderflow.core.data.records import fixed_questions, open_split
from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.params import Params
from deciderflow.core.params.evidence import EvaluateParams
from deciderflow.core.progress import with_progress
from deciderflow.core.statistics.probabilities import Logits
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Request, Scorer
from deciderflow.models.kinds import KINDS
from deciderflow.stages.evaluate import findings, listings
from deciderflow.stages.evaluate.assessment import Assessment, Scored
from deciderflow.stages.evaluate.fragility import answers_of, measure_fragility
from deciderflow.stages.evaluate.outcomes import Case, cases_of
from deciderflow.stages.evaluate.report import Report
from deciderflow.stages.evaluate.summary import summary_text
from deciderflow.stages.evaluate.tracking import log_results


def run(workspace: Workspace) -> None:
    params = EvaluateInput.read(workspace.inputs("evaluate")).evaluate
    settings = Params.read(workspace.resolved_params)
    training = TrainingRun.of(workspace.train)
    calibration = Calibration.read(workspace.calibration / CALIBRATION_FILE)
    fixed = fixed_questions(workspace).questions
    cases = cases_of(open_split(workspace, "test"))
    _check_targets(params, {*fixed, *(case.decision.id for case in cases)})
    requests: list[Request] = [(case.record.state, case.decision.question) for case in cases]

    kind, model = KINDS[training.model.kind], ModelFolder(workspace.model)
    scorer = kind.open_scorer(model, settings.hardware.device)
    test = _scored(scorer, cases, list(with_progress(scorer.logits(requests), len(cases), "Scoring the test set")))
    validation_logits = read_logits(workspace.calibration / LOGITS_FILE)
    validation = _scored(scorer, cases_of(open_split(workspace, "validation")), validation_logits)
    assessment = Assessment(open_split(workspace, "train"), test, fixed, params)
    thresholds = assessment.thresholds(validation, scorer.precision)
    fragility = measure_fragility(scorer, cases, test.outcomes, assessment.cleared(thresholds), params)

    del scorer
    gc.collect()  # the device may have room for one model only
    scorer = kind.open_untuned(workspace, settings.hardware.device)
    results, pooled = assessment.results(answers_of(scorer, requests, "Scoring it with the untuned model"))
    untested = [name for name in fixed if name not in test.questions]
    evidence = Evidence(
        questions=results,
        pooled=pooled,
        fragility=fragility,
        tfidf_records=assessment.tfidf_records,
        losses=findings.losses(results),
        warnings=list(findings.warnings(fragility, calibration, training.model, training.train, untested)),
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


def _scored(scorer: Scorer, cases: Sequence[Case], logits: Sequence[Logits]) -> Scored:
    return Scored(cases, logits, [scorer.temperature(case.decision.question) for case in cases])


def _write_files(folder: Path, report: Report) -> None:
    report.evidence.write(folder / EVIDENCE_FILE)
    report.thresholds.write(folder / THRESHOLDS_FILE)
    listings.write_predictions(folder / PREDICTIONS_FILE, report.test)
    listings.write_disagreements(folder / listings.DISAGREEMENTS_FILE, report.worst)
    write_text(folder / REPORT_FILE, report.html())
    write_text(folder / SUMMARY_FILE, summary_text(report.evidence, report.thresholds, report.serving))
