"""The rates of the libraries' schedulers, against the formulas that the docs give."""

import math

import pytest

from deciderflow.core.params.sections import TrainParams
from deciderflow.training.schedule import rate_shares

STEPS, STEPS_PER_EPOCH = 20, 5


def glide(start, end, done):
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


FORMULAS = {
    "constant": lambda step, warmup: 1,
    "newbob": lambda step, warmup: 1,
    "linear": lambda step, warmup: (STEPS - step) / (STEPS - warmup),
    "cosine": lambda step, warmup: glide(1, 0, (step - warmup) / (STEPS - warmup)),
    "step": lambda step, warmup: 0.5 ** (step // 7.5),
    "exponential": lambda step, warmup: 0.5 ** (step / 7.5),
}


@pytest.mark.parametrize("warmup", [0, 3, STEPS, 150])
@pytest.mark.parametrize("schedule", FORMULAS)
def test_after_a_warm_up_that_never_has_a_rate_of_zero(schedule, warmup):
    params = TrainParams(schedule=schedule, warmup_steps=warmup, decay_epochs=1.5)
    expected = [(step + 1) / warmup if step < warmup else FORMULAS[schedule](step, warmup) for step in range(STEPS)]
    assert rate_shares(params, STEPS_PER_EPOCH, STEPS) == pytest.approx(expected, abs=1e-12)


def test_one_cycle_rises_for_30_percent_of_the_steps_in_place_of_a_warm_up():
    expected = [glide(1 / 25, 1, step / 5) for step in range(5)] + [glide(1, 4e-6, step / 14) for step in range(15)]
    params = TrainParams(schedule="one_cycle", warmup_steps=3)
    assert rate_shares(params, STEPS_PER_EPOCH, STEPS) == pytest.approx(expected, abs=1e-12)
    assert len(rate_shares(params, 1, 1)) == 1
