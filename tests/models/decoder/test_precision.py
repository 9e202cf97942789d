"""Fewer bits: QLoRA, merging into bfloat16, and a CPU that is faster in bfloat16."""

import json

import numpy as np
import pytest
import torch
from decider.infer import Decider
from safetensors.torch import load_file

from deciderflow.core.formats.calibration import LOGITS_FILE, read_logits
from deciderflow.core.formats.training import TrainingRun, Validations
from deciderflow.core.params.sections import ModelParams
from deciderflow.data.record_files import open_split
from deciderflow.models import machine
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import ModelFolder
from deciderflow.stats.temperature import Likelihood
from deciderflow.training.job import Job
from deciderflow.training.loop import Training
from support.fake_cuda import fake_cuda
from support.models import save_tiny_model, tiny_model
from support.training import TEAM
from support.workspaces import change_params, run_stages, sample_workspace

FEW = {"max_records": 16, "batch_size": 8}
SMALL = {"validation_share": 0.05, "test_share": 0.05}


@pytest.fixture(scope="module")
def narrow_base(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("narrow"))
    tiny_model().bfloat16().save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("rate", "saved", "scored"), [(2e-5, torch.float32, "float32"), (2e-2, torch.bfloat16, "bfloat16")]
)
def test_a_merged_model_keeps_what_it_learnt(rate, saved, scored, narrow_base, tmp_path):
    workspace = sample_workspace(
        tmp_path,
        narrow_base,
        model={"label_rows": "keep"},
        train=FEW | {"lr": rate, "warmup_steps": 0},
        hardware={"precision": "bfloat16"},
        data={"validation_share": 0},
    )
    run_stages(workspace, last="calibrate")
    name, adapters = "model.layers.0.mlp.up_proj", load_file(workspace.train / "best" / "weights.safetensors")
    low, high = (adapters[f"language_model.{name}.lora_{side}.default.weight"] for side in "AB")
    before, after = (
        load_file(folder / "model.safetensors")[f"{name}.weight"] for folder in (narrow_base, workspace.model)
    )
    learnt = high @ low * ModelParams().lora_alpha / ModelParams().lora_rank
    assert (after.float() - before.float() - learnt).norm() < 0.1 * learnt.norm()
    assert after.dtype == saved
    assert ("dtype=torch.float32" in (workspace.model / "README.md").read_text()) == (saved == torch.float32)
    with fake_cuda():
        assert DecoderScorer(ModelFolder(workspace.model), "cuda").precision == scored


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_qlora_ships_the_model_that_it_trained(precision, tmp_path):
    base = save_tiny_model(tmp_path / "base", steady=True)
    hardware = {"qlora": True, "precision": precision}
    workspace = sample_workspace(tmp_path, base, train=FEW | {"lr": 3e-3}, hardware=hardware, data=SMALL)
    run_stages(workspace, last="calibrate")
    run, scorer = TrainingRun.of(workspace.train), DecoderScorer(ModelFolder(workspace.model), "cpu")
    trained = {
        validation.step: validation.loss
        for validation in Validations.read(workspace.train / "validations.json").validations
    }
    decisions = [
        (record.state, decision) for record in open_split(workspace, "validation") for decision in record.decisions
    ]
    logits = scorer.logits((state, decision.question) for state, decision in decisions)
    shipped = Likelihood(zip(logits, (decision.one_hot for _, decision in decisions), strict=True))
    tolerance = 1e-4 if precision == "float32" else 0.05
    assert shipped.loss() / shipped.decisions == pytest.approx(trained[run.best_step], abs=tolerance)
    job = Job(workspace)
    network = job.kind.make_trainee(job.setup, run.plan).network
    assert network.layers()[0].mlp.up_proj.base_layer.weight.dtype == torch.uint8
    answer = Decider(str(workspace.model)).system_one("My parcel is late", {"team": TEAM.request()})["answers"]["team"]
    ours = next(scorer.probabilities([("My parcel is late", TEAM)]))
    assert list(answer["probabilities"].values()) == pytest.approx(ours, abs=0.01)


@pytest.fixture
def fast_bfloat16(monkeypatch):
    """A CPU with the instructions, and a model that counts as large. Gives a product's seconds in each type."""
    seconds = {torch.float32: 4, torch.bfloat16: 1}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(machine, "_product_seconds", seconds.get)
    for module in ("models.machine", "models.decoder.scoring"):
        monkeypatch.setattr(f"deciderflow.{module}.LEAST_WEIGHTS", 0)
    machine.bfloat16_wins.cache_clear()
    yield seconds
    machine.bfloat16_wins.cache_clear()


def test_a_run_in_bfloat16_resumes_exactly_whatever_is_measured_then(fast_bfloat16, tiny_base, tmp_path, monkeypatch):
    whole, broken = (sample_workspace(tmp_path / name, tiny_base, train=FEW, data=SMALL) for name in "ab")
    run_stages(whole, last="train")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        step = Training._step
        patch.setattr(
            Training, "_step", lambda self, metrics: (step(self, metrics), setattr(self, "must_stop", lambda: True))
        )
        run_stages(broken, last="train")
    fast_bfloat16[torch.bfloat16] = 4
    machine.bfloat16_wins.cache_clear()
    run_stages(broken, "train", "train")
    assert TrainingRun.of(broken.train).plan.precision == "bfloat16"
    first, second = (load_file(workspace.train / "last" / "weights.safetensors") for workspace in (whole, broken))
    assert all(torch.equal(first[name], second[name]) for name in first)
    change_params(broken, train={"seed": 1})
    run_stages(broken, last="check_gpu")
    assert json.loads((broken.out / "plan.json").read_bytes())["plan"]["precision"] == "float32"


def test_a_released_workspace_stays_in_float32(fast_bfloat16, tiny_base, tmp_path):
    workspace = sample_workspace(tmp_path, tiny_base)
    (tmp_path / "defaults.lock.json").write_text('{"format": 1, "edition": 1}')
    run_stages(workspace, last="check_gpu")
    assert json.loads((workspace.out / "plan.json").read_bytes())["plan"]["precision"] == "float32"


def test_an_encoder_fitted_in_bfloat16_answers_much_the_same(fast_bfloat16, encoder_base, tmp_path):
    workspace, found = sample_workspace(tmp_path, encoder_base, data=SMALL), {}
    for allowed in (True, False):
        change_params(workspace, hardware={"cpu_bfloat16": allowed})
        run_stages(workspace, last="calibrate")
        found[TrainingRun.of(workspace.train).plan.precision] = read_logits(workspace.calibration / LOGITS_FILE)
    narrow, wide = (np.concatenate([logits.ravel() for logits in found[name]]) for name in ("bfloat16", "float32"))
    assert not np.array_equal(narrow, wide) and np.corrcoef(narrow, wide)[0, 1] > 0.98
