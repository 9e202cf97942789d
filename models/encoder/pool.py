"""Unlabelled states show where messages cluster. A vector is moved to the middle of the cluster that it is near."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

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
        links = _links(vectors, vectors, skip=1)
        links = links + links.T
        scale = sparse.diags_array(links.sum(1) ** -0.5)
        links, diffused = scale @ links @ scale, vectors
        for _ in range(ROUNDS):
            diffused = unit(links @ diffused)
        return cls(vectors, diffused.astype(np.float32))

    def smoothed(self, vectors: Matrix) -> Matrix:
        return unit(_links(vectors, self.vectors) @ self.diffused).astype(np.float32)


def _links(queries: Matrix, pool: Matrix, skip: int = 0) -> Any:
    """Each query's weights on its nearest states, past the `skip` nearest."""
    blocks = []
    for _, found in similarities(queries, pool):
        ranked = np.argpartition(-found, (skip, skip + NEIGHBOURS), axis=1)[:, skip : skip + NEIGHBOURS]
        weights = softmax(np.take_along_axis(found, ranked, 1) / SOFTNESS, axis=1)
        starts = np.arange(len(found) + 1) * NEIGHBOURS
        blocks.append(sparse.csr_array((weights.ravel(), ranked.ravel(), starts), found.shape))
    return sparse.vstack(blocks, "csr")
