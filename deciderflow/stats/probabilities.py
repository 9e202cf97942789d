"""From a decision's logits to the probabilities that decider-ai answers with."""

import numpy as np
from numpy.typing import NDArray

# One row of a value for each option; for a score with isolated levels, one row of (no, yes) for each level.
Logits = NDArray[np.float64]
Probabilities = NDArray[np.float64]


def log_probabilities(logits: Logits, temperature: float = 1.0) -> NDArray[np.float64]:
    """Also takes decisions of one shape stacked in front."""
    rows = _log_softmax(logits / temperature)
    return np.asarray(rows[..., 0, :] if logits.shape[-2] == 1 else _log_softmax(rows[..., 1]))


def probabilities(logits: Logits, temperature: float = 1.0) -> Probabilities:
    return np.exp(log_probabilities(logits, temperature))


def _log_softmax(logits: Logits) -> Logits:
    """scipy's costs every command a third of a second to import."""
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
