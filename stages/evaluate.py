"""Score the test set, and write the evidence: metrics, baselines, thresholds and the report."""

import gc
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.formats.calibration import CALIBRATION_FILE, Calibration
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.evidence import (
    EVIDENCE_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    TEXTLESS_REPORT_FILE,
    Evidence,
)
from deciderflow.core.formats.inputs import EvaluateInput
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE
from deciderflow.core.formats.training import Steps, TrainingRun, Validations
from deciderflow.core.params import Params
from deciderflow.core.params.release import EvaluateParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_other_questions, open_split, open_unlabelled
from deciderflow.data.records import fixed_questions
from deciderflow.evaluation import findings, listings
from deciderflow.evaluation.assessment import Assessment, Scored, take_test
from deciderflow.evaluation.outcomes import Case, Names, cases_of
from deciderflow.evaluation.report import Report
from deciderflow.evaluation.robustness import answers_of, measure_fragility, retention_of, right_answers
from deciderflow.evaluation.summary import estimated_trades, summary_text
from deciderflow.evaluation.tracking import log_results
from deciderflow.models.baseline import fit_baseline
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import KINDS
from deciderflow.models.scorer import Request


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
    test, held_out, assessment, thresholds = take_test(workspace, scorer, params, floor, unguarded_too=model.is_decoder)
    fragility = measure_fragility(scorer, cases, test.outcomes, assessment.cleared(thresholds), params)
    others = cases_of(open_other_questions(workspace, "retention"))
    retained = right_answers(scorer, others, "the model")

    del scorer
    gc.collect()  # the device may have room for one model only
    scorer = kind.open_untuned(workspace, device)
    untuned = answers_of(scorer, requests, "Scoring it with the untuned model")
    retention = retention_of(others, right_answers(scorer, others, "the untuned model"), retained)
    del scorer
    encoder, out_of_fold = _encoder_answers(workspace, inputs, assessment, cases, device) or (None, held_out)
    results, pooled = assessment.results(untuned, encoder)
    uncertified = [name for name in results if not thresholds.questions[name].coverage]
    untested = [name for name in fixed if name not in test.questions]
    evidence = Evidence(
        questions=results,
        pooled=pooled,
        fragility=fragility,
        tfidf_records=assessment.tfidf_records,
        taught=bool(training.train.teacher),
        retention=retention,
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
        suspects=listings.suspect_labels(out_of_fold),
        calibration=calibration,
        copies=list(findings.copies(DataSummary.read(workspace.data / "summary.json"), cases)),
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


def _encoder_answers(
    workspace: Workspace, inputs: EvaluateInput, assessment: Assessment, cases: Sequence[Case], device: str
) -> tuple[Names, Scored] | None:
    """Its answers, with None for a question that differs by record, and its held-out answers to the training rows."""
    fixed = fixed_questions(workspace).questions
    asked = [index for index, case in enumerate(cases) if case.decision.id in fixed]
    training = TrainingRun.of(workspace.train)
    # A teacher is fitted again just as it was, from the vectors that it left.
    records = open_split(workspace, "train") if training.train.teacher else assessment.baseline_records()
    if not (inputs.encoder and asked and records):
        return None
    pool = open_unlabelled(workspace) if training.train.teacher else ()
    baseline, learnt, logits = fit_baseline(
        workspace, inputs.encoder, records, pool, training.model.max_state_tokens, device
    )
    answers = np.full(len(cases), None, object)
    requests = [(cases[index].record.state, cases[index].decision.question) for index in asked]
    answers[asked] = answers_of(baseline, requests, "Scoring it with a frozen encoder")
    return answers, Scored(cases_of(learnt), logits, [1] * len(logits))


def _write_files(folder: Path, report: Report) -> None:
    report.evidence.write(folder / EVIDENCE_FILE)
    report.thresholds.write(folder / THRESHOLDS_FILE)
    listings.write_predictions(folder / PREDICTIONS_FILE, report.test)
    listings.write_disagreements(folder / listings.DISAGREEMENTS_FILE, report.worst)
    listings.write_disagreements(folder / listings.SUSPECTS_FILE, report.suspects)
    write_text(folder / REPORT_FILE, report.html())
    write_text(folder / TEXTLESS_REPORT_FILE, report.html(with_text=False))
    write_text(folder / SUMMARY_FILE, summary_text(report.evidence, report.thresholds, report.copies))
