from dataclasses import replace

import numpy as np
import pytest
from decider.systemone import combine_isolated
from scipy.special import softmax

from deciderflow.data.records import Decision
from deciderflow.evaluation.calibration import calibrate
from support.simulation import NOUL, SCORE, choice, scored_records


def fitted(*parts, types=()):
    """Each part is a question, its number of decisions, and by how much the model is too sure."""
    decisions, logits = [], []
    for question, rows, temperature in parts:
        records, true_logits = scored_records(question, rows, spread=2)
        decisions += [record.decisions[0] for record in records]
        logits += [row * temperature for row in true_logits]
    return calibrate(decisions, logits, types, min_decisions=30)


def test_each_type_recovers_its_own_temperature():
    found = fitted((choice(3), 1000, 2.5), (choice(20), 1000, 2.5), (NOUL, 2000, 0.5)).by_type
    assert {kind: fit.value for kind, fit in found.items()} == pytest.approx({"choice": 2.5, "noul": 0.5}, rel=0.1)


def test_isolated_levels_are_fitted_through_deciders_own_readout():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(2000, 4, 2))
    truths = [combine_isolated(softmax(row, axis=1)[:, 1])[0] for row in logits]
    decisions = [Decision("q", SCORE, str(generator.choice(4, p=truth))) for truth in truths]
    assert calibrate(decisions, list(3 * logits), (), 30).by_type["score"].value == pytest.approx(3, rel=0.1)


def test_a_type_with_few_decisions_is_pooled_and_says_so():
    found = fitted((choice(3), 500, 3), (NOUL, 29, 1), types=["score"])
    assert [fit.source for fit in found.by_type.values()] == ["own", "pooled", "pooled"]
    assert found.by_type["noul"].value == found.by_type["score"].value == found.pooled > 2
    assert "pooled" in found.by_type["noul"].describe()


def test_too_few_decisions_in_all_stay_at_one():
    found = fitted((choice(3), 15, 5), (NOUL, 14, 5))
    assert {(fit.value, fit.source) for fit in found.by_type.values()} == {(1, "unfitted")}
    assert fitted(types=["noul"]).by_type["noul"].value == 1


def test_a_small_flawless_set_makes_no_certainty_and_unknown_cases_change_nothing():
    decisions, logits = [Decision("q", choice(2), "class_0")] * 30, [np.array([[2.0, 0]])] * 30
    found = calibrate(decisions, logits, (), 30)
    assert 0.95 < softmax(logits[0][0] / found.pooled)[0] < 0.999
    assert calibrate(decisions + [replace(decisions[0], label="new")] * 30, logits * 2, (), 30) == found
