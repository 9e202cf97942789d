"""Kernel ridge regression. One inverse gives the fit and, for every row, the answer of a fit that never saw it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from deciderflow.data.records import random_subset
from deciderflow.models.encoder.heads import rbf, regression
from deciderflow.models.sentences.vectors import Matrix, similarities

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
PENALTY_ROWS = 1500  # the penalty is chosen on this many
MOST_ROWS = 12_000  # in one system, whose matrix takes 1.2 GB; more rows make several, which are averaged
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Ridge:
    gamma: float  # 0: linear
    penalty: float | None = None  # None: the best by the left-out scores

    def scores(self, features: Any, references: Matrix, weights: Matrix) -> Matrix:
        if not self.gamma:
            return regression(features, weights, 0)
        blocks = similarities(features, references)
        return np.concatenate([regression(cosines, weights, self.gamma) for _, cosines in blocks])

    def fit(self, features: Any, targets: Matrix, rows: Rows, groups: Rows, trust: Matrix) -> tuple[Matrix, Matrix]:
        """Weights that learn from `rows`, each as far as its `trust`, and each row's scores without its group."""
        tried = rows[random_subset(len(rows), PENALTY_ROWS, 0)]
        penalties = (self.penalty or self._best_penalty(features, targets, tried, groups, trust)) / trust
        systems = math.ceil(len(rows) / MOST_ROWS)
        parts = [
            part for index in range(systems) if len(part := rows[groups[rows] % systems == index][: 2 * MOST_ROWS])
        ]
        weights = np.zeros((features.shape[0 if self.gamma else 1] + 1, targets.shape[1]), np.float32)
        unseen = np.zeros_like(targets)
        for part in parts:
            dual, left_out = _solve(self._kernel(features[part]), targets[part], penalties[part], groups[part])
            own = np.zeros_like(weights)
            own[part if self.gamma else slice(-1)] = dual if self.gamma else features[part].T @ dual
            own[-1] = dual.sum(0)
            if len(others := np.setdiff1d(np.arange(len(targets)), part)):
                unseen[others] += self.scores(features[others], features, own) / len(parts)
            unseen[part] += left_out / len(parts)
            weights += own / len(parts)
        return weights, unseen

    def _best_penalty(self, features: Any, targets: Matrix, rows: Rows, groups: Rows, trust: Matrix) -> float:
        kernel, wanted, trust = self._kernel(features[rows]), targets[rows], trust[rows]
        left_out = {penalty: _solve(kernel.copy(), wanted, penalty / trust, groups[rows])[1] for penalty in PENALTIES}
        return min(PENALTIES, key=lambda penalty: trust @ np.square(left_out[penalty] - wanted).sum(1))

    def _kernel(self, features: Any) -> NDArray[np.float64]:
        """With a constant added, which stands for the intercept."""
        kernel = np.empty((features.shape[0], features.shape[0]))
        for start in range(0, len(kernel), 512):
            block, rest = features[start : start + 512], features[start:]
            products = rest @ (block.T.toarray(order="C") if sparse.issparse(block) else block.T)
            kernel[start:, start : start + 512] = 1 + rbf(products, self.gamma)
        return kernel


def _solve(kernel: NDArray[np.float64], targets: Matrix, penalties: Matrix, groups: Rows) -> tuple[Matrix, Matrix]:
    """Reads the kernel's lower triangle, and overwrites it."""
    kernel[np.diag_indices_from(kernel)] += penalties
    factor, _ = lapack.dpotrf(kernel.T, overwrite_a=True)
    dual, _ = lapack.dpotrs(factor, targets)
    # The rows of this times its transpose are the inverse, of which only each group's own block is needed.
    root, _ = lapack.dtrtri(factor, overwrite_c=True)
    residuals = dual / np.einsum("ij,ij->i", root, root)[:, None]
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        if len(members) > 1:
            own = root[members]
            residuals[members] = np.linalg.solve(own @ own.T, dual[members])
    return dual.astype(np.float32), (targets - residuals).astype(np.float32)
