from dataclasses import replace

import numpy as np
import pytest

from deciderflow.core.params.search import SearchParams
from deciderflow.tuning.dry_run import fold_numbers
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.results import search_result
from deciderflow.tuning.trials import FOLDS, Candidate, Outcome, TrialRecord
from support.simulation import choice, scored_records

RECORDS = scored_records(choice(3), 1000)[0]
FOLD_OF = fold_numbers(RECORDS[100:])


def trial(number, weights, wrong, size=1000, latency=5):
    right = ~np.isin(np.arange(size), wrong)
    outcome = Outcome(status="finished", right=right.tolist(), losses=[0.1] * size, latency_ms=latency)
    return TrialRecord(number=number, candidate=Candidate(overrides={}, cost=(False, weights)), outcome=outcome)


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
    result = search_result([rival, CHEAP], [], Judge(RECORDS, FOLD_OF, search), search.metric, 0, "")
    assert (result.best.number, why in result.why) == (best, True)


def test_a_lead_on_few_rows_counts_for_less_among_many_trials():
    lucky, others = trial(2, 10, range(0, 40, 10), size=100), [trial(n, 10, range(20), size=100) for n in range(3, 9)]
    judge = Judge(RECORDS, FOLD_OF, SearchParams())
    assert (judge.best([CHEAP, lucky]), judge.best([CHEAP, lucky, *others])) == (lucky, CHEAP)


def with_folds(found, wrong):
    """`wrong` are places among the 900 training records."""
    right = ~np.isin(np.arange(900), wrong)
    folds = {fold: Outcome(status="finished", right=right[fold == FOLD_OF].tolist()) for fold in range(FOLDS)}
    return found.model_copy(update={"folds": folds})


@pytest.mark.parametrize(
    ("wrong", "best", "why"),
    [
        (range(0, 700, 10), 2, "best accuracy in cross-validation"),
        (range(1, 870, 10), 1, "cannot tell trial 1 from 2"),
        (range(0, 900, 5), 1, "best accuracy in cross-validation"),
    ],
)
def test_folds_settle_a_lead_on_few_rows(wrong, best, why):
    judge, rival = Judge(RECORDS, FOLD_OF, SearchParams()), trial(2, 99, range(1, 70, 10), size=100)
    assert judge.challengers([CHEAP, rival, trial(3, 99, range(20), size=100)], CHEAP) == [rival]
    result = search_result(
        [with_folds(CHEAP, range(0, 900, 10)), with_folds(rival, wrong)], [], judge, "accuracy", 0, ""
    )
    assert (result.best.number, why in result.why) == (best, True)
    assert f"trial 1 has 90.0%, trial 2 has {1 - len(wrong) / 900:.1%}." in list(result.table())[-1]


def test_a_few_rows_do_not_undo_what_the_folds_settled():
    settled = [with_folds(CHEAP, range(0, 900, 10)), with_folds(trial(2, 99, range(1, 70, 10), size=100), [])]
    cheaper = trial(3, 50, range(1, 60, 10), size=100)
    judge = Judge(RECORDS, FOLD_OF, SearchParams())
    assert (judge.best([*settled, cheaper]).number, judge.challengers([cheaper], settled[1])) == (2, [cheaper])


def test_a_group_is_in_one_fold_and_the_folds_are_even():
    folds = fold_numbers([replace(record, group=f"g{n % 200}") for n, record in enumerate(RECORDS)])
    assert ((folds.reshape(5, 200) == folds[:200]).all(), np.bincount(folds).tolist()) == (True, [250] * 4)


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
