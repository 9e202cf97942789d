import numpy as np
import pytest

from deciderflow.core.params.search import SearchParams
from deciderflow.flows.search.judging import Judge
from deciderflow.flows.search.results import search_result
from deciderflow.flows.search.trials import Candidate, Outcome, Trial
from support.simulation import choice, scored_records

RECORDS = scored_records(choice(3), 1000)[0]


def trial(number, weights, wrong, size=1000, latency=5):
    right = ~np.isin(np.arange(size), wrong)
    outcome = Outcome(status="finished", right=right.tolist(), losses=[0.1] * size, latency_ms=latency)
    return Trial(number=number, candidate=Candidate(overrides={}, cost=(False, weights)), outcome=outcome)


CHEAP = trial(1, 10, range(0, 1000, 10))


@pytest.mark.parametrize(
    ("rival", "settings", "best", "why"),
    [
        (trial(2, 99, range(1, 970, 10)), {}, 1, "cannot tell trial 1 from 2"),
        (trial(2, 99, range(0, 800, 10)), {}, 2, "best accuracy"),
        (trial(2, 99, [], latency=50), {"max_latency_ms": 20}, 1, "best accuracy"),
        (trial(2, 10, range(1, 70, 10), size=100), {}, 1, "cannot tell"),
        (trial(2, 5, range(1, 70, 10), size=100), {}, 1, "on the same decisions"),
        (trial(2, 10, [], size=100), {}, 2, "best accuracy"),
        (trial(2, 99, []), {"metric": "loss"}, 1, "best loss"),
    ],
)
def test_a_costlier_or_less_tested_trial_must_lead_clearly(rival, settings, best, why):
    search = SearchParams(**settings)
    result = search_result([rival, CHEAP], [], Judge(RECORDS, search), search.metric, 0, "")
    assert (result.best.number, why in result.why) == (best, True)


def test_a_lead_on_few_rows_counts_for_less_among_many_trials():
    lucky, others = trial(2, 10, range(0, 40, 10), size=100), [trial(n, 10, range(20), size=100) for n in range(3, 9)]
    judge = Judge(RECORDS, SearchParams())
    assert (judge.best([CHEAP, lucky]), judge.best([CHEAP, lucky, *others])) == (lucky, CHEAP)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.rl": [1]}, "Did you mean `train.lr`"),
        ({"data.test_share": [0.1]}, "no key of `model` or `train`"),
        ({"train.lr": {"low": 0, "high": 1}}, "cannot be 0"),
        ({"train.lr": {"low": 1e-3, "high": 1e-4}}, "at most `high`"),
        ({"train.score_test": [True]}, "cannot be searched"),
        ({"model.method": []}, "no values"),
    ],
)
def test_a_space_is_checked(space, message):
    with pytest.raises(ValueError, match=message):
        SearchParams(space=space)
