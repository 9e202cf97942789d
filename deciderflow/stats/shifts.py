"""How one sample differs from another: by more than chance, by enough to matter, and by out-of-scope messages."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.special import softmax

from deciderflow.stats.bootstrap import Flags, Values

Options = NDArray[np.intp]  # by their places, or -1 for none

LEAST_EXPECTED = 5  # in a cell of the chi-squared test; rarer answers count together

OUT_OF_SCOPE_DROP = 0.3  # ordinary messages rank evenly among the usual ones, and those out of scope this much lower
RANK_SPREAD = 0.1  # between options with no out-of-scope messages, beyond what their training rows foretell
RANK_ROWS = 7  # an option's training rows foretell half of its rank when there are this many
SHIFT_SPREAD, SHIFT_OPTIONS = 0.5, 3  # of the options' log frequencies, until more than this many show their own
SHIFT_TAILS = 4  # degrees of freedom: one option may simply be asked for far more
CONCENTRATION = 2  # out-of-scope messages come in kinds, and each kind lands on an option or two
SHARES = np.linspace(0, 0.9, 19)


class Shift(NamedTuple):
    before: float
    now: float
    size: float
    p_value: float


def share_shift(before: ArrayLike, now: ArrayLike, *, rise_only: bool = False) -> Shift:
    """Of the share of true flags, by Fisher's exact test."""
    table = np.array([np.bincount(np.asarray(flags, int), minlength=2)[::-1] for flags in (now, before)])
    new, old = (table[:, 0] / table.sum(1)).tolist()
    p_value = stats.fisher_exact(table, "greater" if rise_only else "two-sided").pvalue
    return Shift(old, new, new - old if rise_only else abs(new - old), p_value)


def frequency_shift(before: ArrayLike, now: ArrayLike) -> tuple[str, Shift]:
    """The answer that moved most, with its shares. The size is the total variation, less what chance would give."""
    names, sizes = np.union1d(before, now), np.array([np.size(before), np.size(now)])
    counts = np.array([np.bincount(np.searchsorted(names, sample), minlength=len(names)) for sample in (before, now)])
    shares, pooled = counts / sizes[:, None], counts.sum(0) / sizes.sum()
    moves = np.abs(shares[1] - shares[0])
    by_chance = np.sqrt(2 / math.pi * pooled * (1 - pooled) * (1 / sizes).sum()).sum() / 2
    size = math.sqrt(max(0, (moves.sum() / 2) ** 2 - by_chance**2))
    common = pooled * sizes.min() >= LEAST_EXPECTED
    table = np.column_stack([counts[:, common], counts[:, ~common].sum(1)])
    table, most = table[:, table.any(0)], moves.argmax()
    p_value = stats.chi2_contingency(table).pvalue if table.shape[1] > 1 else 1
    return str(names[most]), Shift(shares[0, most], shares[1, most], size, p_value)


def overlap_p_value(first: Flags, second: Flags) -> float:
    """The chance that so many rows have both flags, if the two have nothing to do with each other."""
    return float(stats.hypergeom.sf((first & second).sum() - 1, len(first), first.sum(), second.sum()))


def rank_drops(values: ArrayLike, usual: ArrayLike) -> Values:
    """How far each ranks below the middle of the usual ones, from -0.5 to 0.5."""
    return np.asarray(0.5 - np.searchsorted(np.sort(usual), values) / np.size(usual))


def out_of_scope_share(familiarity: ArrayLike, usual: ArrayLike) -> float:
    """A guess, from how far the messages are less familiar than the `usual` ones."""
    return float(np.clip(rank_drops(familiarity, usual).mean() / OUT_OF_SCOPE_DROP, 0, 1)) if np.size(usual) else 0


def out_of_scope_by_option(
    answers: Options, familiarity: ArrayLike, labels: Options, usual: ArrayLike, options: int
) -> Values:
    """Posterior mean shares. Such messages make an answer's rows less familiar, and it commoner than in training.

    `labels` are those of the training rows, of which the first have the `usual` familiarities.
    """

    def totals(places: Options, weights: Values | None = None) -> Values:
        return np.bincount(places + 1, weights, options + 1)[1:].astype(float)

    given, held_out = totals(answers), labels[: np.size(usual)]
    drop = totals(answers, rank_drops(familiarity, usual)) / given.clip(1)
    drop -= totals(held_out, rank_drops(usual, usual)) / (totals(held_out) + RANK_ROWS)
    excess = np.log((given + 1) / (totals(labels) + 1))
    excess -= np.median(excess)
    # Where every option's frequency has moved, one option's says little.
    variances = [stats.median_abs_deviation(excess, scale="normal") ** 2, SHIFT_SPREAD**2]
    excess_spread = np.sqrt(np.average(variances, weights=[options, SHIFT_OPTIONS]))
    drop_spread = np.sqrt(RANK_SPREAD**2 + 1 / 12 / given.clip(1))
    overall = np.clip(out_of_scope_share(familiarity, usual), 0.02, SHARES[-1])
    edges = [0, *(SHARES[1:] + SHARES[:-1]) / 2, 1]
    belief = (
        np.log(np.diff(stats.beta.cdf(edges, CONCENTRATION * overall, CONCENTRATION * (1 - overall))))
        + stats.norm.logpdf(drop[:, None], OUT_OF_SCOPE_DROP * SHARES, drop_spread[:, None])
        + stats.t.logpdf(excess[:, None], SHIFT_TAILS, -np.log1p(-SHARES), excess_spread)
    )
    return np.asarray(softmax(belief, axis=1) @ SHARES)
