"""The train stage in processes that are forked from one that has imported the libraries."""

import multiprocessing
import os
import sys

from deciderflow.flows.services import free_port
from deciderflow.stages.train import checkpoints, stage, worker
from deciderflow.stages.train.job import Job
from deciderflow.stages.train.loop import Training

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        stage.__name__,
        "deciderflow.models.decoder.training.trainee",
        "deciderflow.models.encoder.writing",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.store.model_registry.sqlalchemy_store",
        "transformers.models.llama.modeling_llama",
    ]
)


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
    process = CONTEXT.Process(target=_train, args=(workspace, number, point, call))
    process.start()
    process.join(300)
    return process.exitcode


def _work(settings, *arguments):
    os.environ.update(settings)
    worker.main(*arguments)


def train_in_two(workspace, mailbox):
    """As torchrun would start the workers."""
    job = Job(workspace)
    arguments = str(workspace.root), job.kind.make_plan(job.setup).model_dump_json(), str(mailbox), str(os.getpid())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    workers = [
        CONTEXT.Process(target=_work, args=(shared | {"RANK": rank, "LOCAL_RANK": rank}, *arguments)) for rank in "01"
    ]
    for each in workers:
        each.start()
    assert [each.join(300) or each.exitcode for each in workers] == [0, 0]
