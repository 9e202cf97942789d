"""Loss scaling, in real float16."""

import pytest
import torch

from deciderflow.core.errors import UserError
from support.fake_cuda import fake_cuda
from support.training import TRAIN, largest_difference, make_training, run_training
from support.workspaces import run_stages, sample_workspace

PLAIN = {"model": {"label_rows": "keep"}, "optimizer": "sgd", "lr": 0.1}


def weights_after_a_step(precision, scale=None):
    training = make_training(None, plan={"precision": precision}, **PLAIN)
    learner = training.learner
    if scale:
        weights, state = learner.snapshot()
        learner.restore(weights, state | {"scaler/scale": torch.tensor(scale)})
    overflows = learner.step(training.trainee.writer.examples(TRAIN[:2], "seed"), 1.0)[3]
    return {name: weight for name, weight in learner.snapshot()[0].items() if "lora_B" in name}, overflows


@pytest.mark.parametrize(("scale", "overflows"), [(2.0**22, True), (2.0**-40, False)], ids=["too high", "collapsed"])
def test_a_step_is_that_of_float32_whatever_the_loss_scale(scale, overflows):
    found, counted = weights_after_a_step("float16", scale)
    assert largest_difference(weights_after_a_step("float32")[0], found) < 1e-4
    assert bool(counted) == overflows


def test_a_gradient_that_overflows_at_every_scale_stops_the_run(tmp_path):
    training = make_training(tmp_path, plan={"precision": "float16"}, batch_size=1, **PLAIN)
    training.validation = []
    adapter = training.learner.network.layers()[0].mlp.up_proj.lora_B["default"].weight
    adapter.register_hook(lambda gradient: (1e9 * gradient).half().float())
    with pytest.raises(UserError, match=r"at step 1, .*overflows float16.*hardware.precision: float32"):
        run_training(training)
    assert training.checkpoints.newest().step == 0


def test_the_run_says_how_many_steps_overflowed(tmp_path, tiny_base, monkeypatch, caplog):
    caplog.set_level("INFO")
    scaler = torch.amp.GradScaler
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *given, **named: scaler(*given, 2.0**24, **named))
    workspace = sample_workspace(
        tmp_path,
        tiny_base,
        model={"label_rows": "keep"},
        train={"max_records": 2, "batch_size": 2, "validation_limit": 2},
        hardware={"device": "cuda"},
    )
    run_stages(workspace, last="validate_params")
    with fake_cuda((7, 5)):
        run_stages(workspace, "prepare_data", "train")
    assert "1 of 1 steps overflowed float16" in caplog.text
