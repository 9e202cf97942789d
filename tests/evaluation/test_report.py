"""A report outlives the moment at which it was written."""

import pytest

from deciderflow.core.formats.thresholds import Thresholds


@pytest.mark.parametrize("name", ["report.html", "report_without_text.html", "summary.txt"])
def test_it_tells_what_the_test_set_showed_and_leaves_the_present_to_status(encoder_weeks, name):
    text = " ".join((encoder_weeks.eval / name).read_text().split())
    assert Thresholds.read(encoder_weeks.eval / "thresholds.json").questions["team"].coverage
    assert "test set certified" in text and "deciderflow status" in text
    assert not any(words in text.lower() for words in ("automate", "next:"))
