"""A run's adapters stay beside the weights that they learnt with, whatever would fit by the time it resumes."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.models.decoder.planning import plans
from deciderflow.training.job import Job
from deciderflow.training.loop import Training
from support.workspaces import change_params, run_stages, sample_workspace

TRAIN = {"max_records": 4, "batch_size": 2, "validation_limit": 2}


def leave_room_for_4_bits_only(patch):
    patch.setattr(plans, "peak_memory", lambda job, plan, kernels: 0 if plan.qlora else 2**60)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_base):
    """Two runs that took QLoRA by themselves: one to its end, and one that was stopped."""
    root = tmp_path_factory.mktemp("runs")
    whole = sample_workspace(root / "whole", tiny_base, model={"label_rows": "keep"}, train=TRAIN)
    with pytest.MonkeyPatch.context() as patch:
        leave_room_for_4_bits_only(patch)
        run_stages(whole, last="check_gpu")
        stopped = Workspace(shutil.copytree(whole.root, root / "stopped"))
        run_stages(whole, "train", "train")
        patch.setattr(Training, "must_stop", property(lambda _: lambda: True, lambda *_: None))
        with pytest.raises(KeyboardInterrupt):
            run_stages(stopped, "train", "train")
    return whole, stopped


@pytest.fixture
def stopped(runs, tmp_path):
    return Workspace(shutil.copytree(runs[1].root, tmp_path / "copy"))


def test_it_resumes_in_4_bits_though_the_whole_base_would_fit_now(runs, stopped):
    (Job(stopped).folder / "run.json").unlink()  # as after a kill
    run_stages(stopped, "train", "train")
    assert TrainingRun.of(stopped.train).plan.qlora
    resumed, unbroken = (load_file(run.train / "last" / "weights.safetensors") for run in (stopped, runs[0]))
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_a_checkpoint_of_format_1_resumes_as_its_run_was_planned(stopped):
    for path in Job(stopped).folder.glob("checkpoints/*/progress.json"):
        content = json.loads(path.read_bytes())
        del content["qlora"]
        path.write_text(json.dumps(content | {"format": 1}))
    assert Job(stopped).plan().qlora


def test_a_run_that_began_whole_is_not_packed_when_memory_is_short(stopped, monkeypatch):
    for path in Job(stopped).folder.glob("checkpoints/*/progress.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"qlora": False}))
    leave_room_for_4_bits_only(monkeypatch)
    with pytest.raises(UserError, match="Training needs at least"):
        Job(stopped).plan()


def test_a_setting_that_would_change_it_is_refused(stopped):
    change_params(stopped, hardware={"qlora": False})
    with pytest.raises(UserError, match=r"began with QLoRA.*Set hardware.qlora to null"):
        run_stages(stopped, "validate_params", "train")
    assert Job(stopped).checkpoints.newest().step == 1


def test_a_named_checkpoint_is_continued_as_it_was_trained(runs, stopped):
    shutil.copytree(runs[0].train / "last", stopped.root / "first")
    change_params(stopped, train={"resume_from": "first", "epochs": 2})
    run_stages(stopped, "validate_params", "prepare_data")
    assert Job(stopped).plan().qlora
