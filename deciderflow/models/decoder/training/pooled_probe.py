"""Start a network from a probe on the mean of its tokens' states, wired into its pooling layer.

The probe is fitted in closed form: a linear discriminant with shrinkage, and rows of equal length. With many options
and a few examples of each, that is several points more accurate than a regression on the labels.
"""

import logging
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from deciderflow.data.prompts import Row
from deciderflow.models.decoder.network.decision_network import Batch, DecisionNetwork
from deciderflow.models.decoder.network.pooling import Readout, has_room, is_steady, wired_weights
from deciderflow.models.decoder.network.tree import shared_length
from deciderflow.models.distributed import placed_like, whole
from deciderflow.models.examples import Example
from deciderflow.models.network import Parts, Runner, row_losses, target_matrix

log = logging.getLogger(__name__)
SURVEYED_TOKENS = 10_000
LEAST_ROWS_PER_QUESTION = 4
FALLBACK = "Probing the answer slot; model.pooling_depth=null would keep all the base's layers for that."
SHRINKAGES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # times the features' mean variance
LOG_SHARPNESS = (np.log(0.01), np.log(30))
FOLDS = 5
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


def start_pooling_layer(
    network: DecisionNetwork, runner: Runner, examples: Sequence[Example], blanks: Sequence[Row], share: float
) -> bool:
    """`blanks` are the examples' rows with an empty state, and `share` is how much of the training set they are.

    False where the layer cannot hold these questions.
    """
    questions: dict[Row, list[int]] = defaultdict(list)
    for index, blank in enumerate(blanks):
        questions[blank].append(index)
    config, options = network.language_model.config, [blank.options for blank in questions]
    if len(examples) < LEAST_ROWS_PER_QUESTION * len(questions) or not has_room(config, options):
        log.warning("There are too many options or too few rows for a pooling layer. %s", FALLBACK)
        return False
    rows, groups = [example.row for example in examples], list(questions.values())
    survey = _survey(network, runner, rows, blanks)
    means, slots = torch.empty(2, len(rows), config.hidden_size)
    for index, states in _last_inputs(network, runner, rows):
        means[index], slots[index] = _pool(states, survey.focus), states[-1]
    if not runner.group.from_leader(is_steady([_scaled(slots[group]) for group in groups])):
        log.warning("This base's answer slot varies too much for a pooling layer. %s", FALLBACK)
        return False
    readout = _fit_readout(means, slots, survey, examples, groups, share) if runner.group.leads else None
    _wire(network, runner, runner.group.from_leader(readout))
    return True


@torch.no_grad()
def _wire(network: DecisionNetwork, runner: Runner, readout: Readout) -> None:
    model, head = network.language_model, network.head
    assert head is not None
    modules = network.last_layer.named_modules()
    matrices = {name.rpartition(".")[2]: module.weight for name, module in modules if name.endswith("_proj")}
    wired, rows = wired_weights(model.config, {name: _plain(weight) for name, weight in matrices.items()}, readout)
    for name, weight in wired.items():
        matrices[name].copy_(placed_like(weight, matrices[name]))
    final_gains = _plain(model.model.norm.weight)
    # The head goes on to learn a new mix of the scores, and a bias for each letter.
    for buffer, used in ((head.start, rows[:-1]), (head.basis, rows)):
        buffer.copy_(functional.pad(used / final_gains, (0, 0, 0, len(buffer) - len(used))))


def _plain(weight: Tensor) -> Tensor:
    return whole(weight).float().cpu()


def _last_inputs(network: DecisionNetwork, runner: Runner, rows: Sequence[Row]) -> Iterator[tuple[int, Tensor]]:
    """Each row's index and its tokens' states before the last layer. Every process computes all of them."""
    network.eval()
    for part in network.cut(rows, runner.budget.tokens):
        own = [rows[index] for index in part]
        with torch.no_grad(), runner.autocast():
            found = runner.budget.run(partial(network.cut, own), partial(_pass_inputs, network, own))
        for batch, members, states in found:
            yield from ((part[member], states[batch.places(place)]) for place, member in enumerate(members))


def _pass_inputs(network: DecisionNetwork, rows: Sequence[Row], parts: Parts) -> list[tuple[Batch, list[int], Tensor]]:
    taken: list[Tensor] = []
    found = []
    with network.last_layer.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
        for part in parts:
            network(batch := network.pack([rows[index] for index in part]))
            found.append((batch, part, taken.pop().flatten(0, 1).float().cpu()))
    return found


def _scaled(states: Tensor) -> Tensor:
    return functional.rms_norm(states, states.shape[-1:])


def _pool(states: Tensor, focus: Tensor) -> Tensor:
    tokens = _scaled(states)
    return (tokens @ focus).softmax(0) @ tokens


def _survey(network: DecisionNetwork, runner: Runner, rows: Sequence[Row], blanks: Sequence[Row]) -> TokenSurvey:
    """How the tokens of the state differ from those before it, and from each other, in the first rows."""
    prefixes = [shared_length(row.tokens[:-1], blank.tokens) for row, blank in zip(rows, blanks, strict=True)]
    totals = accumulate(len(row.tokens) - prefix for row, prefix in zip(rows, prefixes, strict=True))
    moments, sums, count = torch.zeros(()), torch.zeros(()), 0
    samples: list[tuple[Tensor, int]] = []
    for index, states in _last_inputs(network, runner, rows[: bisect(list(totals), SURVEYED_TOKENS) + 1]):
        tokens, prefix = _scaled(states), prefixes[index]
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
        if np.mean([float((strength * scores).softmax(0)[prefix:].sum()) for scores, prefix in scored]) >= STATE_SHARE:
            break
    return float(strength)


def _even_basis(covariance: Tensor) -> Tensor:
    """Damps the ways in which any tokens differ most, as TF-IDF damps the commonest words."""
    spread = covariance.diag().clamp(min=0).sqrt()
    spread = spread + 0.1 * spread.median() + 1e-6
    strengths, directions = torch.linalg.eigh(covariance / spread.outer(spread))
    basis: Tensor = directions * (strengths + 1).rsqrt() / spread[:, None]
    return basis


def _fit_readout(
    means: Tensor,
    raw_slots: Tensor,
    survey: TokenSurvey,
    examples: Sequence[Example],
    groups: Sequence[list[int]],
    share: float,
) -> Readout:
    """From what reaches the pooling layer for each example. `groups` holds each question's indices."""
    features = means.double() @ survey.basis
    # The layer has no bias to take a constant off, so the scores must be blind to every question's usual mean.
    usual = torch.linalg.qr(torch.stack([features[group].mean(0) for group in groups], dim=1)).Q
    features -= features @ usual @ usual.T
    fits = [_fit_discriminant(features[group], [examples[index] for index in group]) for group in groups]
    rows, biases = (max(CONFIDENCE * share, LEAST_CONFIDENCE) * torch.cat(part) for part in zip(*fits, strict=True))
    scores = (rows @ survey.basis.T).float()
    slots = _scaled(raw_slots).double()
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
        scores_size=float((means @ scores.T).norm(dim=1).mean()),
        quiet=torch.linalg.eigh(moments).eigenvectors.T.float(),
        slot_size=float(raw_slots.square().mean(1).sqrt().mean()),
    )


def _solve(moments: Tensor, sums: Tensor, penalty: float) -> Tensor:
    solved: Tensor = torch.linalg.solve(moments.double() + penalty * torch.eye(len(moments)), sums.double())
    return solved.float()


def _fit_discriminant(features: Tensor, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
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
