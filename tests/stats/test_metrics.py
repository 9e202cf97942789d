import numpy as np
import pytest
from sklearn import metrics

from deciderflow.stats.metrics import auroc, macro_f1, mean

WEIGHTS = np.random.default_rng(0).poisson(1, (5, 40))


def test_macro_f1_leaves_out_the_classes_that_a_resample_lacks_as_scikit_learn_does():
    labels, answers = np.random.default_rng(1).integers(30, size=(2, 40))
    answers[::2] = labels[::2]
    expected = [metrics.f1_score(labels.repeat(row), answers.repeat(row), average="macro") for row in WEIGHTS]
    assert macro_f1(WEIGHTS, labels, answers) == pytest.approx(expected)


def test_auroc_with_ties_is_scikit_learns_and_one_class_has_none():
    generator = np.random.default_rng(2)
    scores = generator.integers(5, size=40) / 4
    positive = generator.random(40) < scores
    expected = [metrics.roc_auc_score(positive, scores, sample_weight=row) for row in WEIGHTS]
    assert auroc(WEIGHTS, scores, positive) == pytest.approx(expected)
    assert np.isnan(auroc(WEIGHTS * positive, scores, positive)).all()


def test_a_mean_skips_the_values_that_do_not_apply():
    values = np.where(np.arange(40) % 3, np.arange(40), np.nan)
    assert mean(WEIGHTS, values) == pytest.approx([np.nanmean(values.repeat(row)) for row in WEIGHTS])
