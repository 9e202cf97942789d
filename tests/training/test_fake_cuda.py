"""The CUDA path, on a device that only pretends."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from decider import mps_ops
from transformers.integrations.hub_kernels import use_kernel_func_from_hub_with_fallback
from transformers.models.qwen3_5 import modeling_qwen3_5

from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import TrainingRun
from deciderflow.models.decoder.network import attention
from deciderflow.models.decoder.network.recurrence import plain_kernel
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import ModelFolder
from support.fake_cuda import fake_cuda, fake_mps
from support.models import save_tiny_model
from support.training import TRAIN, gradients, largest_difference, make_training, run_training
from support.workspaces import run_stages, sample_workspace

CUDA = {"device": "cuda"}
STOCK_KERNEL = modeling_qwen3_5.torch_chunk_gated_delta_rule
PLAIN_KERNEL = plain_kernel(STOCK_KERNEL)


@pytest.fixture(autouse=True)
def no_fast_kernels(monkeypatch):
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", PLAIN_KERNEL)


def test_a_tensor_left_on_the_cpu_fails(monkeypatch):
    monkeypatch.setattr("deciderflow.training.learner.to_device", lambda values, _: torch.as_tensor(values))
    with fake_cuda(), pytest.raises(RuntimeError, match="found cuda:0 and cpu"):
        training = make_training(None, plan=CUDA)
        training.learner.step(training.trainee.writer.examples(TRAIN[:2], "seed"), 1.0)


@pytest.mark.parametrize(("family", "method"), [("qwen3_5_text", "lora"), ("gemma3_text", "full")])
def test_it_trains_and_resumes_as_the_cpu_does(family, method, tmp_path):
    settings = {"model": {"method": method}, "epochs": 1}
    run_training(expected := make_training(tmp_path / "cpu", family, **settings))
    with fake_cuda():
        first = make_training(tmp_path / "cuda", family, plan=CUDA, **settings)
        first.must_stop = lambda: first.progress.step == 2
        run_training(first)
        run_training(second := make_training(tmp_path / "cuda", family, plan=CUDA, **settings))
        assert second.learner.network.fast_path and second.learner.network.device.type == "cuda"
    losses = [[step.loss for step in training.progress.steps] for training in (second, expected)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "capability", "precision"),
    [("decoder", (7, 5), "float16"), ("encoder", (8, 0), "bfloat16")],
)
def test_the_whole_pipeline(kind, capability, precision, tmp_path, encoder_base, caplog):
    caplog.set_level("INFO")
    base = encoder_base if kind == "encoder" else save_tiny_model(tmp_path / "base", steady=True)
    workspace = sample_workspace(
        tmp_path,
        base,
        model={"method": "full" if kind == "encoder" else "lora"},
        train={"max_records": 16, "batch_size": 8, "validation_limit": 8},
        hardware=CUDA,
        calibrate={"encoder": str(encoder_base)},
        evaluate={"fragility_decisions": 4},
        data={"test_share": 0.05, "validation_share": 0.05},
    )
    with fake_cuda(capability):
        run_stages(workspace, last="evaluate")
    assert TrainingRun.of(workspace.train).plan.precision == precision
    assert "A trial step ran on Fake GPU" in caplog.text and "padded rows." not in caplog.text


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "float16"), ((8, 0), "bfloat16")])
def test_a_card_scores_in_a_type_that_its_tensor_cores_have(capability, precision, tiny_base):
    with fake_cuda(capability):
        assert DecoderScorer(ModelFolder(tiny_base), "cuda").precision == precision


def test_a_model_that_outgrows_the_card_is_scored_on_the_cpu(tiny_base):
    with fake_cuda(memory=1000):
        assert DecoderScorer(ModelFolder(tiny_base), "cuda").network.device.type == "cpu"


def test_the_plain_kernel_passes_an_installed_fast_one_by(monkeypatch):
    fla = SimpleNamespace(ops=SimpleNamespace(gated_delta_rule=SimpleNamespace()))
    fla.ops.gated_delta_rule.chunk_gated_delta_rule = lambda query, key, value: "fast"
    monkeypatch.setitem(sys.modules, "fla", fla)

    @use_kernel_func_from_hub_with_fallback("chunk_gated_delta_rule", "fla")
    def kernel(query, key, value, **_):
        return "plain"

    with fake_cuda():
        inputs = [torch.zeros(1).to("cuda")] * 3
        assert (kernel(*inputs), plain_kernel(kernel)(*inputs)) == ("fast", "plain")


def with_kernel(monkeypatch, kernel):
    kernel.__wrapped__ = PLAIN_KERNEL
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", kernel)


def step_gradients(count, family="qwen3_5_text", **plan):
    training = make_training(None, family, plan=plan)
    return training, gradients(training, training.trainee.writer.examples(TRAIN[:count], "seed"))[1]


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_fast_kernel_meets_few_numbers_of_segments(fast_path, monkeypatch):
    expected, counts = step_gradients(6, fast_path=fast_path)[1], set()

    def kernel(query, *rest, **options):
        counts.add(len(query))
        return PLAIN_KERNEL(query, *rest, **options)

    with_kernel(monkeypatch, kernel)
    with fake_cuda():
        training, found = step_gradients(6, fast_path=fast_path, **CUDA)
    assert training.learner.network.fast_path == fast_path
    assert max(counts) > 4 and all(count.bit_count() == 1 for count in counts)
    assert largest_difference(expected, found) < 1e-4


def refuse(*_):
    raise RuntimeError("Triton >= 3.4.0 on Hopper GPUs produces incorrect results")


@pytest.mark.parametrize("in_backward", [refuse, lambda gradient: 2 * gradient], ids=["raises", "is wrong"])
def test_a_fast_kernel_that_fails_gives_way_to_the_plain_one(in_backward, monkeypatch, caplog):
    expected = step_gradients(3)[1]

    def kernel(*arguments, **options):
        output, state = PLAIN_KERNEL(*arguments, **options)
        if output.requires_grad:
            output.register_hook(in_backward)
        return output, state

    with_kernel(monkeypatch, kernel)
    with fake_cuda():
        assert largest_difference(expected, step_gradients(3, **CUDA)[1]) < 1e-4
    assert "using the plain ones" in caplog.text


def test_a_shared_prefix_path_that_raises_gives_way_to_padded_rows(monkeypatch, caplog):
    expected, attend = step_gradients(3, "llama")[1], attention._attend

    def broken(*arguments, **options):
        if (output := attend(*arguments, **options)).requires_grad:
            output.register_hook(refuse)
        return output

    monkeypatch.setattr(attention, "_attend", broken)
    training, found = step_gradients(3, "llama")
    assert not training.learner.network.fast_path and "fails here (Triton" in caplog.text
    assert largest_difference(expected, found) < 1e-4


def test_the_check_refuses_a_card_on_which_a_step_fails(tmp_path, tiny_base, monkeypatch):
    workspace = sample_workspace(tmp_path, tiny_base, hardware=CUDA)
    monkeypatch.setattr(torch.Tensor, "backward", refuse)
    with fake_cuda(), pytest.raises(UserError, match=r"trial step failed on Fake GPU: Triton.*nvidia-smi"):
        run_stages(workspace, last="check_gpu")
    assert not (workspace.out / "hardware_checked").exists()


@pytest.fixture
def apple_kernel(monkeypatch):
    """decider-ai's own. Its patches of transformers are undone afterwards."""

    # decider-ai patches only a function that shows these parameters, which the `kernels` package's wrapper hides.
    def stock(query, key, value, g, beta, chunk_size=64, **options):
        return STOCK_KERNEL(query, key, value, g=g, beta=beta, chunk_size=chunk_size, **options)

    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", stock)
    monkeypatch.setenv("DECIDER_MPS_MOE_PATCH", "0")
    monkeypatch.setattr(modeling_qwen3_5, "causal_conv1d_fn", modeling_qwen3_5.causal_conv1d_fn)
    monkeypatch.setattr(mps_ops, "mps_chunk_gated_delta_rule", spy := Mock(wraps=mps_ops.mps_chunk_gated_delta_rule))
    return spy


@pytest.mark.parametrize(("key_heads", "suits"), [(4, True), (2, False)])
def test_an_apple_gpu_scores_a_tree_as_the_cpu_does(key_heads, suits, apple_kernel, tmp_path):
    """decider-ai's kernel wants a key head for each value head."""
    folder = ModelFolder(save_tiny_model(tmp_path, "qwen3_5_text", linear_num_key_heads=key_heads))
    asked = [(record.state, decision.question) for record in TRAIN[:3] for decision in record.decisions]
    expected = list(DecoderScorer(folder, "cpu").logits(asked))
    with fake_mps():
        scorer = DecoderScorer(folder, "mps", thresholds=Thresholds(precision="float32", questions={}))
        apple_kernel.reset_mock()
        found = list(scorer.logits(asked))
    assert any(call.kwargs["initial_state"] is not None for call in apple_kernel.call_args_list) == suits
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-4)


def test_an_apple_gpu_gets_the_gradients_of_the_cpu(apple_kernel):
    """decider-ai's kernel is tried, though it has no backward pass."""
    expected = step_gradients(3)[1]
    with fake_mps():
        training, found = step_gradients(3, device="mps")
    assert apple_kernel.called and training.learner.network.fast_path
    assert largest_difference(expected, found) < 1e-4
