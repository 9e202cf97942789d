"""Several processes over gloo, against one."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from safetensors.torch import load_file

from deciderflow.core.formats.training import TrainingRun, Validations
from support.forks import be_killed, fill_the_disk, meet_a_bug, train_in_two, wait_for_ever
from support.models import save_tiny_encoder, save_tiny_model
from support.training import largest_difference
from support.workspaces import change_params, run_stages, sample_workspace

# 21 records in steps of 5: the last step has fewer records than there are processes.
TRAIN = {"max_records": 21, "batch_size": 5, "validation_limit": 7, "epochs": 2, "optimizer": "sgd", "lr": 0.001}
STAGE = [sys.executable, "-c", "from deciderflow.cli.main import main; main()", "stage", "train"]


@pytest.fixture(scope="module")
def tiny_base(tmp_path_factory):
    """One that takes a pooling layer, whose weights are written while they are sharded."""
    return save_tiny_model(tmp_path_factory.mktemp("base"), steady=True)


def prepare(root, base, **hardware):
    workspace = sample_workspace(root, base, train=TRAIN, hardware={"micro_batch_tokens": 150, **hardware})
    run_stages(workspace, last="prepare_data")
    return workspace


def outcome(workspace):
    losses = [each.loss for each in Validations.read(workspace.train / "validations.json").validations]
    return load_file(workspace.train / "last" / "weights.safetensors"), losses


@pytest.fixture(scope="module")
def alone(tmp_path_factory, tiny_base):
    workspace = prepare(tmp_path_factory.mktemp("alone"), tiny_base)
    run_stages(workspace, "train", "train")
    return outcome(workspace)


def assert_matches(workspace, alone):
    weights, losses = outcome(workspace)
    assert max(losses) - min(losses) > 0.005
    assert losses == pytest.approx(alone[1], abs=1e-4)
    assert largest_difference(alone[0], weights) < 1e-4


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_match_one(strategy, alone, tmp_path, tiny_base):
    workspace = prepare(tmp_path, tiny_base, processes=2, strategy=strategy)
    train_in_two(workspace, tmp_path)
    assert_matches(workspace, alone)
    assert len(list((workspace.local / "runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("fault", "status", "told"),
    [(fill_the_disk, 0, "No space left"), (meet_a_bug, 0, "Process 1 failed: a bug"), (be_killed, -9, "has died")],
)
def test_one_failure_ends_every_process_with_its_message(fault, status, told, tmp_path, tiny_base):
    train_in_two(prepare(tmp_path, tiny_base, processes=2), tmp_path, (wait_for_ever, fault), (0, status))
    assert told in (tmp_path / "0.txt").read_text()


def test_two_machines_that_share_no_disk_match_one(alone, tmp_path, tiny_base):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    first, second = (
        prepare(tmp_path / str(rank), tiny_base, machines=2, machine_rank=rank, address=address) for rank in (0, 1)
    )
    with subprocess.Popen(STAGE, cwd=second.root) as other:
        run_stages(first, "train", "train")
    assert other.returncode == 0
    assert_matches(first, alone)
    assert not second.train.exists()
    assert not (second.root / "mlflow.db").exists()


def test_sigterm_stops_every_process_and_one_process_resumes(tmp_path, tiny_base):
    workspace = prepare(tmp_path, tiny_base, processes=2, strategy="fsdp")
    change_params(workspace, train={"epochs": 8})
    run_stages(workspace, last="prepare_data")
    with subprocess.Popen(STAGE, cwd=workspace.root) as stage:
        while not list(workspace.local.glob("unfinished/*/checkpoints/step-*")):
            assert stage.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(stage.pid).children(recursive=True)
        os.kill(stage.pid, signal.SIGTERM)
    assert stage.returncode != 0
    assert len(workers) >= 3
    assert not any(worker.is_running() for worker in workers)
    change_params(workspace, hardware={"processes": 1, "strategy": "ddp"})
    run_stages(workspace, last="train")
    log = workspace.local / "runs" / TrainingRun.of(workspace.train).mlflow_run / "train.log"
    assert "Stopped and saved" in log.read_text()
    assert "Resuming after step" in log.read_text()


def test_two_processes_tune_an_encoder_as_one_does(tmp_path):
    base = save_tiny_encoder(tmp_path / "base", "modernbert")  # it has no dropout, which differs by process
    one, two = (prepare(tmp_path / str(count), base, processes=count) for count in (1, 2))
    for workspace in (one, two):
        change_params(workspace, model={"method": "full"}, train={"lr": 0.02})
        run_stages(workspace, last="prepare_data")
    run_stages(one, "train", "train")
    train_in_two(two, tmp_path)
    assert_matches(two, outcome(one))
