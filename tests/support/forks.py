"""The train stage in processes that are forked from one that has imported the libraries."""

import errno
import multiprocessing
import os
import signal
import sys
import threading

from deciderflow.flows.services import free_port
from deciderflow.stages import train
from deciderflow.training import checkpoints, torchrun
from deciderflow.training.job import Job
from deciderflow.training.loop import Training

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        train.__name__,
        "deciderflow.models.decoder.training.trainee",
        "deciderflow.models.encoder.writing",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.store.model_registry.sqlalchemy_store",
        "transformers.models.llama.modeling_llama",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "torch.distributed.fsdp",
        "peft",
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
    _stage(workspace)


def _stage(workspace):
    os.chdir(workspace.root)
    try:
        train.run(workspace)
    except KeyboardInterrupt:
        sys.exit(130)


def start_training(workspace):
    process = CONTEXT.Process(target=_stage, args=(workspace,))
    process.start()
    return process


def train_until_signal(workspace, number, point, call):
    """The signal comes just before that call of a step, of a save, or in the writing of a save. Returns the status."""
    process = CONTEXT.Process(target=_train, args=(workspace, number, point, call))
    process.start()
    process.join(300)
    return process.exitcode


def _work(settings, step, *arguments):
    os.environ.update(settings)
    Training._step = step or Training._step
    torchrun.main(*arguments)


def wait_for_ever(*_):
    """As in a collective under NCCL, which does not notice that a peer has gone."""
    threading.Event().wait()


def fill_the_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def meet_a_bug(*_):
    raise ValueError("a bug")


def be_killed(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def train_in_two(workspace, mailbox, steps=(None, None), statuses=(0, 0)):
    """As torchrun would start the workers. `steps` stand in for each one's training step."""
    job = Job(workspace)
    arguments = str(workspace.root), job.plan().model_dump_json(), str(mailbox)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    workers = [
        CONTEXT.Process(target=_work, args=(shared | {"RANK": rank, "LOCAL_RANK": rank}, step, *arguments), daemon=True)
        for rank, step in zip("01", steps, strict=True)
    ]
    for process in workers:
        process.start()
    assert [process.join(300) or process.exitcode for process in workers] == list(statuses)
