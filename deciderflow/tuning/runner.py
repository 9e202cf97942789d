"""Run a trial in a process of its own, which may run out of memory or out of time and take nothing else with it."""

import io
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from deciderflow.core.environment import short_spins
from deciderflow.core.files import sweep_drafts
from deciderflow.core.processes import ChildGroup, OutputForwarder, signal_group
from deciderflow.core.workspace import Workspace, user_cache
from deciderflow.tuning.trials import CURVES_FILE, OUTCOME_FILE, Outcome, TrialRequest

# Converting each tuned encoder to ONNX, only to time it, would eat the budget.
IN_TORCH = {"DECIDERFLOW_RUNTIME": "torch"}

_workers: dict[tuple[int, int | None], ChildGroup] = {}  # each keeps its libraries imported between trials


def start_worker(slot: int, gpu: int | None) -> ChildGroup:
    if (worker := _workers.get((slot, gpu))) is None or worker.process.poll() is not None:
        environment = {**os.environ, **IN_TORCH, **short_spins()}
        if gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        command = [sys.executable, "-P", "-m", "deciderflow.tuning.worker", str(os.getpid())]
        worker = _workers[slot, gpu] = ChildGroup(command, Path(gettempdir()), environment)
    return worker


def stop_workers() -> None:
    while _workers:
        signal_group(_workers.popitem()[1].process, signal.SIGKILL)


def run_isolated(request: TrialRequest, slot: int, gpu: int | None) -> Outcome:
    started, worker, output = time.monotonic(), start_worker(slot, gpu), OutputForwarder(io.StringIO())
    with _workspace_of(request) as root:
        timer = threading.Timer(
            min(request.seconds, threading.TIMEOUT_MAX), signal_group, [worker.process, signal.SIGKILL]
        )
        timer.start()
        try:
            with suppress(BrokenPipeError):  # following it shows why
                assert worker.process.stdin
                worker.process.stdin.write(json.dumps(str(root)).encode() + b"\n")
                worker.process.stdin.flush()
            worker.follow(output)
        finally:
            timer.cancel()
        if output.status == 0:
            return Outcome.read(root / OUTCOME_FILE)
    if (seconds := time.monotonic() - started) >= request.seconds:
        return Outcome(status="out of time", seconds=seconds)
    killed = worker.process.returncode == -signal.SIGKILL
    return Outcome(
        status="failed",
        seconds=seconds,
        reason="It was killed, most likely for lack of memory." if killed else output.cause(),
    )


@contextmanager
def _workspace_of(request: TrialRequest) -> Iterator[Path]:
    vectors = Path(request.vectors or user_cache() / "vectors.db")
    vectors.parent.mkdir(parents=True, exist_ok=True)
    sweep_drafts(vectors.parent, "trial")
    with TemporaryDirectory(f".{os.getpid()}.draft", ".trial.", vectors.parent) as scratch:
        root = Path(scratch)
        for name, content in {**request.files, CURVES_FILE: json.dumps(request.curves).encode()}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        Workspace(root).local.mkdir()
        (Workspace(root).local / vectors.name).symlink_to(vectors)
        yield root
