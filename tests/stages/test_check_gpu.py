import json
import logging
import shutil

import pytest
import torch
import transformers

from deciderflow.core.console import GIB
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace
from deciderflow.models.decoder.planning.forecast import DecoderForecast
from deciderflow.models.machine import rented_machine
from deciderflow.stages import check_gpu
from support.models import tiny_model
from support.workspaces import change_params, run_stages, sample_workspace


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, tiny_base):
    root = tmp_path_factory.mktemp("prepared")
    shutil.copytree(tiny_base, root / "base")
    (root / "base" / "model.safetensors").write_bytes(b"never loaded")
    run_stages(sample_workspace(root, "base"), last="prepare_data")
    return root


@pytest.fixture
def workspace(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    return Workspace(shutil.copytree(prepared, tmp_path / "workspace"))


def check(workspace, machine=None, free_disk=None, **sections):
    change_params(workspace, **sections)
    run_stages(workspace, "validate_params", "validate_params")
    check_gpu.run(workspace, machine, free_disk)
    return DecoderForecast.read(workspace.out / "plan.json")


def test_other_hardware_changes_nothing_that_train_depends_on(workspace):
    def dependencies():
        return [(workspace.out / name).read_bytes() for name in ("hardware_checked", "inputs/train.json")]

    here, before = check(workspace), dependencies()
    there = check(workspace, rented_machine(24 * GIB, 2), hardware={"device": "cuda", "processes": 2})
    assert (here.plan.precision, there.plan.precision) == ("float32", "bfloat16")
    assert dependencies() == before and here.steps == there.steps
    assert here.plain_tokens > here.layouts["state_first"].tokens > here.layouts["schema_first"].tokens


def test_cuda_is_refused_and_auto_falls_back_aloud(workspace, caplog):
    with pytest.raises(UserError, match=r"hardware\.device is `cuda`, but"):
        check(workspace, hardware={"device": "cuda"})
    assert not (workspace.out / "hardware_checked").exists()
    assert check(workspace, hardware={"device": "auto"}).plan.device == "cpu"
    assert "Training on the CPU, since" in caplog.text


def test_a_small_disk_is_refused_with_what_would_fit(workspace):
    lora = sum(check(workspace).disk.values())
    with pytest.raises(UserError, match=r"What would fit: `model\.method: lora`"):
        check(workspace, free_disk=lora, model={"method": "full"})


def test_advice_that_needs_the_data(workspace, caplog):
    caplog.set_level(logging.INFO)
    tiny_model(max_position_embeddings=70).config.save_pretrained(workspace.root / "base")
    steps = check(workspace, train={"warmup_steps": 150}).steps
    assert f"warm-up of 150 outlasts the run's {steps} steps" in caplog.text
    assert "the base reads 70" in caplog.text and "Use `train.batch_size: " in caplog.text


@pytest.mark.parametrize("kernels", [False, True])
def test_a_hybrid_on_cuda_wants_its_kernels(workspace, caplog, kernels):
    tiny_model("qwen3_5_text").config.save_pretrained(workspace.root / "base")
    check(workspace, rented_machine(24 * GIB, 1).model_copy(update={"fast_kernels": kernels}))
    assert ("flash-linear-attention" in caplog.text) != kernels


def test_an_unproven_family_gets_plain_rows(workspace, caplog):
    tiny_model("olmo2").config.save_pretrained(workspace.root / "base")
    forecast = check(workspace)
    assert not forecast.plan.fast_path and forecast.layouts["state_first"].tokens == forecast.plain_tokens
    assert "not proven on olmo2" in caplog.text


@pytest.mark.parametrize(
    ("config", "told"),
    [
        (transformers.GPT2Config(n_layer=1).to_dict(), "GPT2LMHeadModel lacks"),
        ({"model_type": "t5"}, "no causal language model"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "no causal language model"),
        ({"model_type": "llama", "num_hidden_layers": 1, "quantization_config": {"bits": 4}}, "quantized"),
        ({"model_type": "llama", "hidden_size": "wide"}, "no causal language model"),
    ],
)
def test_a_base_that_cannot_be_served_is_refused(workspace, config, told):
    (workspace.root / "base" / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=told):
        check(workspace)


def test_a_tokenizer_with_too_few_labels_is_refused(workspace):
    path = workspace.root / "base" / "tokenizer.json"
    content = json.loads(path.read_text())
    content["model"]["merges"] = []
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match="255 option letters"):
        check(workspace)
