"""Choose between the prefix tree and padded rows, by trying both on the model at hand."""

import logging
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from deciderflow.core.errors import first_line
from deciderflow.core.prompts import Row
from deciderflow.models.decoder.network.families import TREE_FAMILIES

if TYPE_CHECKING:
    from deciderflow.models.decoder.network.decision_network import DecisionNetwork

log = logging.getLogger(__name__)
# Relative to how much the rows differ. Rounding stays well below these, and a leak between rows well above.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.2}


def _trial_rows(network: "DecisionNetwork") -> list[Row]:
    """Two rows that share a prefix and one that does not, with short ends, where a leak shows most."""
    tokens = network.label_tokens.tolist()
    shared = tokens[:32]
    return [Row(tuple(row), 2) for row in (shared + tokens[40:46], shared + tokens[50:52], tokens[60:64])]


def choose_path(network: "DecisionNetwork", precision: torch.dtype) -> bool:
    """Put the network on the tree if that is exact for it. Says why where it is not."""
    family = network.language_model.config.model_type
    if family not in TREE_FAMILIES:
        log.warning("The shared-prefix path is not proven on %s models: using plain padded rows.", family)
        return False
    with torch.no_grad():
        padded = _states(network, on_tree=False)
    try:
        error = float((_states(network, on_tree=True) - padded).norm() / (padded - padded.mean(0)).norm())
        fault = None if error <= TOLERANCE[precision] else f"is off by {error:.2g} on this model"
    except (RuntimeError, NotImplementedError) as problem:
        fault = f"fails here ({first_line(problem)})"
    if fault:
        log.warning("The shared-prefix path %s: using plain padded rows.", fault)
        network.use_tree(False)
    return network.fast_path


def _states(network: "DecisionNetwork", *, on_tree: bool) -> Tensor:
    """Before a training the backward pass is tried too. Not on sharded weights, whose gradients FSDP would keep."""
    network.use_tree(on_tree)
    network.train().eval()  # the path must outlast a change of mode
    trained = [each for each in network.body.parameters() if each.requires_grad]
    backward = torch.is_grad_enabled() and bool(trained) and not hasattr(trained[0], "full_tensor")
    with torch.set_grad_enabled(backward):
        states: Tensor = network(network.pack(_trial_rows(network)))[1]
    if backward:
        torch.autograd.grad(states.sum(), trained[0], allow_unused=True)
    return states.detach()
