"""A linear classifier for a few examples of each option: a discriminant with shrinkage, and rows of equal length.

With many options it is several points more accurate than a regression on the labels.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from deciderflow.models.examples import Example
from deciderflow.models.loss import row_losses, target_matrix

SHRINKAGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # times the features' mean variance
LOG_SHARPNESS = (np.log(0.01), np.log(30))
FOLDS = 5


def fit_discriminant(features: Tensor, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """Rows and biases, with the shrinkage and the sharpness that cross-validation finds best."""
    targets = target_matrix(examples).double()
    weights = torch.tensor([example.weight for example in examples]).double()
    weights /= weights.mean()
    priors = (weights @ targets + 0.5).log()
    # Dealt out by label, so that each fold has its share of a rare one.
    folds = targets.argmax(1).argsort(stable=True).argsort() % FOLDS
    unseen = features.new_zeros(len(SHRINKAGES), *targets.shape)
    for held in (folds == fold for fold in range(FOLDS) if len(examples) >= FOLDS):
        rows, centre = _rows(features[~held], targets[~held], weights[~held])
        unseen[:, held] = (features[held] - centre) @ rows.mT

    def trial(scores: Tensor) -> tuple[float, float]:
        def loss(log_sharpness: float) -> float:
            return float(weights @ row_losses(priors + np.exp(log_sharpness) * scores, targets))

        best = minimize_scalar(loss, bounds=LOG_SHARPNESS)
        return best.fun, np.exp(best.x)

    (_, sharpness), chosen = min((trial(scores), index) for index, scores in enumerate(unseen))
    rows, centre = _rows(features, targets, weights)
    rows = sharpness * rows[chosen]
    return rows, priors - priors.mean() - rows @ centre


def _rows(features: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """For each shrinkage, a row for each option; and the point between the options, where all of them score 0."""
    masses = weights @ targets
    seen = masses > 0
    means = (targets.T * weights) @ features / masses.clamp(min=1e-9)[:, None]
    centre = means[seen].mean(0)
    residuals = (weights / weights.sum()).sqrt()[:, None] * (features - targets @ means)
    _, strengths, directions = torch.linalg.svd(residuals, full_matrices=False)
    offsets = (means - centre) * seen[:, None]
    ridges = torch.tensor(SHRINKAGES)[:, None, None] * (features.var(0, correction=0).mean() + 1e-12)
    explained = strengths.square() / (strengths.square() + ridges)
    rows = (offsets - (offsets @ directions.T * explained) @ directions) / ridges
    return rows / (rows * offsets).sum(-1, keepdim=True).clamp(min=1e-12).sqrt(), centre
