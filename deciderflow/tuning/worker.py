"""What a worker does for one trial: train, calibrate and measure, as the pipeline would."""

import gc
import json
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import optuna
import torch

from deciderflow.core.environment import keep_heap, release_free_pages
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.tracking.runs import Batch, Outbox, Tracker
from deciderflow.core.workspace import Workspace
from deciderflow.models.devices import best_device
from deciderflow.models.distributed import ProcessGroup
from deciderflow.training.job import Job
from deciderflow.training.session import train
from deciderflow.tuning.trials import CURVES_FILE, OUTCOME_FILE, Outcome, measured


class Pruning(Tracker):
    """Keeps MLflow's records for the flow to send, and asks Optuna after each validation whether to go on."""

    def __init__(self, workspace: Workspace, curves: list[list[float]]) -> None:
        self.outbox = Outbox(workspace, "trial")
        super().__init__(self.outbox)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(2, n_warmup_steps=2))
        for curve in curves:
            study.add_trial(optuna.create_trial(value=max(curve), intermediate_values=dict(enumerate(curve))))
        self._trial, self.curve, self.pruned = study.ask(), list[float](), False

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        super().log_metrics(metrics, step)
        if "validation/calibrated_loss" in metrics:
            self.curve.append(metrics["validation/accuracy"] or 0)
            self._trial.report(self.curve[-1], len(self.curve) - 1)
            self.pruned = self._trial.should_prune()

    def records(self) -> list[Batch]:
        self.post(Batch())
        return list(map(Batch.read, self.outbox.waiting()))


def run_trial(workspace: Workspace, calibrate: Callable[[Workspace], None]) -> None:
    """In the workspace of a `TrialRequest`, which gets the outcome. `calibrate` is that stage."""
    keep_heap()
    tracker, started = Pruning(workspace, json.loads((workspace.root / CURVES_FILE).read_bytes())), time.monotonic()
    try:
        with disk_faults():
            device = _train(workspace, tracker)
            calibrate(workspace)
            outcome = measured(workspace, device)
    except KeyboardInterrupt:
        if not tracker.pruned:
            raise
        outcome = Outcome(status="pruned", reason="It lagged behind earlier trials of its sort.")
    except Exception as error:  # the rest go on, whatever it was
        reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        outcome = Outcome(status="failed", reason=reason)
    known = {"seconds": time.monotonic() - started, "curve": tracker.curve, "records": tracker.records()}
    outcome.model_copy(update=known).write(workspace.root / OUTCOME_FILE)
    gc.collect()
    torch.cuda.empty_cache()
    release_free_pages()


def _train(workspace: Workspace, tracker: Pruning) -> str:
    """Returns the device."""
    job = Job(workspace)
    plan = job.plan()
    train(job, plan, ProcessGroup(best_device(plan.device)), lambda: tracker.pruned, lambda *_: nullcontext(tracker))
    return plan.device
