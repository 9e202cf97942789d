"""How much of the traffic fits no option, and which answers it gets, judged with no labels.

These are guesses. They order the answers for an audit, whose labels alone decide what is certified.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import softmax

from deciderflow.core.formats.audit import AnsweredRow
from deciderflow.core.questions import Question
from deciderflow.models.sentences.guard import References
from deciderflow.models.sentences.vectors import Matrix
from deciderflow.stats.bootstrap import Values

STRANGER_DROP = 0.3  # ordinary messages rank evenly among the usual ones, and strangers this much lower
RANK_SPREAD = 0.1  # between options with no strangers, beyond what their training rows foretell
RANK_ROWS = 7  # an option's training rows foretell half of its rank when there are this many
SHIFT_SPREAD, SHIFT_OPTIONS = 0.5, 3  # of the options' log frequencies, until more than this many show their own
SHIFT_TAILS = 4  # degrees of freedom: one option may simply be asked for far more
CONCENTRATION = 2  # strangers come in kinds, and each kind lands on an option or two
SHARES = np.linspace(0, 0.9, 19)
COST = 20  # a share s of strangers divides an option's odds by (1 + COST * s) squared
LEAST_DISCOUNT = 1.5


def stranger_share(rows: Sequence[AnsweredRow], references: References) -> float:
    if not len(references.usual):
        return 0
    return float(np.clip(_drops([row.familiarity for row in rows], references.usual).mean() / STRANGER_DROP, 0, 1))


def discounts(rows: Sequence[AnsweredRow], name: str, question: Question, references: References) -> dict[str, float]:
    """What to divide the odds by, for the options that hold more strangers than most do."""
    # The guard holds back what is less familiar than any usual row, so that need cost an option nothing.
    least = references.usual.min(initial=np.inf)
    if name not in references.answers or not (rows := [row for row in rows if row.familiarity >= least]):
        return {}
    found = (1 + COST * _shares_by_option(rows, name, question, references)) ** 2
    found /= np.quantile(found, 0.5, method="lower")
    return {
        option: round(each, 1)
        for option, each in zip(question.names, found.tolist(), strict=True)
        if each >= LEAST_DISCOUNT
    }


def _shares_by_option(rows: Sequence[AnsweredRow], name: str, question: Question, references: References) -> Values:
    """Posterior means. Strangers make an answer's messages less familiar, and the answer commoner than in training."""
    places, size = {option: place for place, option in enumerate(question.names)}, len(question.names)
    answers, labels = np.array([places[row.answers[name][0]] for row in rows]), references.answers[name]

    def totals(options: NDArray[np.intp], weights: Values | None = None) -> Values:
        # UNKNOWN falls in the first bin.
        return np.bincount(options + 1, weights, size + 1)[1:].astype(float)

    given, usual = totals(answers), references.usual
    held_out = labels[: len(usual)]
    drop = totals(answers, _drops([row.familiarity for row in rows], usual)) / given.clip(1)
    drop -= totals(held_out, _drops(usual.tolist(), usual)) / (totals(held_out) + RANK_ROWS)
    excess = np.log((given + 1) / (totals(labels) + 1))
    excess -= np.median(excess)
    # Where every option's frequency has moved, one option's says little.
    spread = np.sqrt(
        np.average(
            [stats.median_abs_deviation(excess, scale="normal") ** 2, SHIFT_SPREAD**2], weights=[size, SHIFT_OPTIONS]
        )
    )
    overall = np.clip(stranger_share(rows, references), 0.02, SHARES[-1])
    edges = [0, *(SHARES[1:] + SHARES[:-1]) / 2, 1]
    belief = (
        np.log(np.diff(stats.beta.cdf(edges, CONCENTRATION * overall, CONCENTRATION * (1 - overall))))
        + stats.norm.logpdf(
            drop[:, None], STRANGER_DROP * SHARES, np.sqrt(RANK_SPREAD**2 + 1 / 12 / given.clip(1))[:, None]
        )
        + stats.t.logpdf(excess[:, None], SHIFT_TAILS, -np.log1p(-SHARES), spread)
    )
    return np.asarray(softmax(belief, axis=1) @ SHARES)


def _drops(familiarities: Sequence[float], usual: Matrix) -> Values:
    """How far each ranks below the middle of the usual ones."""
    return 0.5 - np.searchsorted(np.sort(usual), familiarities) / len(usual)
