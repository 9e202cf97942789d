"""Single options' limits on a test set, with made-up models whose truth is known."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import CANDIDATES, Limits, Thresholds
from deciderflow.core.formats.versions import Version, Withdrawal, without_refuted
from deciderflow.core.params import Params
from deciderflow.core.questions import Question
from deciderflow.evaluation.certification import Labelled
from deciderflow.evaluation.options import given_limits, option_results
from deciderflow.stats.bootstrap import proportion
from deciderflow.stats.risk_control import Answers, Misses, certify
from support.simulation import NOUL, SCORE, choice, simulated

LEVEL = Question(type="score", instructions="How much?", criteria=["low", "mid", "high"])
TEAM = choice(["fraud", "billing", "any"])


def certified(question, test, **limits):
    labelled = Labelled(simulated(question, 500, seed=2).outcomes, test.outcomes, None, Counter(test.outcomes.label))
    return Thresholds(precision="", questions={"q": labelled.certificate(question, 0.1, 0.95, limits)})


@pytest.mark.parametrize(("question", "option"), [(TEAM, "fraud"), (TEAM, "any"), (NOUL, "true"), (LEVEL, "2")])
def test_what_clears_is_within_the_limits_and_is_what_is_shown(question, option):
    test, limits = simulated(question, 3000), Limits(target_error=0.05, max_missed=0.03)
    answers, labels, found = test.outcomes.answer, test.outcomes.label, []
    for thresholds in (certified(question, test), certified(question, test, **{option: limits})):
        stored = Thresholds.model_validate_json(thresholds.to_json())
        clears = np.array([stored.clears("q", question, row) for row in test.probabilities])
        shown = option_results(stored.questions["q"])[question.label_of(option)]
        named, true, errs = clears & (answers == option), labels == option, clears & (answers != labels)
        assert (shown.cleared, shown.wrong) == (named.sum(), (named & errs).sum())
        assert (shown.labelled, shown.missed) == (true.sum(), (true & errs).sum())
        assert clears.mean() == pytest.approx(stored.questions["q"].coverage) and clears.mean() > 0.2
        found.append(shown)
    assert found[0].error.value > 0.05 > found[1].error.value and found[1].unproven is None
    assert found[0].missed_share.value > 0.03 > found[1].missed_share.value


def test_a_threshold_that_misses_too_much_is_certified_no_more_often_than_the_risk():
    chance, broken = np.random.default_rng(0), 0
    sure = Answers(np.full(300, 0.99995), np.ones(300, bool), 300)
    for _ in range(400):  # a tenth of the true messages is missed, each with a confidence drawn evenly
        misses = Misses(chance.random(150) * (chance.random(150) < 0.1), 0.05)
        threshold = certify(CANDIDATES, sure, sure, 0.05, 0.05, misses=[misses]).threshold
        broken += 0.1 * (1 - (threshold or 1)) > 0.05
    assert 0 < broken <= 0.05 * 400


def test_with_too_few_labels_the_doubtful_answers_go_to_a_person_and_it_says_how_many_it_takes():
    test = simulated(TEAM, 600)
    own = certified(TEAM, test, fraud=Limits(target_error=0.01))
    clears = np.array([own.clears("q", TEAM, row) for row in test.probabilities])
    assert set(test.outcomes.answer[clears]) == {"billing", "any"}
    assert 0.99**368 <= 0.025 < 0.99**367 and "368 such answers" in option_results(own.questions["q"])["fraud"].unproven

    question = certified(TEAM, test, fraud=Limits(max_missed=0.01)).questions["q"]
    assert question.coverage == 0 and 0.99**299 <= 0.05 < 0.99**298
    assert (
        f"299 of them with none missed, and there are {sum(test.outcomes.label == 'fraud')}" in question.describe()[-1]
    )


def test_a_change_of_limits_brings_no_refuted_answer_back():
    test, version = simulated(TEAM, 1500), Version(number=1, mlflow_run="", model_hash="", thresholds_hash="")
    plain, split = certified(TEAM, test), certified(TEAM, test, fraud=Limits(target_error=0.08))

    def left(thresholds, side, refuted):
        gone = Withdrawal.of(("q", side), 1, 1, version, refuted, of_champion=True)
        return [side for (_, side), rule in without_refuted(thresholds, [gone]).rules.items() if rule.threshold]

    assert left(split, "any", plain) == left(plain, "option:fraud", split) == []
    assert (left(split, "any", split), left(split, "option:fraud", split)) == (["option:fraud"], ["any"])


def test_an_option_is_named_as_its_labels_are_and_an_unknown_name_is_an_error(tmp_path):
    asked = {"team": TEAM, "urgent": NOUL, "size": SCORE}

    def read(**options):
        targets = {id: {"options": {name: {"max_missed": 0.1} for name in names}} for id, names in options.items()}
        params = Params.model_validate({"data": {"train": "rows.jsonl"}, "evaluate": {"questions": targets}})
        return {id: list(limits) for id, limits in given_limits(tmp_path, params, asked).items()}

    assert read(team=["Fraud"], urgent=["yes"], size=["much"]) == {"team": ["fraud"], "urgent": ["true"], "size": ["2"]}
    assert read(urgent=[False]) == {"urgent": ["false"]}
    for options, message in [
        ({"team": ["frod"]}, "nearest is 'fraud'"),
        ({"team": ["fraud", "FRAUD"]}, "twice"),
        ({"teams": ["fraud"]}, "'teams' is none"),
    ]:
        with pytest.raises(UserError, match=message):
            read(**options)


@pytest.mark.parametrize(("count", "total"), [(0, 5), (4, 79), (9, 9)])
def test_an_interval_is_wilsons(count, total):
    found, expected = proportion(count, total), binomtest(count, total).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-4)
