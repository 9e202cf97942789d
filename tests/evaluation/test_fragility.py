from dataclasses import replace

import numpy as np
import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.calibration import Calibration
from deciderflow.core.params.sections import EvaluateParams, ModelParams, TrainParams
from deciderflow.data.records import Decision, Record
from deciderflow.evaluation.evidence import answers_of, measure_fragility, reordered
from deciderflow.evaluation.outcomes import Outcomes, cases_of
from deciderflow.evaluation.summary import other_warnings, stock_call_warnings
from deciderflow.models.decoder.network.tree import build_tree
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import ModelFolder
from deciderflow.models.scorer import Scorer
from support.simulation import choice

QUESTION = choice({"one": "the first", "two": None, "three": {"is": 3}})


@pytest.fixture(scope="module")
def scorer(tiny_base):
    return DecoderScorer(ModelFolder(tiny_base), "cpu", Conventions(layout="schema_first"))


def test_reordering_gives_every_option_a_new_letter_and_keeps_its_description():
    other = reordered(QUESTION)
    assert other.criteria == QUESTION.criteria
    assert all(old != new for old, new in zip(QUESTION.names, other.names, strict=True))
    assert reordered(choice(2)).names == ["class_1", "class_0"]


@pytest.mark.parametrize("layout", ["state_first", "schema_first"])
def test_the_sample_is_the_largest_that_fits_the_tokens_computed(scorer, layout):
    scorer = scorer if layout == "schema_first" else scorer.in_other_layout()
    requests = [(f"{index * 7919} parcels", choice(20)) for index in range(200)]
    rows = [scorer.builder.rows(*request)[0].tokens for request in requests]
    count = scorer.affordable(requests, 1000)
    assert len(build_tree(rows[:count]).tokens) <= 1000 < len(build_tree(rows[: count + 1]).tokens)
    assert scorer.affordable(requests, 1) == 1


def test_a_model_that_always_says_one_letter_is_found_fragile(scorer, monkeypatch):
    def probabilities(self, requests):
        letter = 0 if self.builder.conventions.layout == "schema_first" else 1
        return (np.eye(3)[letter] for _ in requests)

    monkeypatch.setattr(Scorer, "probabilities", probabilities)
    decision = Decision("q", QUESTION, "one")
    cases = cases_of([Record("a", [decision])] * 36 + [Record("b", [replace(decision, label="new")])] * 4)
    outcomes = Outcomes.of(cases, scorer.probabilities(cases))
    found = measure_fragility(scorer, cases, outcomes, np.arange(40) < 39, EvaluateParams())
    assert (found.reordering.changed.value, found.unknown.cleared.value) == (1, 0.75)
    assert (found.other_layout.own_accuracy, found.other_layout.accuracy.value) == (0.9, 0)

    def warned(label_rows, shuffled):
        model, train = ModelParams(layout="schema_first", label_rows=label_rows), TrainParams(shuffle_options=shuffled)
        return list(stock_call_warnings(found, model, train))

    order, layout = warned("probe", shuffled=False)
    [unknown] = other_warnings(found, Calibration(pooled=1, by_type={}), [])
    assert order.endswith("order, or train with model.label_rows=keep and train.shuffle_options=true.")
    assert warned("keep", shuffled=False)[0].endswith("order, or train with train.shuffle_options=true.")
    assert warned("keep", shuffled=True)[0].endswith("in their trained order.")
    assert "100% of 40" in order and "75%" in unknown
    assert 'layout="schema_first"' in layout and "use_graphs=False" in layout
    few = measure_fragility(scorer, cases, outcomes, np.zeros(40, dtype=bool), EvaluateParams(fragility_decisions=5))
    assert few.reordering.decisions == few.other_layout.decisions == 5


def test_outputs_that_overflow_are_refused_and_never_become_metrics(tiny_base):
    broken = DecoderScorer(ModelFolder(tiny_base), "cpu", Conventions())
    broken.network.language_model.model.norm.weight.data.fill_(np.inf)
    with pytest.raises(UserError, match="overflow"):
        answers_of(broken, [("a", QUESTION)], "Scoring")
