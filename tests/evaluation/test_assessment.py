from dataclasses import replace

import numpy as np
import pytest

from deciderflow.core.params.sections import EvaluateParams
from deciderflow.data.records import Decision, Record
from deciderflow.evaluation import assessment, summary
from deciderflow.evaluation.assessment import Assessment
from support.simulation import NOUL, choice, scored, scored_records, simulated


def assess(question, test, *, params=None, **model):
    train, _ = scored_records(question, 1000, seed=1, **model)
    found = Assessment(train, test, {"q": question}, EvaluateParams(**params or {}))
    return found, found.thresholds(simulated(question, 500, seed=2, **model), "float32")


@pytest.mark.parametrize("question", [choice(4), NOUL], ids=lambda question: question.type)
def test_the_shipped_rules_clear_the_decisions_that_were_certified(question):
    test = simulated(question, 2000)
    found, thresholds = assess(question, test)
    cleared, rules = found.cleared(thresholds), thresholds.questions["q"].rules
    assert all(rule.coverage > 0.15 for rule in rules)
    assert cleared.mean() == pytest.approx(found.metrics(thresholds).questions["q"].coverage)
    assert cleared.sum() == sum(rule.cleared for rule in rules)
    assert (cleared & ~test.outcomes.correct).sum() == sum(rule.errors for rule in rules) < 0.05 * cleared.sum()


@pytest.mark.parametrize("question", [choice(2), NOUL], ids=lambda question: question.type)
def test_always_giving_the_answer_that_is_right_97_times_in_100_is_no_automation(question):
    model = {"spread": 0, "bias": np.log([0.97, 0.03])}
    test = simulated(question, 3000, **model)
    assert test.outcomes.correct.mean() > 0.96
    found, thresholds = assess(question, test, **model)
    assert not found.cleared(thresholds).any()
    assert "half that of a constant answer" in thresholds.questions["q"].describe()[-1]


@pytest.mark.parametrize("question", [choice(2), NOUL], ids=lambda question: question.type)
@pytest.mark.parametrize("rare", [0.003, 1e-9])
def test_nor_is_it_on_a_test_set_with_few_other_labels(question, rare):
    model = {"spread": 0, "bias": np.log([0.97, 0.03])}
    records, _ = scored_records(question, 1500, spread=0, bias=np.log([1 - rare, rare]))
    found, thresholds = assess(question, scored(records, [model["bias"][None]] * 1500), **model)
    assert not found.cleared(thresholds).any()
    assert thresholds.questions["q"].coverage == 0
    assert "little better than one constant answer" in thresholds.questions["q"].describe()[-1]


def test_a_model_that_finds_a_rare_yes_has_its_no_certified_and_its_misses_told():
    model = {"spread": 4, "bias": np.array([10, 0])}
    test = simulated(NOUL, 1500, **model)
    found, thresholds = assess(NOUL, test, **model)
    yes, no = thresholds.questions["q"].rules
    assert (yes.threshold, no.comparison) == (None, "<=")
    assert no.coverage > 0.9
    assert 0 < no.missed == found.cleared(thresholds)[test.outcomes.label == "true"].mean() < 0.5


def test_copies_in_one_group_count_once():
    records, logits = scored_records(choice(4), 40, spread=200)
    grouped = [replace(record, group=record.state) for record in records]
    assert assess(choice(4), scored(records * 20, logits * 20), spread=200)[1].questions["q"].coverage == 1
    together = assess(choice(4), scored(grouped * 20, logits * 20), spread=200)[1].questions["q"]
    assert (together.coverage, together.test_rows) == (0, 40)
    assert f"about {together.rules[0].rows_needed} test rows" in together.describe()[0]


def test_a_question_may_have_its_own_target():
    test = simulated(choice(4), 1000)
    usual = assess(choice(4), test)[1].questions["q"]
    lax = assess(choice(4), test, params={"questions": {"q": {"target_error": 0.2}}})[1].questions["q"]
    assert (lax.target_error, lax.confidence) == (0.2, 0.95)
    assert lax.coverage > usual.coverage + 0.2


def test_a_cheap_baseline_that_wins_is_named_first_with_a_remedy():
    question = choice(["apple", "berry", "cherry"])

    def telling(rows, seed):
        records, logits = scored_records(question, rows, spread=1, seed=seed)
        return [replace(record, state={"fruit": record.decisions[0].label}) for record in records], logits

    test = scored(*telling(100, 0))
    train = [*telling(60, 1)[0], *[Record("?", [Decision("q", question, "berry")])] * 30]
    results, pooled = Assessment(train, test, {"q": question}, EvaluateParams()).results(test.outcomes.answer)
    baselines = results["q"].baselines
    assert pooled is None
    assert baselines["tfidf"].accuracy.value == 1
    assert baselines["majority"].accuracy.value == (test.outcomes.label == "berry").mean()
    assert baselines["majority"].accuracy_gain.low > baselines["untuned"].accuracy_gain.value == 0
    [loss] = summary.losses(results)
    assert loss.startswith("TF-IDF") and "(significant)" in loss and "model.base" in loss


def test_many_questions_with_options_that_differ_by_record(monkeypatch):
    monkeypatch.setattr(assessment, "MOST_DETAILED", 2)
    records, logits = [], []
    for index in range(400):
        question = NOUL if index % 7 == 0 else choice([f"{index} {option}" for option in range(2 + index % 5)])
        name = f"rare {index}" if index < 200 else f"common {index % 2}"
        [record], [row] = scored_records(question, 1, spread=100, seed=index, name=name)
        records.append(record)
        logits.append(row)
    test = scored(records, logits)
    found = Assessment([], test, {}, EvaluateParams())
    thresholds = found.thresholds(scored([], []), "float32")
    results, pooled = found.results(test.outcomes.answer)
    assert len(found.metrics(thresholds).questions) == len(thresholds.questions) == 202
    assert list(results) == ["common 0", "common 1"]
    assert (pooled.n, pooled.type, set(pooled.baselines)) == (400, "mixed", {"untuned", "majority"})
    assert [rule.answer for rule in thresholds.questions["common 0"].rules] == ["any", "true", "false"]
