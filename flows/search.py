"""The Prefect flow: a task for each trial."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from prefect import State, flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.states import Completed, Failed
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from deciderflow.core.console import duration
from deciderflow.core.environment import may_have_gpu, switch_off_telemetry
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.given import edit_params
from deciderflow.core.text import counted
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.workspace import Workspace
from deciderflow.flows.prefect_internals import logging_to_prefect
from deciderflow.flows.search_command import check_budget
from deciderflow.training.config.loading import check_params
from deciderflow.tuning.folds import FOLDS
from deciderflow.tuning.results import CHART_FILE, RESULT_FILE, SearchResult, TrialResult, settings_text
from deciderflow.tuning.runner import IN_TORCH, run_isolated, start_worker, stop_workers
from deciderflow.tuning.trials import Candidate, Outcome, TrialRequest

if TYPE_CHECKING:
    from deciderflow.tuning.dry_run import DryRun
    from deciderflow.tuning.study import Study

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 10


@task(name="trial", cache_policy=NO_CACHE, persist_result=False)
def trial_task(request: TrialRequest, slot: int, gpu: int | None) -> Outcome:
    return run_isolated(request, slot, gpu)


@flow(name="deciderflow", flow_run_name="search", persist_result=False)
def search(
    workspace: str,
    minutes: float | None = None,
    trials: int | None = None,
    apply: bool = False,
    overrides: dict[str, Any] | None = None,
    started: float | None = None,
) -> State[Any]:
    """Try kinds, bases, methods and rates on validation data, and write the best to search/result.json.

    Args:
        workspace: The workspace's absolute path.
        minutes: The budget of time. With no budget at all it is 10.
        trials: The most trials.
        apply: Write the winner's settings into params.yaml.
        overrides: Parameters by dotted key, for every trial.
        started: When the budget began, in seconds since 1970. By default, now.
    """
    switch_off_telemetry()
    os.environ.update(IN_TORCH)
    place, started = Workspace(Path(workspace)), started or time.time()
    try:
        check_budget(minutes, trials)
        with logging_to_prefect(), disk_faults(), holding_lease(place):
            result = _search(place, overrides or {}, started, trials, minutes or (None if trials else DEFAULT_MINUTES))
            create_markdown_artifact(
                "".join(f"    {line}\n" for line in (*result.table(), "", result.why)), key="search"
            )
            _conclude(place, result, apply=apply)
    except UserError as error:
        return Failed(message=str(error))
    finally:
        stop_workers()
    return Completed(message=result.why)


def _search(
    workspace: Workspace, overrides: dict[str, Any], started: float, trials: int | None, minutes: float | None
) -> SearchResult:
    if not (check_params(workspace, overrides).search.scheduler or may_have_gpu()):
        start_worker(0, None)  # it imports the libraries while this process does
    from deciderflow.tuning.dry_run import DryRun
    from deciderflow.tuning.study import Study

    with TemporaryDirectory(f".{os.getpid()}.draft", ".search.", workspace.local) as scratch:
        dry_run = DryRun(workspace, Path(scratch), overrides)
        study = Study(workspace, dry_run, started, trials, minutes)
        if study.trials:
            log.info(
                "Going on after %s, which took %s.",
                counted(len(study.trials), "trial"),
                duration(study.earlier.seconds),
            )
        with tracked_run(workspace, study.earlier.mlflow_run) as parent, _task_runner(dry_run) as (runner, gpus):
            parent.set_tags({"mlflow.runName": "search", "search": dry_run.params.search.model_dump()})
            try:
                _run_trials(workspace, dry_run, study, parent.run_id, runner, gpus)
            finally:
                stop_workers()
                study.save(parent.run_id)
            result = study.result(parent.run_id)
            result.write(workspace.root / RESULT_FILE)
            result.draw(workspace.root / CHART_FILE)
            parent.log_metrics({f"best/{result.metric}": result.best.validation if result.best else None})
            for name in (RESULT_FILE, CHART_FILE):
                parent.log_artifact(workspace.root / name)
    return result


@contextmanager
def _task_runner(dry_run: "DryRun") -> Iterator[tuple[TaskRunner[Any], list[int | None]]]:
    """With the GPU, if one is to be chosen, of each trial that can run at once."""
    if (address := dry_run.params.search.scheduler) is None:
        count = len(dry_run.machine.devices)
        with ThreadPoolTaskRunner[Any](count) as threads:
            yield threads, list(range(count)) if count > 1 else [None]
        return
    try:
        from distributed import Client
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise UserError(
            "search.scheduler needs prefect-dask. In deciderflow's checkout, run `pip install '.[dask]'`."
        ) from None
    try:
        with Client(address, timeout=15, set_as_default=False) as client:
            workers = len(client.nthreads())
    except (OSError, ValueError) as error:
        raise UserError(f"search.scheduler: no Dask scheduler answers at {address} ({error}).") from None
    if not workers:
        raise UserError(f"search.scheduler: {address} has no workers. Start some: dask worker {address} --nthreads 1")
    with DaskTaskRunner(address=address) as dask:
        yield dask, [None] * workers


def _run_trials(
    workspace: Workspace,
    dry_run: "DryRun",
    study: "Study",
    parent: str,
    runner: TaskRunner[Any],
    gpus: list[int | None],
) -> None:
    running: dict[PrefectFuture[Any], tuple[Candidate, int]] = {}
    while True:
        free = set(range(len(gpus))) - {slot for _, slot in running.values()}
        if free and (candidate := study.next([each for each, _ in running.values()])):
            if dry_run.is_trained(candidate):
                _record(workspace, study, candidate, dry_run.trained_outcome(), parent)
                continue
            log.info(
                "%s %s", "Trying" if candidate.fold is None else "Cross-validating", settings_text(candidate.overrides)
            )
            parameters = {"request": study.request(candidate), "slot": min(free), "gpu": gpus[min(free)]}
            running[runner.submit(trial_task, parameters)] = candidate, min(free)
        elif running:
            future = next(iter(as_completed(list(running))))
            found = future.result(raise_on_failure=False)
            outcome = found if isinstance(found, Outcome) else Outcome(status="failed", reason=repr(found))
            _record(workspace, study, running.pop(future)[0], outcome, parent)
        else:
            return


def _record(workspace: Workspace, study: "Study", candidate: Candidate, outcome: Outcome, parent: str) -> None:
    shown, whole = TrialResult.of(study.add(candidate, outcome, parent), study.judge), candidate.fold is None
    name = f"trial {shown.number}" + ("" if candidate.fold is None else f", fold {candidate.fold + 1} of {FOLDS}")
    said = f"{outcome.status}. {outcome.reason}"
    if outcome.status == "finished":
        accuracy = shown.accuracy.percent() if whole and shown.accuracy else f"{fmean(outcome.right):.1%}"
        said = f"{accuracy} on {len(outcome.right):,} decisions"
    log.info("%s, after %s: %s", name.capitalize(), duration(study.seconds), said)
    with suppress(UserError), tracked_run(workspace) as child:  # a failed trial's run says so in its tags
        for batch in outcome.records:
            child.post(batch)
        child.log_params({"overrides": {key.replace(".", "_"): each for key, each in shown.overrides.items()}})
        child.set_tags(
            {
                "mlflow.parentRunId": parent,
                "mlflow.runName": name,
                "status": outcome.status,
                "reason": outcome.reason,
            }
        )
        child.log_metrics(
            {
                "search/validation": shown.validation if whole else None,
                "search/cross_validation": shown.cross_validation,
                "search/seconds": outcome.seconds,
                "search/latency_ms": outcome.latency_ms,
            }
        )


def _conclude(workspace: Workspace, result: SearchResult, *, apply: bool) -> None:
    log.info("\n%s\n", "\n".join(result.table()))
    for each in result.skipped:
        log.info("Skipped %s. %s", each.settings, each.reason.partition("\n")[0])
    if result.best is None:
        raise UserError(f"{result.why} {RESULT_FILE} has each trial's reason.")
    log.info("%s %s and %s have the results.", result.why, RESULT_FILE, CHART_FILE)
    if not result.best.overrides:
        log.info("params.yaml has these settings already.")
    elif apply:
        edit_params(workspace, result.best.overrides)
        log.info("Wrote them into params.yaml.\nNext: deciderflow run")
    else:
        log.info("To write them into params.yaml, give the same command --apply.")
