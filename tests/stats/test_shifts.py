import numpy as np

from deciderflow.stats.shifts import frequency_shift, share_shift


def answers(generator, rows, shares):
    return list(map(str, generator.choice(len(shares), rows, p=shares / shares.sum())))


def test_chance_among_many_answers_has_no_size_and_a_real_shift_has():
    generator, even = np.random.default_rng(0), np.ones(77)
    same = [frequency_shift(answers(generator, 1000, even), answers(generator, 1000, even))[1] for _ in range(40)]
    assert np.median([each.size for each in same]) < 0.03 and np.mean([each.p_value < 0.05 for each in same]) < 0.15
    name, moved = frequency_shift(answers(generator, 3000, even), answers(generator, 3000, np.append(20, even[1:])))
    assert name == "0" and 0.15 < moved.size < 0.25 and moved.p_value < 1e-9


def test_a_fall_is_no_rise():
    before, now = [True] * 30 + [False] * 70, [True] * 5 + [False] * 95
    assert share_shift(before, now).p_value < 1e-4 and share_shift(before, now, rise_only=True).p_value > 0.99
