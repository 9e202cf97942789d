"""Learning rates: a share of the peak for each step, and what a validation result does to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import stdev

from deciderflow.core.files import Frozen
from deciderflow.core.params.training import TrainParams

ONE_CYCLE_RISE, ONE_CYCLE_START, ONE_CYCLE_END = 0.3, 1 / 25, 1 / 250_000
# More than the usual two, since a few confident mistakes make up most of a rise in the loss.
STANDARD_ERRORS = 3
# Of the start's loss. On a handful of records, even a wrecked model is not significantly worse.
MOST_ALLOWANCE = 0.25


@dataclass(frozen=True)
class Schedule:
    params: TrainParams
    steps_per_epoch: int
    total_steps: int

    @property
    def warmup(self) -> int:
        given = self.params.warmup_steps
        return round(self.params.warmup_share * self.total_steps) if given is None else given

    def share(self, step: int) -> float:
        """Steps count from 0. No step has a rate of zero."""
        if self.params.schedule == "one_cycle":
            return self._one_cycle(step)
        if step < self.warmup:
            return (step + 1) / self.warmup
        done = (step - self.warmup) / (self.total_steps - self.warmup)
        decays = step / self.steps_per_epoch / self.params.decay_epochs
        match self.params.schedule:
            case "linear":
                return 1 - done
            case "cosine":
                return _glide(1, 0, done)
            case "step":
                return float(self.params.decay_factor ** math.floor(round(decays, 9)))
            case "exponential":
                return float(self.params.decay_factor**decays)
            case _:
                return 1.0

    def _one_cycle(self, step: int) -> float:
        peak = ONE_CYCLE_RISE * self.total_steps - 1
        if step < peak:
            return _glide(ONE_CYCLE_START, 1, step / peak)
        return _glide(1, ONE_CYCLE_END, (step - peak) / (self.total_steps - 1 - peak))


def _glide(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class ValidationState(Frozen):
    """What the validations so far have decided."""

    best_loss: float | None = None
    best_step: int = 0
    since_best: int = 0
    scale: float = 1.0  # on every rate
    halving: bool = False
    stopped: str | None = None  # why the run ends early
    untrained: tuple[float, ...] = ()  # each record's part of the loss before the first step, while that is the best

    def after(self, parts: Sequence[float], step: int, params: TrainParams) -> "ValidationState":
        """`parts` are what each record adds to the loss.

        A few dozen records often favour the start by chance, and training is far likelier to help than to harm. So the
        start stays the best only against weights that are significantly worse.
        """
        loss = sum(parts)
        if self.best_loss is None:
            return ValidationState(best_loss=loss, best_step=step, untrained=() if step else tuple(parts))
        improved = loss < self.best_loss + _allowance(self.untrained, parts)
        since_best = 0 if improved else self.since_best + 1
        halving, stopped = self.halving, None
        if params.schedule == "newbob" and (not improved or 1 - loss / self.best_loss < params.min_gain):
            stopped = f"the gain fell below {params.min_gain:.2%}" if halving and improved else None
            halving = True
        if params.patience and since_best >= params.patience:
            stopped = f"{since_best} validations brought no new best"
        plateau = params.schedule == "plateau" and since_best > 0 and since_best % params.plateau_patience == 0
        return ValidationState(
            best_loss=loss if improved else self.best_loss,
            best_step=step if improved else self.best_step,
            since_best=since_best,
            scale=self.scale * (params.decay_factor if (halving or plateau) and not stopped else 1),
            halving=halving,
            stopped=stopped,
            untrained=() if improved else self.untrained,
        )


def _allowance(untrained: Sequence[float], trained: Sequence[float]) -> float:
    """The rise in the loss that chance may explain."""
    if len(untrained) < 2:
        return 0
    rises = [after - before for before, after in zip(untrained, trained, strict=True)]
    return min(STANDARD_ERRORS * stdev(rises) * math.sqrt(len(rises)), MOST_ALLOWANCE * sum(untrained))
