"""From a decision's logits to the probabilities that decider-ai answers with."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

# One row of a value for each option; for a score with isolated levels, one row of (no, yes) for each level.
Logits = NDArray[np.float64]
Probabilities = NDArray[np.float64]


def log_probabilities(logits: Logits, temperature: float = 1.0) -> NDArray[np.float64]:
    """Also takes decisions of one shape stacked in front."""
    rows = log_softmax(logits / temperature, axis=-1)
    return np.asarray(rows[..., 0, :] if logits.shape[-2] == 1 else log_softmax(rows[..., 1], axis=-1))


def probabilities(logits: Logits, temperature: float = 1.0) -> Probabilities:
    return np.exp(log_probabilities(logits, temperature))
