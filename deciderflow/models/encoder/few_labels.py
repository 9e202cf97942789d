"""What stands in for labels while people have given few: the options' names, the pool, and the usual mixture."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import softmax

from deciderflow.data.records import FEW_LABELS, Record, model_labelled, random_subset
from deciderflow.models.sentences.vectors import Matrix, unit

PENALTY = 0.2  # of a ridge regression, until there are labels enough to choose one
SOME_EXAMPLES = 3  # for each option, by when they count for more than its name
SAMPLED = 500
ROUNDS, SHARPNESS = 8, 20  # of the k-means
# The weight of each source of evidence with no example, and with many. The second are a little under what usually
# comes out, since the examples may be a language model's, and then agree with each other more than with people.
WITH_NONE = {"names": 10.0, "pool": 4.0}
WITH_MANY = {"meaning": 3.4, "layers": 0.8, "words": 2.1, "pool": 2.5, "nearest": 4.2, "names": 1.7, "trees": 4.2}
PULL = 0.05  # towards those, with no label


def scarcity(labels: int) -> float:
    return max(0, 1 - labels / FEW_LABELS)


def with_pool(records: Sequence[Record], pool: Sequence[Record]) -> list[Record]:
    """And then a language model's. If they are few, unlabelled states follow, to show what the usual one is like."""
    taught = model_labelled(pool)
    drawn = random_subset(len(pool) - len(taught), SAMPLED, 0) if scarcity(len(records) + len(taught)) else ()
    return [*records, *taught, *(pool[len(taught) + int(index)] for index in drawn)]


def usual_mixture(sources: Iterable[str], examples: Matrix) -> list[float]:
    """`examples` is their number for each option."""
    lack = 1 - float(np.minimum(examples / SOME_EXAMPLES, 1).mean())
    return [lack * WITH_NONE.get(name, 0) + (1 - lack) * WITH_MANY.get(name, 1) for name in sources]


def moved_names(names: Matrix, pool: Matrix) -> Matrix:
    """One question's names, each moved halfway to the middle of the states that it attracts, as in soft k-means."""
    if not names.any(1).all():  # an option that says nothing would attract whatever the others leave
        return names
    moved = anchors = unit(names - names.mean(0))
    for _ in range(ROUNDS):
        shares = softmax(SHARPNESS * pool @ moved.T, axis=1)
        moved = unit(anchors + shares.T @ pool / (shares.sum(0)[:, None] + 1))
    return moved.astype(np.float32)
