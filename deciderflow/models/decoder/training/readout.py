"""Fit what the pooling layer computes, in closed form, from the base model's own token states.

A linear classifier for a few examples of each option: a discriminant with shrinkage, and rows of equal length.

With many options it is several points more accurate than a regression on the labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from deciderflow.models.decoder.network.pooling import Readout
from deciderflow.models.examples import Example
from deciderflow.models.network import row_losses, target_matrix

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


STATE_SHARE = 0.7  # of the attention, at least, on the tokens that have seen the state
STRENGTHS = np.arange(0, 8, 0.25)
SHARE_ROWS = 32
PREFIX_WEIGHT = 0.1  # uneven attention does less harm over the prefix, which is the same in every row
# At its full confidence the probe would leave the steps little to learn. The less it saw, the more it leaves them.
CONFIDENCE, LEAST_CONFIDENCE = 0.3, 0.1


@dataclass(frozen=True)
class TokenSurvey:
    focus: Tensor  # gives attention scores that skip the prefix just enough
    basis: Tensor  # turns a mean of tokens into the probe's features


@dataclass(frozen=True)
class Pooled:
    """For each example, what reaches the pooling layer."""

    means: Tensor
    slots: Tensor  # not yet scaled


def scaled(states: Tensor) -> Tensor:
    return functional.rms_norm(states, states.shape[-1:])


def pool(states: Tensor, focus: Tensor) -> Tensor:
    tokens = scaled(states)
    return (tokens @ focus).softmax(0) @ tokens


def survey_tokens(rows: Iterable[tuple[Tensor, int]]) -> TokenSurvey:
    """From rows' token states and the lengths of their prefixes."""
    moments, sums, count = torch.zeros(()), torch.zeros(()), 0
    samples: list[tuple[Tensor, int]] = []
    for states, prefix in rows:
        tokens = scaled(states)
        sides = tokens[:prefix], tokens[prefix:]
        moments = moments + torch.stack([side.T @ side / len(side) for side in sides]).double()
        sums, count = sums + torch.stack([side.mean(0) for side in sides]).double(), count + 1
        if len(samples) < SHARE_ROWS:
            samples.append((tokens, prefix))
    means = sums / count
    prefix_spread, state_spread = moments / count - means[:, :, None] * means[:, None]
    direction = _solve(state_spread + PREFIX_WEIGHT * prefix_spread, means[1] - means[0], 1e-2)
    direction /= (direction @ (means[1] - means[0]).float()).clamp(min=1e-6)
    return TokenSurvey(_strength(direction, samples) * direction, _even_basis(state_spread))


def _strength(direction: Tensor, samples: Sequence[tuple[Tensor, int]]) -> float:
    """Even attention is the most accurate, but behind a long list of options the state would count for nothing."""
    scored = [(tokens @ direction, prefix) for tokens, prefix in samples]
    for strength in STRENGTHS:
        if np.mean([float((strength * each).softmax(0)[prefix:].sum()) for each, prefix in scored]) >= STATE_SHARE:
            break
    return float(strength)


def _even_basis(covariance: Tensor) -> Tensor:
    """Damps the ways in which any tokens differ most, as TF-IDF damps the commonest words."""
    spread = covariance.diag().clamp(min=0).sqrt()
    spread = spread + 0.1 * spread.median() + 1e-6
    strengths, directions = torch.linalg.eigh(covariance / spread.outer(spread))
    basis: Tensor = directions * (strengths + 1).rsqrt() / spread[:, None]
    return basis


def fit_readout(
    pooled: Pooled, survey: TokenSurvey, examples: Sequence[Example], groups: Sequence[list[int]], share: float
) -> Readout:
    """`groups` holds the indices of each question's examples. `share` is how much of the training set they are."""
    features = pooled.means.double() @ survey.basis
    # The layer has no bias to take a constant off, so the scores must be blind to every question's usual mean.
    usual = torch.linalg.qr(torch.stack([features[group].mean(0) for group in groups], dim=1)).Q
    features -= features @ usual @ usual.T
    fits = [fit_discriminant(features[group], [examples[index] for index in group]) for group in groups]
    rows, biases = (max(CONFIDENCE * share, LEAST_CONFIDENCE) * torch.cat(part) for part in zip(*fits, strict=True))
    scores = (rows @ survey.basis.T).float()
    slots = scaled(pooled.slots).double()
    moments = slots.T @ slots / len(slots)
    sums = torch.stack([slots[group].sum(0) for group in groups], dim=1)
    belongs = _solve(moments, sums / len(slots), 1e-3 * float(slots.var(0).mean()) + 1e-9).T
    return Readout(
        focus=survey.focus,
        constant=belongs.sum(0),
        asked=2 * belongs - belongs.sum(0),
        options=[examples[group[0]].row.options for group in groups],
        scores=scores,
        biases=biases.float(),
        scores_size=float((pooled.means @ scores.T).norm(dim=1).mean()),
        quiet=torch.linalg.eigh(moments).eigenvectors.T.float(),
        slot_size=float(pooled.slots.square().mean(1).sqrt().mean()),
    )


def _solve(moments: Tensor, sums: Tensor, penalty: float) -> Tensor:
    solved: Tensor = torch.linalg.solve(moments.double() + penalty * torch.eye(len(moments)), sums.double())
    return solved.float()
