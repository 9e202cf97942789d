import re

import pytest
from decider.systemone import format_answer, render_question

from deciderflow.core.formats.thresholds import QuestionThresholds, Rule, Thresholds, discounted
from support import CHECKOUT
from support.simulation import NOUL, choice


def thresholds(asked, *rules):
    counts = {"max_error": 0.05, "coverage": 0.4, "cleared": 80, "errors": 0, "least_rows": 59}
    keys = ("answer", "field", "comparison", "threshold")
    made = [Rule(**dict(zip(keys, rule, strict=True)), **counts, missed=None, rows_needed=None) for rule in rules]
    question = QuestionThresholds(
        asked=asked, target_error=0.05, confidence=0.95, test_rows=200, labelled_rows=1000, rules=made
    )
    return Thresholds(precision="float32", questions={"q": question})


def test_a_probability_is_compared_as_decider_rounds_it():
    found = thresholds(choice(2), ("any", "x_p_max", ">=", 0.9))
    assert found.clears("q", choice(2), [0.10004, 0.89996])
    assert not found.clears("q", choice(2), [0.10006, 0.89994])


def test_yes_and_no_clear_apart():
    found = thresholds(NOUL, ("true", "noul", ">=", None), ("false", "noul", "<=", 0.2))
    assert [found.clears("q", NOUL, [1 - yes, yes]) for yes in (0.2, 0.21, 1)] == [True, False, False]


def test_another_question_or_order_of_options_never_clears(tmp_path):
    thresholds(choice(["b", "a"]), ("any", "x_p_max", ">=", 0.5)).write(tmp_path / "thresholds.json")
    found = Thresholds.read(tmp_path / "thresholds.json")
    assert found.clears("q", choice(["b", "a"]), [1, 0])
    assert not found.clears("q", choice(["a", "b"]), [1, 0])
    assert not found.clears("other", choice(["b", "a"]), [1, 0])


@pytest.mark.parametrize(("rows", "advice"), [(40, "59 test rows, or 300 labelled rows"), (79, "errs too often")])
def test_more_rows_are_advised_only_where_there_are_too_few(rows, advice):
    question = thresholds(None, ("any", "x_p_max", ">=", None)).questions["q"]
    [sentence] = question.model_copy(update={"test_rows": rows, "labelled_rows": 5 * rows}).describe()
    assert advice in sentence


@pytest.mark.parametrize(
    ("question", "rules"),
    [
        (choice(2), [("any", "x_p_max", ">=", 0.9)]),
        (NOUL, [("true", "noul", ">=", 0.9), ("false", "noul", "<=", 0.1)]),
    ],
)
def test_the_manuals_function_on_deciders_answers_agrees(question, rules, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, scope = thresholds(question, *rules), {}
    found.write(tmp_path / "out/eval/thresholds.json")
    exec(re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/guides/serving.md").read_text(), re.DOTALL)[1], scope)
    for second, clears in [(0.10004, True), (0.10006, False), (0.5, False), (0.89996, True)]:
        answer = format_answer(render_question(question.request()), [1 - second, second])
        assert scope["automate"]("q", answer) == found.clears("q", question, [1 - second, second]) == clears


def test_a_discount_raises_the_threshold_of_its_own_option_alone():
    question = choice(["a", "b"])
    found = thresholds(question, ("any", "x_p_max", ">=", 0.9))
    rules = found.questions["q"].rules
    rules[0] = rules[0].model_copy(update={"discounts": {"b": 11}})
    # Odds of 9 become odds of 99.
    assert [found.clears("q", question, [1 - b, b]) for b in (0.1, 0.9, 0.9899, 0.99, 1)] == [
        True, False, False, True, True
    ]  # fmt: skip
    assert "surer of 1 option that" in found.describe()[0]


def test_no_discount_leaves_every_served_probability_as_it_is():
    assert all(discounted(step / 10_000, 1) == step / 10_000 for step in range(10_001))
