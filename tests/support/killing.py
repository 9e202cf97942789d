"""Run the train stage in a process that signals itself at a chosen point."""

import multiprocessing
import os
import sys

from deciderflow.stages.train import checkpoints, stage
from deciderflow.stages.train.loop import Training


def _train(workspace, number, point, call):
    owner, name = {"step": (Training, "_step"), "save": (Training, "_save"), "write": (checkpoints, "save_file")}[point]
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return original(*arguments)

    setattr(owner, name, counted)
    try:
        stage.run(workspace)
    except KeyboardInterrupt:
        sys.exit(130)


def train_until_signal(workspace, number, point, call):
    """The signal comes just before that call of a step, of a save, or in the writing of a save. Returns the status."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([stage.__name__, "mlflow.store.tracking.sqlalchemy_store"])
    process = context.Process(target=_train, args=(workspace, number, point, call))
    process.start()
    process.join(300)
    return process.exitcode
