"""Made-up traffic, of which it is known where the strangers are."""

import numpy as np
import pytest

from deciderflow.core.formats.audit import AnsweredRow
from deciderflow.models.sentences.guard import References
from deciderflow.monitoring.out_of_scope import discounts, stranger_share
from support.simulation import choice

OPTIONS = list("abcdefghijkl")


def guessed(ordinary, strangers=0, familiarity=0.4, trained=(20,) * 12):
    """The strangers are all answered `a`."""
    generator, labels = np.random.default_rng(0), np.repeat(np.arange(len(trained)), trained)
    references = References(
        np.zeros((len(labels), 1)), generator.permutation(np.linspace(0.001, 1, len(labels))), {}, {"q": labels}
    )
    given = [
        (option, generator.random()) for option, count in zip(OPTIONS, ordinary, strict=False) for _ in range(count)
    ]
    given += [("a", familiarity * generator.random()) for _ in range(strangers)]
    rows = [AnsweredRow(state="", answers={"q": (option, 0.9)}, familiarity=each) for option, each in given]
    return stranger_share(rows, references), discounts(rows, "q", choice(OPTIONS[: len(trained)]), references)


def test_the_option_that_strangers_get_is_discounted_most_and_their_share_is_found():
    share, found = guessed([100] * 12, 200)
    assert share == pytest.approx(1 / 7, abs=0.04)
    assert found.pop("a") > 10 * max(found.values(), default=1)


def test_messages_that_the_guard_is_sure_to_hold_back_cost_no_option_anything():
    assert guessed([100] * 12, 200, familiarity=-1)[1] == guessed([100] * 12)[1]
    assert guessed([], 200, familiarity=-1) == (1, {})


@pytest.mark.parametrize(
    ("ordinary", "trained"),
    [([1000, *[100] * 11], [200, *[20] * 11]), ([1400, 200, 150, 150, 100], [50] * 5), ([900, 100], [100, 100])],
)
def test_a_common_option_with_familiar_messages_is_discounted_little(ordinary, trained):
    assert guessed(ordinary, trained=trained)[1].get("a", 1) < 5


def test_options_that_the_traffic_or_the_training_rows_lack():
    _, found = guessed([1], trained=[20, 0, 20])
    assert all(1 < each < 400 for each in found.values())
