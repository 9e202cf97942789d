"""Unlabelled states show where messages cluster. A vector is moved to the middle of the cluster that it is near."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.models.sentences.vectors import Matrix, similarities, unit

NEIGHBOURS = 20
SOFTNESS = 0.05  # of the neighbours' weights, in cosine
ROUNDS = 5
MOST_STATES = 20_000


class Pool(NamedTuple):
    vectors: Matrix
    diffused: Matrix

    @classmethod
    def of(cls, vectors: Matrix) -> "Pool":
        from scipy import sparse  # an export answers without it

        ranked, weights = _neighbours(vectors, vectors, skip=1)
        starts = np.arange(len(vectors) + 1) * NEIGHBOURS
        links = sparse.csr_array((weights.ravel(), ranked.ravel(), starts), (len(vectors), len(vectors)))
        links = links + links.T
        scale = sparse.diags_array(links.sum(1) ** -0.5)
        links, diffused = scale @ links @ scale, vectors
        for _ in range(ROUNDS):
            diffused = unit(links @ diffused)
        return cls(vectors, diffused.astype(np.float32))

    def smoothed(self, vectors: Matrix) -> Matrix:
        neighbours = zip(*_neighbours(vectors, self.vectors), strict=True)
        return unit(np.array([weights @ self.diffused[ranked] for ranked, weights in neighbours], np.float32))


def _neighbours(queries: Matrix, pool: Matrix, skip: int = 0) -> tuple[NDArray[np.intp], Matrix]:
    """Each query's nearest states past the `skip` nearest, and its weights on them."""
    ranked, cosines = [], []
    for _, found in similarities(queries, pool):
        ranked.append(np.argpartition(-found, (skip, skip + NEIGHBOURS), axis=1)[:, skip : skip + NEIGHBOURS].copy())
        cosines.append(np.take_along_axis(found, ranked[-1], 1))
    weights = np.exp(np.concatenate(cosines) / SOFTNESS)
    return np.concatenate(ranked), weights / weights.sum(1, keepdims=True)
