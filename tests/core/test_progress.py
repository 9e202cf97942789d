import logging
from itertools import count

from deciderflow.core.console import with_progress


def test_a_line_is_logged_every_twenty_seconds(caplog):
    caplog.set_level(logging.INFO)
    assert list(with_progress(range(6), 6, "Scoring", count(step=10).__next__)) == list(range(6))
    assert caplog.messages == ["Scoring: 6 decisions", "Scoring: 2 of 6", "Scoring: 4 of 6"]
