"""Made-up traffic, of which it is known where the out-of-scope messages are."""

import numpy as np
import pytest

from deciderflow.core.formats.audit import AnsweredRow
from deciderflow.models.sentences.guard import References
from deciderflow.monitoring.planning import discounts
from deciderflow.stats.shifts import out_of_scope_share
from support.simulation import choice

OPTIONS = list("abcdefghijkl")


def guessed(ordinary, out_of_scope=0, familiarity=0.4, trained=(20,) * 12):
    """Those out of scope are all answered `a`."""
    generator, labels = np.random.default_rng(0), np.repeat(np.arange(len(trained)), trained)
    references = References(
        np.zeros((len(labels), 1)), generator.permutation(np.linspace(0.001, 1, len(labels))), {}, {"q": labels}
    )
    given = [
        (option, generator.random()) for option, count in zip(OPTIONS, ordinary, strict=False) for _ in range(count)
    ]
    given += [("a", familiarity * generator.random()) for _ in range(out_of_scope)]
    rows = [AnsweredRow(state="", answers={"q": (option, 0.9)}, familiarity=found) for option, found in given]
    share = out_of_scope_share([row.familiarity for row in rows], references.usual)
    return share, discounts(rows, "q", choice(OPTIONS[: len(trained)]), references)


def test_the_option_that_out_of_scope_messages_get_is_discounted_most_and_their_share_is_found():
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


def test_an_option_that_the_traffic_lacks_costs_nothing():
    assert guessed([100, 100, 0], trained=[20, 20, 20])[1] == {}


def test_an_option_that_the_training_rows_lack_is_discounted_and_more_so_if_its_messages_are_unfamiliar():
    familiar, unfamiliar = (guessed([usual, 100, 100], 100 - usual, trained=[0, 20, 20])[1] for usual in (100, 0))
    assert list(familiar) == list(unfamiliar) == ["a"]
    assert 10 * familiar["a"] < unfamiliar["a"] < 400
