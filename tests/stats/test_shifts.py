import numpy as np
import pytest
from scipy import stats

from deciderflow.stats.shifts import frequency_shift, overlap_p_value, rank_drops, share_shift


def answers(generator, rows, shares):
    return list(map(str, generator.choice(len(shares), rows, p=shares / shares.sum())))


def test_chance_among_many_answers_has_no_size_and_a_real_shift_has():
    generator, even = np.random.default_rng(0), np.ones(77)
    same = [frequency_shift(answers(generator, 1000, even), answers(generator, 1000, even))[1] for _ in range(40)]
    assert np.median([shift.size for shift in same]) < 0.03 and np.mean([shift.p_value < 0.05 for shift in same]) < 0.15
    name, moved = frequency_shift(answers(generator, 3000, even), answers(generator, 3000, np.append(20, even[1:])))
    assert name == "0" and 0.15 < moved.size < 0.25 and moved.p_value < 1e-9


def test_rare_answers_share_a_cell_of_the_chi_squared_test():
    name, shift = frequency_shift(np.repeat(list("abc"), [60, 37, 3]), np.repeat(list("abd"), [35, 61, 4]))
    assert (name, shift.before, shift.now) == ("a", 0.6, 0.35)
    assert shift.p_value == pytest.approx(stats.chi2_contingency([[60, 37, 3], [35, 61, 4]]).pvalue)


def test_a_fall_is_no_rise():
    before, now = np.arange(100) < 30, np.arange(80) < 4
    assert share_shift(before, now) == pytest.approx((0.3, 0.05, 0.25, stats.fisher_exact([[30, 70], [4, 76]]).pvalue))
    fall = share_shift(before, now, rise_only=True)
    assert (fall.size, fall.p_value) == pytest.approx((-0.25, stats.hypergeom.sf(3, 180, 34, 80)))


@pytest.mark.parametrize("picked", [0, 3, 30])
def test_an_overlap_is_judged_as_by_fishers_one_sided_test(picked):
    wrong, learnt = np.arange(100) < 6, np.arange(100) < picked
    table = stats.contingency.crosstab(wrong, learnt, levels=[[True, False]] * 2).count
    assert overlap_p_value(wrong, learnt) == pytest.approx(stats.fisher_exact(table, "greater").pvalue)


def test_the_mean_drop_in_rank_is_mann_and_whitneys_statistic():
    generator = np.random.default_rng(0)
    values, usual = generator.normal(-1, size=50), generator.normal(size=80)
    assert rank_drops(values, usual).mean() == pytest.approx(0.5 - stats.mannwhitneyu(values, usual).statistic / 4000)
