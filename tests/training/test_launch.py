"""Several processes over gloo, against one."""

import shutil
import socket

import psutil
import pytest
from safetensors.torch import load_file

from deciderflow.core.formats.training import TrainingRun, Validations
from support.commands import all_end, eventually
from support.forks import be_killed, fill_the_disk, meet_a_bug, start_training, train_in_two, wait_for_ever
from support.models import save_tiny_encoder, save_tiny_model
from support.training import largest_difference
from support.workspaces import change_params, run_stages, sample_workspace

# 21 records in steps of 5: the last step has fewer records than there are processes.
TRAIN = {"max_records": 21, "batch_size": 5, "validation_limit": 7, "epochs": 2, "optimizer": "sgd", "lr": 0.001}


@pytest.fixture(scope="module")
def tiny_base(tmp_path_factory):
    """One that takes a pooling layer, whose weights are written while they are sharded."""
    return save_tiny_model(tmp_path_factory.mktemp("base"), steady=True)


def prepare(root, base, **hardware):
    workspace = sample_workspace(root, base, train=TRAIN, hardware={"micro_batch_tokens": 150, **hardware})
    run_stages(workspace, last="prepare_data")
    return workspace


def outcome(workspace):
    losses = [found.loss for found in Validations.read(workspace.train / "validations.json").validations]
    return load_file(workspace.train / "last" / "weights.safetensors"), losses


@pytest.fixture(scope="module")
def alone(tmp_path_factory, tiny_base):
    workspace = prepare(tmp_path_factory.mktemp("alone"), tiny_base)
    run_stages(workspace, "train", "train")
    return workspace


@pytest.fixture
def root(alone, tmp_path):
    """With MLflow's tables, which take seconds to make."""
    shutil.copy(alone.root / "mlflow.db", tmp_path)
    return tmp_path


def assert_matches(workspace, alone):
    (weights, losses), (own_weights, own_losses) = outcome(workspace), outcome(alone)
    assert max(losses) - min(losses) > 0.005
    assert losses == pytest.approx(own_losses, abs=1e-4)
    assert largest_difference(own_weights, weights) < 1e-4


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_processes_match_one(strategy, alone, root, tiny_base):
    workspace = prepare(root, tiny_base, processes=2, strategy=strategy)
    train_in_two(workspace, root)
    assert_matches(workspace, alone)
    assert len(list((workspace.local / "runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("fault", "status", "told"),
    [(fill_the_disk, 0, "No space left"), (meet_a_bug, 0, "Process 1 failed: a bug"), (be_killed, -9, "has died")],
)
def test_one_failure_ends_every_process_with_its_message(fault, status, told, root, tiny_base):
    train_in_two(prepare(root, tiny_base, processes=2), root, (wait_for_ever, fault), (0, status))
    assert told in (root / "0.txt").read_text()


def test_two_machines_that_share_no_disk_match_one(alone, tmp_path, tiny_base):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    first, second = (
        prepare(tmp_path / str(rank), tiny_base, machines=2, machine_rank=rank, address=address) for rank in (0, 1)
    )
    other = start_training(second)
    run_stages(first, "train", "train")
    other.join(300)
    assert other.exitcode == 0
    assert_matches(first, alone)
    assert not second.train.exists()
    assert not (second.root / "mlflow.db").exists()


def test_sigterm_stops_every_process_and_one_process_resumes(alone, root, tiny_base):
    workspace = prepare(root, tiny_base, processes=2, strategy="fsdp")
    (root / "safetensors.py").write_text("raise ImportError('a file of the user')")  # no worker may import it
    stage = start_training(workspace)

    def started():
        found = psutil.Process(stage.pid).children(recursive=True)
        return found if sum("-u" in process.cmdline() for process in found) == 2 else []  # as torchrun starts one

    processes = eventually(started)
    stage.terminate()
    stage.join(300)
    assert stage.exitcode == 130
    all_end(processes)
    change_params(workspace, hardware={"processes": 1, "strategy": "ddp"})
    run_stages(workspace, last="train")
    log = workspace.local / "runs" / TrainingRun.of(workspace.train).mlflow_run / "train.log"
    assert "Stopped and saved" in log.read_text()
    assert "Resuming after step 1" in log.read_text()
    assert_matches(workspace, alone)


def test_two_processes_tune_an_encoder_as_one_does(tmp_path):
    base = save_tiny_encoder(tmp_path / "base", "modernbert")  # it has no dropout, which differs by process
    one, two = (prepare(tmp_path / str(count), base, processes=count) for count in (1, 2))
    for workspace in (one, two):
        change_params(workspace, model={"method": "full"}, train={"lr": 0.02})
        run_stages(workspace, last="prepare_data")
    run_stages(one, "train", "train")
    train_in_two(two, tmp_path)
    assert_matches(two, one)
