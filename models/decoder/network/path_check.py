"""Choose between the prefix tree and padded rows, by trying both on the model at hand."""

import logging
from typing import TYPE_CHECKING

import torch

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


@torch.no_grad()
def choose_path(network: "DecisionNetwork", precision: torch.dtype) -> bool:
    """Put the network on the tree if that is exact for it. Says why where it is not."""
    family = network.language_model.config.model_type
    if family not in TREE_FAMILIES:
        log.warning("The shared-prefix path is not proven on %s models: using plain padded rows.", family)
        return False
    rows, states = _trial_rows(network), []
    for on_tree in (False, True):
        network.use_tree(on_tree)
        network.train().eval()  # the path must outlast a change of mode
        states.append(network(network.pack(rows))[1])
    padded, tree = states
    error = float((tree - padded).norm() / (padded - padded.mean(0)).norm())
    if not error <= TOLERANCE[precision]:
        log.warning("The shared-prefix path is off by %.2g on this model: using plain padded rows.", error)
        network.use_tree(False)
    return network.fast_path
