"""Start the label rows from a linear probe on the slots' states.

A raw base model cannot tell many option letters apart, and descent alone takes thousands of steps to teach it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.examples import Example
from deciderflow.models.network import row_losses, target_matrix
from deciderflow.models.training import Runner

FLATTENED_DIRECTIONS = 64
PENALTY = 100.0
LEAST_SCALE = 0.2
# A probe on less of the training than this is worth less than the features that its rows would keep from forming.
LEAST_SHARE = 0.3


def even_basis(states: Tensor) -> Tensor:
    """A map that brings the strongest directions of the states down to one size, and leaves the rest.

    The states are not centred, so each question's mean is one such direction, and serves as that question's bias.
    """
    spread = states.double().std(0, correction=0)
    spread = spread + 0.1 * spread.median() + 1e-4 * states.abs().mean()
    scaled = states / spread
    strengths, directions = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
    knee = strengths[-max(1, min(FLATTENED_DIRECTIONS, len(states) // 4, len(strengths) // 4))].clamp(min=1e-2)
    basis = (directions * (strengths.clamp(min=0) + knee).rsqrt()) @ directions.T / spread
    evened: Tensor = basis / (states.double() @ basis.T).square().mean().sqrt()
    return evened.float()


def fit_probe(features: Tensor, base_logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression beside the base model's own logits: the rows, and how far to trust those logits."""
    absent = base_logits.isneginf()
    rows = torch.zeros(targets.shape[1], features.shape[1], requires_grad=True)
    trust = torch.zeros((), requires_grad=True)
    search = torch.optim.LBFGS([rows, trust], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        search.zero_grad()
        logits = (features @ rows.T + trust * base_logits.masked_fill(absent, 0)).masked_fill(absent, -torch.inf)
        penalty = (PENALTY * rows.square().sum() + trust.square()) / 2
        loss = ((row_losses(logits, targets) * weights).sum() + penalty) / weights.sum()
        loss.backward()
        return loss

    search.step(objective)
    return rows.detach(), trust.detach()


def start_label_rows(network: DecisionNetwork, runner: Runner, examples: Sequence[Example], share: float) -> None:
    """`share` is how much of what the run will train on the examples are, and scales the head.

    A probe at full size keeps the network close to the base, which suits a few hundred rows. With many more, the rows
    start from zero, and the network learns features of its own.
    """
    head = network.head
    assert head is not None
    logits, states = runner.score([example.row for example in examples])
    start = basis = None
    if runner.group.leads:
        # Letters that the data never shows stay neutral, ready for a class that is added later.
        start, basis = torch.zeros(head.start.shape), even_basis(states)
        if share >= LEAST_SHARE:
            base_logits = pad_sequence(logits, batch_first=True, padding_value=-torch.inf)
            weights = torch.tensor([example.weight for example in examples])
            rows, trust = fit_probe(states @ basis.T, base_logits, target_matrix(examples), weights)
            start[: len(rows)] = share * (trust * head.start[: len(rows)].cpu() + rows @ basis)
        basis *= max(share, LEAST_SCALE)
    head.start.copy_(runner.group.from_leader(start))
    head.basis.copy_(runner.group.from_leader(basis))
