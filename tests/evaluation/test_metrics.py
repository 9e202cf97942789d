from dataclasses import replace

import numpy as np
import pytest
from decider.metrics import summarize
from sklearn import metrics

from deciderflow.evaluation.metrics import class_results, measurer, question_metrics, result_of
from support.simulation import NOUL, SCORE, choice, scored, scored_records, simulated


def independent_metrics(question, probabilities, labels):
    answers = probabilities.argmax(axis=1)
    upstream = summarize(probabilities, labels, np.full(len(labels), probabilities.shape[1]))
    expected = {name: upstream[name] for name in ("nll", "brier", "ece", "aurc")}
    expected |= {"accuracy": upstream["acc"], "macro_f1": metrics.f1_score(labels, answers, average="macro")}
    if question.type == "noul":
        expected["auroc"] = metrics.roc_auc_score(labels, probabilities[:, 1])
    if question.type == "score":
        expected["mae"] = metrics.mean_absolute_error(labels, probabilities @ np.arange(probabilities.shape[1]))
    return expected


@pytest.mark.parametrize("question", [choice(77), NOUL, SCORE], ids=lambda question: question.type)
def test_metrics_agree_with_decider_and_scikit_learn_on_the_whole_set_and_on_resamples(question):
    test = simulated(question, 200)
    probabilities, labels = np.array(test.probabilities), np.array([case.decision.answer for case in test.cases])
    weights = np.vstack([np.ones(200, dtype=int), np.random.default_rng(0).poisson(1, (2, 200))])
    found = measurer(test.outcomes)(weights)
    for row, copies in enumerate(weights):
        expected = independent_metrics(question, probabilities.repeat(copies, axis=0), labels.repeat(copies))
        assert {name: values[row] for name, values in found.items()} == pytest.approx(expected)


def test_precision_and_recall_agree_with_scikit_learn():
    outcomes = simulated(choice(30), 60).outcomes
    found = class_results(outcomes)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        outcomes.label, outcomes.answer, labels=[result.name for result in found], zero_division=np.nan
    )
    assert np.isnan(precision).any() and np.isnan(recall).any()
    np.testing.assert_allclose(np.array([result.precision for result in found], dtype=float), precision)
    np.testing.assert_allclose(np.array([result.recall for result in found], dtype=float), recall)
    assert [result.labelled for result in found] == list(support)
    assert question_metrics(outcomes, 0).min_recall == np.nanmin(recall)


def test_calibration_shows_as_a_lower_ece_and_nll():
    test = simulated(choice(5), 1500, temperature=3)
    result = result_of(test.outcomes, test.uncalibrated, {})
    assert result.calibrated["ece"].high < result.uncalibrated["ece"].low
    assert result.calibrated["nll"].high < result.uncalibrated["nll"].low


def test_an_unknown_case_is_wrong_but_is_no_class_and_has_no_likelihood():
    records, logits = scored_records(choice(3), 40, spread=20)
    strange = [replace(record, decisions=[replace(record.decisions[0], label="new")]) for record in records]
    known = question_metrics(scored(records, logits).outcomes, 0)
    both = question_metrics(scored(records + strange, logits * 2).outcomes, 0)
    assert (both.n, both.accuracy) == (80, known.accuracy / 2)
    assert (both.nll, both.brier, both.min_recall) == pytest.approx((known.nll, known.brier, known.min_recall))
    none_known = question_metrics(scored(strange, logits).outcomes, 0)
    assert (none_known.accuracy, none_known.nll, none_known.min_recall) == (0, None, None)


@pytest.mark.filterwarnings("error")
def test_one_decision_has_a_wide_interval_and_no_auroc():
    test = simulated(NOUL, 1, spread=50)
    result = result_of(test.outcomes, test.uncalibrated, {"majority": test.outcomes.label})
    assert "auroc" not in result.calibrated
    assert result.calibrated["accuracy"].low < 0.1
