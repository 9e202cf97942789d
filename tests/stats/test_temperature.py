import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss

from deciderflow.stats.temperature import Likelihood, fit_temperature


def test_loss_and_accuracy_are_scikit_learns():
    generator = np.random.default_rng(0)
    logits, labels = generator.normal(size=(200, 1, 4)), generator.integers(4, size=200)
    found = Likelihood(zip(logits, np.eye(4)[labels], strict=True))
    assert found.loss(2) == pytest.approx(log_loss(labels, softmax(logits[:, 0] / 2, axis=1), normalize=False))
    assert found.right() == accuracy_score(labels, logits[:, 0].argmax(1), normalize=False)


def test_the_temperature_of_two_options_is_the_inverse_slope_of_a_logistic_regression():
    generator = np.random.default_rng(1)
    logits = 4 * generator.normal(size=(3000, 1, 2))
    labels = (generator.random(3000) < softmax(logits[:, 0] / 3, axis=1)[:, 1]).astype(int)
    slope = LogisticRegression(C=np.inf, fit_intercept=False).fit(np.diff(logits[:, 0]), labels).coef_.item()
    assert fit_temperature(zip(logits, np.eye(2)[labels], strict=True)) == pytest.approx(1 / slope, rel=0.005)
