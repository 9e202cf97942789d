"""The Prefect flow: a task for each trial."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Any

from prefect import State, flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.states import Completed, Failed
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from deciderflow.core.environment import may_have_gpu, short_spins
from deciderflow.core.errors import UserError, disk_faults
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.search import check_budget
from deciderflow.core.processes import OutputForwarder, PipedChild
from deciderflow.core.workspace import Workspace
from deciderflow.flows.prefect_internals import begin_flow, logging_to_prefect
from deciderflow.flows.stage import call_stage, dry_run
from deciderflow.flows.worker import stop_workers, worker_in
from deciderflow.tuning.results import conclude
from deciderflow.tuning.trials import IN_TORCH, OUTCOME_FILE, Candidate, Outcome, TrialRequest

if TYPE_CHECKING:
    from deciderflow.tuning.dry_run import DryRun
    from deciderflow.tuning.study import Study

DEFAULT_MINUTES = 10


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
    begin_flow()
    os.environ.update(IN_TORCH)
    place, started, overrides = Workspace(Path(workspace)), started or time.time(), overrides or {}
    try:
        check_budget(minutes, trials)
        if not (check_params(place, overrides).search.scheduler or may_have_gpu()):
            _trial_worker(0, None).send(["preload"])  # it imports the libraries while this process does
        from deciderflow.tuning.dry_run import DryRun
        from deciderflow.tuning.study import Study

        with logging_to_prefect(), disk_faults(), holding_lease(place), dry_run(place) as scratch:
            prepared = DryRun(scratch, overrides, call_stage)
            study = Study(place, prepared, started, trials, minutes or (None if trials else DEFAULT_MINUTES))
            with study.tracked(), _task_runner(prepared) as (runner, gpus):
                _run_trials(study, runner, gpus)
                result = study.finish()
            table = "".join(f"    {line}\n" for line in (*result.table(), "", result.why))
            create_markdown_artifact(table, key="search")
            conclude(place, result, apply=apply)
    except UserError as error:
        return Failed(message=str(error))
    finally:
        stop_workers()
    return Completed(message=result.why)


@contextmanager
def _task_runner(prepared: "DryRun") -> Iterator[tuple[TaskRunner[Any], list[int | None]]]:
    """With the GPU, if one is to be chosen, of each trial that can run at once."""
    if (address := prepared.params.search.scheduler) is None:
        count = len(prepared.machine.devices)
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


def _run_trials(study: "Study", runner: TaskRunner[Any], gpus: list[int | None]) -> None:
    running: dict[PrefectFuture[Any], tuple[Candidate, int]] = {}
    try:
        while True:
            free = set(range(len(gpus))) - {slot for _, slot in running.values()}
            if free and (candidate := study.next([begun for begun, _ in running.values()])):
                if request := study.begin(candidate):
                    parameters = {"request": request, "slot": min(free), "gpu": gpus[min(free)]}
                    running[runner.submit(trial_task, parameters)] = candidate, min(free)
            elif running:
                future = next(iter(as_completed(list(running))))
                found = future.result(raise_on_failure=False)
                outcome = found if isinstance(found, Outcome) else Outcome(status="failed", reason=repr(found))
                study.record(running.pop(future)[0], outcome)
            else:
                return
    finally:
        stop_workers()  # or the runner would wait for their trials


@task(name="trial", cache_policy=NO_CACHE, persist_result=False)
def trial_task(request: TrialRequest, slot: int, gpu: int | None) -> Outcome:
    """In a worker, which may run out of memory or out of time and take nothing else with it."""
    started, worker, output = time.monotonic(), _trial_worker(slot, gpu), OutputForwarder()
    with request.workspace() as workspace:
        timer = threading.Timer(min(request.seconds, threading.TIMEOUT_MAX), worker.kill)
        timer.start()
        try:
            worker.send(["trial", str(workspace.root)])
            if (status := worker.follow(output)) == 0:
                return Outcome.read(workspace.root / OUTCOME_FILE)
        finally:
            timer.cancel()
    if (seconds := time.monotonic() - started) >= request.seconds:
        return Outcome(status="out of time", seconds=seconds)
    reason = "It was killed, most likely for lack of memory." if status == -signal.SIGKILL else output.cause()
    return Outcome(status="failed", seconds=seconds, reason=reason)


def _trial_worker(slot: int, gpu: int | None) -> PipedChild:
    environment = {**os.environ, **IN_TORCH, **short_spins()}
    if gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    return worker_in(Path(gettempdir()), environment, slot)
