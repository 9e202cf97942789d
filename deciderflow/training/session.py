"""What one process does from loading the model to the last checkpoint. The leader also logs and writes."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, write_text
from deciderflow.core.formats.training import FITTED, WEIGHTS_FILE, Plan, StepRecord, ValidationRecord
from deciderflow.core.params.defaults import RAW, Situation
from deciderflow.core.tracking.runs import Tracker, description, tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import learnt_records, open_split
from deciderflow.data.records import random_subset
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.examples import decision_target
from deciderflow.stats.temperature import Likelihood
from deciderflow.training.checkpoints import Progress
from deciderflow.training.display import logging_to, progress_display
from deciderflow.training.job import Job
from deciderflow.training.learner import Learner, describe_optimizer
from deciderflow.training.loop import Events, Training
from deciderflow.training.schedule import StepOrder

log = logging.getLogger(__name__)

NO_CURVES = (
    "This encoder is frozen, and its heads are solved in one go, so there are no epochs and no curves. The parameters "
    "`fit.QUESTION.SOURCE` give the weight that the fit chose for each source of evidence. To tune the encoder and get "
    "curves, run `deciderflow run --set model.method=full`."
)


def train(
    job: Job,
    plan: Plan,
    group: ProcessGroup,
    told_to_stop: Callable[[], bool] = lambda: False,
    track: Callable[[Workspace, str | None], AbstractContextManager[Tracker]] = tracked_run,
) -> None:
    """Raises KeyboardInterrupt, after saving, when a signal or `told_to_stop` has stopped the run."""
    if len(set(group.gather((job.key, job.inputs.code)))) > 1:
        raise UserError("The machines differ in their data, parameters or code. Give each the same workspace.")
    # Each machine has planned for its own memory, but all must train the same model.
    plan = plan.model_copy(update={"qlora": group.from_leader(plan.qlora)})
    job.folder.mkdir(parents=True, exist_ok=True)
    if not group.leads:
        for _ in _events(job, _assemble(job, plan, group), told_to_stop):
            pass
        return
    run_id = job.run_id_file.read_text() if job.run_id_file.exists() else None
    with logging_to(job.log_file), track(job.workspace, run_id) as tracker:
        write_text(job.run_id_file, tracker.run_id)
        _tag(job, plan, tracker)
        if job.setup.model.descends:
            training = _assemble(job, plan, group)
            plan = plan.model_copy(update={"fast_path": training.learner.network.fast_path})
            _announce(job, training, plan, tracker)
            progress = _record(job, training, plan, tracker, _events(job, training, told_to_stop))
        else:
            log.info("Reading the states with %s, frozen, on %s.", job.inputs.base.public_name, plan.device_name)
            tracker.set_tags(description(NO_CURVES))
            progress = Progress(base_revision=job.inputs.base.revision, optimizer="")
        progress = _finish(job, plan, progress, tracker)
        run = job.describe(tracker.run_id, plan, progress)
        job.write_history(run, progress)
    job.finish(run)


def _finish(job: Job, plan: Plan, progress: Progress, tracker: Tracker) -> Progress:
    started, best = time.monotonic(), job.checkpoints.path(progress.standing.best_step) / WEIGHTS_FILE
    with building(job.folder / FITTED) as folder:
        logits = job.kind.finish_training(job.setup, plan, best if job.setup.model.descends else None, folder)
        tracker.log_params({"fit": job.kind.fitted_choices(folder)})
    if logits:
        decisions = (decision for record in learnt_records(job.workspace) for decision in record.decisions)
        found = Likelihood(zip(logits, map(decision_target, decisions), strict=False))
        loss, accuracy = found.loss() / found.decisions, found.right() / found.decisions
        log.info("On %s held-out decisions: loss %.3f, accuracy %.1f%%", f"{found.decisions:,}", loss, 100 * accuracy)
        tracker.log_metrics({"validation/loss": loss, "validation/accuracy": accuracy}, progress.step + 1)
        tracker.log_metrics({"shipped/validation_loss": loss, "shipped/validation_accuracy": accuracy})
    elif kept := [validation for validation in progress.validations if validation.step == progress.standing.best_step]:
        # A table of runs shows each metric's last value, which is not that of the step that was kept.
        tracker.log_metrics({"shipped/validation_loss": kept[0].loss, "shipped/validation_accuracy": kept[0].accuracy})
    return progress.model_copy(update={"seconds": progress.seconds + time.monotonic() - started})


def _assemble(job: Job, plan: Plan, group: ProcessGroup) -> Training:
    inputs, params, trainee = job.inputs, job.inputs.train, job.kind.make_trainee(job.setup, plan)
    validation = open_split(job.workspace, "validation")
    limited = random_subset(len(validation), params.validation_limit, params.seed)
    return Training(
        params=params,
        learner=Learner(trainee.network, params, plan, group),
        trainee=trainee,
        order=StepOrder(trainee.records, trainee.writer, params),
        validation=[validation[index] for index in limited] if params.validation_limit else validation,
        test=open_split(job.workspace, "test") if params.score_test else [],
        checkpoints=job.checkpoints,
        save_every=job.params.checkpoints.every_minutes * 60,
        progress=Progress(base_revision=inputs.base.revision, optimizer=params.optimizer, qlora=plan.qlora),
    )


def _events(job: Job, training: Training, told_to_stop: Callable[[], bool]) -> Events:
    yield from training.start(job.workspace.root)
    with _stop_requests() as asked:
        training.must_stop = lambda: asked.is_set() or told_to_stop()
        yield from training.run()


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM wait for the end of the step. Both may come twice, from the terminal and from a parent."""
    asked = threading.Event()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if asked.is_set() else handler)


def _announce(job: Job, training: Training, plan: Plan, tracker: Tracker) -> None:
    order, group = training.order, training.learner.group
    log.info(
        "Training %s on %s in %s, %s: %d records, %d steps%s.",
        job.inputs.base.public_name,
        plan.device_name,
        plan.precision + " with the base in 4 bits" * plan.qlora,
        "on the shared-prefix path" if plan.fast_path else "on padded rows",
        len(order.chosen),
        order.total_steps,
        f", {group.size} processes" if group.size > 1 else "",
    )
    log.info(describe_optimizer(training.learner.optimizer, training.params))
    tracker.set_tags({"plan": plan.model_dump()})


def _tag(job: Job, plan: Plan, tracker: Tracker) -> None:
    model, train = job.inputs.model, job.inputs.train
    rate = f", lr {train.lr:g}" * model.descends
    tracker.set_tags({"mlflow.runName": f"{job.inputs.base.public_name.rpartition('/')[2]}, {model.method}{rate}"})
    # MLflow's parameters cannot change, and all but these may have by the time a run is resumed.
    values = job.params.model_dump(include={"data", "train"}) | {"model": job.setup.model.model_dump()}
    idle = {advice.key for advice in job.kind.advise(job.params, Situation(RAW, model.method)) if advice.if_chosen}
    keyed = {f"{section}.{name}": value for section in values for name, value in values[section].items()}
    tracker.log_params({key: value for key, value in keyed.items() if key not in idle})
    used = plan.model_dump(include=None if model.descends else {"device", "device_name", "precision"})
    tracker.set_tags(job.params.model_dump(include={"recipe", "hardware"} if model.descends else set()))
    tracker.set_tags({"plan": used, "sha256": job.hashes, "base_revision": job.inputs.base.revision})


def _record(job: Job, training: Training, plan: Plan, tracker: Tracker, events: Events) -> Progress:
    order = training.order
    body = "adapters" if job.setup.model.method == "lora" else "weights"
    try:
        with progress_display(order.total_steps, len(order.chosen) / order.steps_per_epoch) as display:
            for record in events:
                if record.step > training.resumed_after:
                    display.show(record)
                tracker.log_metrics(_metrics(record, body), record.step)
    finally:
        run = job.describe(tracker.run_id, plan, training.progress)
        job.write_history(run, training.progress)
    if not training.finished:
        log.info("Stopped and saved after step %d. Run the same command to resume.", run.steps)
        raise KeyboardInterrupt
    if repeated := sum(record.overflows > 0 for record in training.progress.steps):
        log.info("%d of %d steps overflowed float16, and were repeated at a smaller loss scale.", repeated, run.steps)
    log.info("Trained %d steps in %.0f s. The weights of step %d ship.", run.steps, run.seconds, run.best_step)
    return training.progress


def _metrics(record: StepRecord | ValidationRecord, body: str) -> dict[str, float | None]:
    if isinstance(record, StepRecord):
        figures = record.model_dump(include={"loss", "accuracy", "gradient_norm", "records_per_second", "epoch"})
        figures["overflows"] = record.overflows or None
        rates = {f"lr/{body}": record.lr, "lr/head": record.head_lr}
        return {f"train/{name}": value for name, value in figures.items()} | rates
    figures = record.model_dump(include={"loss", "calibrated_loss", "accuracy"})
    tests = {"test_by_epoch/loss": record.test_loss, "test_by_epoch/accuracy": record.test_accuracy}
    return {f"validation/{name}": value for name, value in figures.items()} | tests
