"""Bagged trees, which find the rules in a table: a threshold, or a topic together with an amount.

scikit-learn grows them, and numpy alone answers with them.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deciderflow.models.sentences.vectors import Matrix

TREES, LEAVES, DEPTH = 48, 64, 10
TREE_ROWS = 10_000  # that one tree draws, at the most
LEAST_MISSING = 10  # rows, from which a missing value is something to learn


class Forest(NamedTuple):
    """The nodes of all the trees, by depth. Each has the test that leads to it from its parent."""

    levels: NDArray[np.intp]  # where each depth ends
    parents: NDArray[np.intp]
    features: NDArray[np.intp]
    thresholds: NDArray[np.float64]
    is_left: NDArray[np.bool_]
    if_missing: Matrix  # the share of a row with no value that comes here
    leaves: NDArray[np.intp]
    values: Matrix  # of the leaves

    def scores(self, features: Matrix) -> Matrix:
        """A missing value goes both ways, as the training rows did, so the answer is unsure if it matters."""
        found = features.T[self.features]
        goes = (found <= self.thresholds[:, None]) == self.is_left[:, None]
        reach = np.where(np.isnan(found), self.if_missing[:, None], goes)
        reach[: self.levels[0]] = 1 / self.levels[0]
        for start, end in pairwise(self.levels.tolist()):
            reach[start:end] *= reach[self.parents[start:end]]
        return np.asarray(reach[self.leaves].T @ self.values)


def fit_forest(features: Matrix, targets: Matrix, weights: Matrix, groups: NDArray[np.intp]) -> tuple[Forest, Matrix]:
    """Also gives each row's scores by the trees that did not draw its group. A row of weight 0 is never drawn."""
    from sklearn.tree import DecisionTreeRegressor

    # Numbered by their values, so that the order and the spelling of the rows change nothing.
    ordered = groups[np.lexsort(np.nan_to_num(features).round(3).T[::-1])]
    groups = np.unique(ordered, return_index=True)[1].argsort().argsort()[np.unique(groups, return_inverse=True)[1]]
    chance, rate, trees = np.random.default_rng(0), min(1, TREE_ROWS / np.count_nonzero(weights)), list[Any]()
    unseen, votes = np.zeros_like(targets), np.zeros((len(targets), 1), np.float32)
    while len(trees) < TREES:
        drawn = chance.poisson(rate, groups.max() + 1)[groups] * weights
        if drawn.any():
            tree = DecisionTreeRegressor(
                max_depth=DEPTH, max_leaf_nodes=LEAVES, min_samples_leaf=2, random_state=len(trees)
            )
            trees.append(tree.fit(features[drawn > 0], targets[drawn > 0], drawn[drawn > 0]).tree_)
            unseen += tree.predict(features).reshape(targets.shape) * (drawn == 0)[:, None]
            votes[drawn == 0] += 1
    unseen /= np.maximum(votes, 1)
    return _joined(trees, np.isnan(features[weights > 0]).sum(0) >= LEAST_MISSING), unseen


def _joined(trees: list[Any], often_missing: NDArray[np.bool_]) -> Forest:
    nodes = [(tree, 0, 0, (0, 0, 0.0, True, 1.0)) for tree in trees]
    levels, leaves = defaultdict[int, int](int), {}
    for place, (tree, node, depth, _) in enumerate(nodes):  # grows as it goes, breadth first
        levels[depth] = place + 1
        if (feature := tree.feature[node]) < 0:
            leaves[place] = tree.value[node, :, 0]
            continue
        for child, is_left in ((tree.children_left[node], True), (tree.children_right[node], False)):
            share = tree.weighted_n_node_samples[child] / tree.weighted_n_node_samples[node]
            if_missing = tree.missing_go_to_left[node] == is_left if often_missing[feature] else share
            nodes.append((tree, child, depth + 1, (place, feature, tree.threshold[node], is_left, if_missing)))
    parents, features, thresholds, sides, shares = map(np.array, zip(*(test for *_, test in nodes), strict=True))
    values = np.array(list(leaves.values()), np.float32)
    ends, places = np.array(list(levels.values())), np.array(list(leaves))
    return Forest(ends, parents, features, thresholds, sides, shares.astype(np.float32), places, values)
