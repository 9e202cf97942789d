"""Whether two samples differ by more than chance, and by enough to matter."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.stats import chi2_contingency, fisher_exact

from deciderflow.core.files import Frozen

LEAST_EXPECTED = 5  # in a cell of the chi-squared test; rarer answers count together


class Shift(Frozen):
    before: float
    now: float
    size: float
    p_value: float


def share_shift(before: Sequence[bool], now: Sequence[bool], *, rise_only: bool = False) -> Shift:
    table = [[sum(each), len(each) - sum(each)] for each in (now, before)]
    old, new = sum(before) / len(before), sum(now) / len(now)
    found = fisher_exact(table, "greater" if rise_only else "two-sided").pvalue
    return Shift(before=old, now=new, size=new - old if rise_only else abs(new - old), p_value=found)


def frequency_shift(before: Sequence[str], now: Sequence[str]) -> tuple[str, Shift]:
    """The answer that moved most, with its shares. The size is the total variation, less what chance would give."""
    names, sizes = sorted({*before, *now}), np.array([len(before), len(now)])
    counts = np.array([[each[name] for name in names] for each in (Counter(before), Counter(now))])
    shares, pooled = counts / sizes[:, None], counts.sum(0) / sizes.sum()
    variation = np.abs(shares[1] - shares[0]).sum() / 2
    by_chance = np.sqrt(2 / math.pi * pooled * (1 - pooled) * (1 / sizes).sum()).sum() / 2
    common = pooled * sizes.min() >= LEAST_EXPECTED
    table = np.column_stack([counts[:, common], counts[:, ~common].sum(1)])
    table, most = table[:, table.any(0)], int(np.abs(shares[1] - shares[0]).argmax())
    return names[most], Shift(
        before=shares[0, most],
        now=shares[1, most],
        size=math.sqrt(max(0, variation**2 - by_chance**2)),
        p_value=chi2_contingency(table).pvalue if table.shape[1] > 1 else 1,
    )
