"""Gather all that the report tells of a run's model: its test, its baselines, its fragility and what it forgot."""

import gc
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from deciderflow.core.console import with_progress
from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.calibration import CALIBRATION_FILE, Calibration
from deciderflow.core.formats.data import DataSummary
from deciderflow.core.formats.evidence import (
    Evidence,
    Fragility,
    OtherLayout,
    Reordering,
    Retention,
    Trade,
    UnknownCases,
)
from deciderflow.core.formats.thresholds import SERVED_DECIMALS
from deciderflow.core.formats.training import Steps, TrainingRun, Validations
from deciderflow.core.params.sections import EvaluateParams
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_other_questions, open_split, open_unlabelled
from deciderflow.data.records import fixed_questions
from deciderflow.evaluation import listings, summary
from deciderflow.evaluation.assessment import Assessment, take_test
from deciderflow.evaluation.importance import column_importance
from deciderflow.evaluation.outcomes import Case, Names, Outcomes, Scored, cases_of
from deciderflow.evaluation.report import Report
from deciderflow.models.baseline import fit_baseline
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import KINDS
from deciderflow.models.scorer import Request, Scorer
from deciderflow.stats.bootstrap import Flags, Indices, paired_difference, share

COVERAGES = (0.25, 0.5, 0.75, 1.0)


def gather_evidence(workspace: Workspace, params: EvaluateParams, encoder: Base | None, device: str) -> Report:
    """`encoder` is the base of the frozen encoder among the baselines."""
    training, fixed = TrainingRun.of(workspace.train), fixed_questions(workspace).questions
    calibration = Calibration.read(workspace.calibration / CALIBRATION_FILE)
    cases, others = cases_of(open_split(workspace, "test")), cases_of(open_other_questions(workspace, "retention"))
    _check_targets(params, {*fixed, *(case.decision.id for case in cases)})

    kind, model = KINDS[training.model.kind], ModelFolder(workspace.model)
    scorer = kind.open_scorer(model, device, workspace)
    floor = scorer.guard.floor(params.guard_share) if scorer.guard else None
    test, held_out, assessment, thresholds = take_test(workspace, scorer, params, floor, unguarded_too=model.is_decoder)
    fragility = measure_fragility(scorer, cases, test.outcomes, assessment.cleared(thresholds), params)
    columns = column_importance(scorer, test.cases, test.outcomes, params)
    retained = _right_answers(scorer, others, "the model")

    del scorer
    gc.collect()  # the device may have room for one model only
    scorer = kind.open_untuned(workspace, device)
    untuned = answers_of(scorer, [case.request for case in cases], "Scoring it with the untuned model")
    retention = _retention(others, _right_answers(scorer, others, "the untuned model"), retained)
    del scorer
    frozen, out_of_fold = _encoder_answers(workspace, encoder, assessment, cases, device) or (None, held_out)

    results, pooled = assessment.results(untuned, frozen)
    uncertified = [name for name in results if not thresholds.questions[name].coverage]
    evidence = Evidence(
        questions=results,
        pooled=pooled,
        fragility=fragility,
        tfidf_records=assessment.tfidf_records,
        taught=bool(training.train.teacher),
        retention=retention,
        losses=summary.losses(results),
        trades={name: _trades(held_out.of(name), test.of(name)) for name in uncertified},
        warnings=[
            *summary.ties(results, pooled),
            *summary.stock_call_warnings(fragility, training.model, training.train),
            *summary.other_warnings(fragility, calibration, [name for name in fixed if name not in test.questions]),
        ]
        if cases
        else [],
    )
    return Report(
        test=test,
        metrics=assessment.metrics(thresholds),
        evidence=evidence,
        thresholds=thresholds,
        worst=listings.disagreements(test),
        suspects=listings.suspect_labels(out_of_fold),
        columns=columns,
        calibration=calibration,
        copies=list(summary.copies(DataSummary.read(workspace.data / "summary.json"), cases)),
        serving=kind.serving_calls(model, "out/model"),
        training=training,
        steps=Steps.read(workspace.train / "steps.json").steps,
        validations=Validations.read(workspace.train / "validations.json").validations,
    )


def _check_targets(params: EvaluateParams, asked: Collection[str]) -> None:
    for name in params.questions:
        if name not in asked:
            raise UserError(
                f"params.yaml: evaluate.questions.{name} is no question of the test set. Correct the id or remove it. "
                f"The ids begin: {', '.join(sorted(asked)[:10])}."
            )


def _encoder_answers(
    workspace: Workspace, encoder: Base | None, assessment: Assessment, cases: Sequence[Case], device: str
) -> tuple[Names, Scored] | None:
    """Its answers, with None for a question that differs by record, and its held-out answers to the training rows."""
    fixed = fixed_questions(workspace).questions
    asked = [index for index, case in enumerate(cases) if case.decision.id in fixed]
    training = TrainingRun.of(workspace.train)
    # A teacher is fitted again just as it was, from the vectors that it left.
    records = open_split(workspace, "train") if training.train.teacher else assessment.baseline_records()
    if not (encoder and asked and records):
        return None
    pool = open_unlabelled(workspace) if training.train.teacher else ()
    baseline, learnt, logits = fit_baseline(workspace, encoder, records, pool, training.model.max_state_tokens, device)
    answers = np.full(len(cases), None, object)
    answers[asked] = answers_of(baseline, [cases[index].request for index in asked], "Scoring it with a frozen encoder")
    return answers, Scored(cases_of(learnt), logits, [1] * len(logits))


def measure_fragility(
    scorer: Scorer, cases: Sequence[Case], outcomes: Outcomes, cleared: Flags, params: EvaluateParams
) -> Fragility:
    """How the answers hold up when a client asks in another way, and how many unknown cases clear."""

    def ask(
        scorer: Scorer, pool: Indices, change: Callable[[Question], Question], doing: str
    ) -> tuple[Outcomes, Names]:
        drawn = np.random.default_rng(0).permutation(pool)[: params.fragility_decisions]
        requests = [(cases[index].record.state, change(cases[index].decision.question)) for index in drawn]
        requests = requests[: scorer.affordable(requests, params.fragility_tokens)]
        return outcomes[drawn[: len(requests)]], answers_of(scorer, requests, doing)

    reordering = other_layout = unknown = None
    # A score's levels and a noul's two options have only one order.
    choices = np.flatnonzero(outcomes.type == "choice")
    if params.fragility_decisions and len(choices):
        usual, answers = ask(scorer, choices, reordered, "Asking with the options reordered")
        reordering = Reordering(decisions=len(usual), changed=share(answers != usual.answer, usual.group))
    if params.fragility_decisions and (other := scorer.in_other_layout()):
        usual, answers = ask(other, np.arange(len(cases)), lambda question: question, "Asking in the other layout")
        accuracy = share(answers == usual.label, usual.group)
        other_layout = OtherLayout(decisions=len(usual), accuracy=accuracy, own_accuracy=usual.correct.mean())
    if (strange := ~outcomes.known).any():
        unknown = UnknownCases(decisions=int(strange.sum()), cleared=share(cleared[strange], outcomes.group[strange]))
    return Fragility(reordering=reordering, other_layout=other_layout, unknown=unknown)


def answers_of(scorer: Scorer, requests: Sequence[Request], doing: str) -> Names:
    scored = with_progress(scorer.probabilities(requests), len(requests), doing) if requests else ()
    names = [question.names[found.argmax()] for found, (_, question) in zip(scored, requests, strict=True)]
    return np.array(names, dtype=object)


def reordered(question: Question) -> Question:
    """Rotated by half, so that every option has a new letter and the rows of one question still share a prefix."""
    criteria, half = question.criteria or [], len(question.names) // 2
    options = list(criteria.items()) if isinstance(criteria, dict) else [(name, None) for name in question.names]
    return Question.model_validate({**question.request(), "criteria": dict(options[half:] + options[:half])})


def _right_answers(scorer: Scorer, cases: Sequence[Case], whose: str) -> Flags:
    if not cases:
        return np.zeros(0, bool)
    answers = answers_of(scorer, [case.request for case in cases], f"Scoring data.retention with {whose}")
    return np.array([answer == case.decision.label for answer, case in zip(answers, cases, strict=True)], bool)


def _retention(cases: Sequence[Case], base: Flags, tuned: Flags) -> Retention | None:
    if not cases:
        return None
    gain = paired_difference(tuned, base, [case.group for case in cases])
    return Retention(decisions=len(cases), base=base.mean(), tuned=tuned.mean(), gain=gain)


def _trades(held_out: Outcomes, test: Outcomes) -> list[Trade]:
    """From the test set and the other held-out decisions together, since the test set alone is small."""
    confidence, wrong = np.append(held_out.confidence, test.confidence), ~np.append(held_out.correct, test.correct)
    groups, order = np.append(-1 - held_out.group, test.group), np.argsort(-confidence, kind="stable")
    taken = ((coverage, order[: math.ceil(coverage * len(order))]) for coverage in COVERAGES)
    return [
        Trade(
            coverage=coverage,
            min_probability=round(confidence[rows[-1]], SERVED_DECIMALS),
            error=share(wrong[rows], groups[rows]),
        )
        for coverage, rows in taken
    ]
