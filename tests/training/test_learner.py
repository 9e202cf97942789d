import pytest
import torch
from decider.train import loss_fn
from torch.nn import functional

from deciderflow.core.errors import UserError
from deciderflow.models.network import row_losses
from support.training import TRAIN, gradients, largest_difference, make_training, run_training

LOGITS = torch.tensor([[1.0, 2.0, -torch.inf], [0.5, -1.0, 3.0]])
TARGETS = torch.tensor([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])


def test_the_loss_with_a_brier_term_is_the_upstream_one():
    expected, _ = loss_fn(LOGITS, TARGETS.argmax(-1), torch.tensor([2, 3]), brier_w=0.7)
    assert row_losses(LOGITS, TARGETS, brier_weight=0.7).mean() == pytest.approx(expected)


def test_smoothing_and_soft_labels_spread_over_the_offered_options_only():
    soft = torch.tensor([[0.8, 0.2, 0.0]])
    expected = functional.cross_entropy(LOGITS[:1, :2], soft[:, :2], label_smoothing=0.1)
    assert row_losses(LOGITS[:1], soft, smoothing=0.1).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("step", [0, 2], ids=["full batch", "short last batch"])
def test_the_gradient_does_not_depend_on_the_cut(step, fast_path):
    whole = make_training(None, class_weights="balanced")
    examples = whole.trainee.writer.examples(whole.order[step].records, "seed")
    assert len(whole.order[2].records) == 5
    loss, expected = gradients(whole, examples)
    for budget in (16, 150):
        cut = make_training(None, plan={"micro_batch_tokens": budget, "fast_path": fast_path})
        assert len(cut.learner.network.cut([example.row for example in examples], budget)) > 2
        cut_loss, found = gradients(cut, examples)
        assert cut_loss == pytest.approx(loss, abs=1e-5)
        assert largest_difference(expected, found) < 1e-5


def limit_memory(training, tokens):
    """Fails as a GPU would, after an earlier micro-batch may have left its gradients."""

    def check(module, arguments):
        if arguments[0].tokens.numel() > tokens:
            raise torch.OutOfMemoryError

    training.learner.network.register_forward_pre_hook(check)


def test_running_out_of_memory_splits_the_micro_batch(caplog):
    plain, tight = make_training(None), make_training(None)
    limit_memory(tight, 120)
    examples = plain.trainee.writer.examples(TRAIN[:8], "seed")
    assert largest_difference(gradients(plain, examples)[1], gradients(tight, examples)[1]) < 1e-5
    assert "Out of GPU memory" in caplog.text


def test_a_row_that_cannot_fit_names_the_remedy():
    training = make_training(None)
    limit_memory(training, 5)
    with pytest.raises(UserError, match="max_state_tokens"):
        training.learner.accumulate(training.trainee.writer.examples(TRAIN[:2], "seed"))


def test_an_sgd_step_is_the_clipped_gradient_plus_the_penalty():
    training = make_training(None, model={"method": "full"}, optimizer="sgd", lr=0.1, weight_decay=0.01, clip_norm=0.5)
    examples = training.trainee.writer.examples(TRAIN[:4], "seed")
    _, found = gradients(training, examples)
    norm = torch.cat([gradient.flatten() for gradient in found.values()]).norm()
    before = {name: weight.detach().clone() for name, weight in training.learner.network.named_parameters()}
    assert training.learner.step(examples, 1.0)[2] == pytest.approx(norm.item(), rel=1e-4)
    assert norm > 0.5
    for name, after in training.learner.network.language_model.named_parameters("language_model"):
        penalty = 0.01 * before[name] if after.ndim > 1 else 0
        torch.testing.assert_close(after, before[name] - 0.1 * (found[name] * 0.5 / norm + penalty))


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_each_optimizer_learns(optimizer, tmp_path):
    rate = 0.1 if optimizer == "sgd" else 3e-3
    training = make_training(tmp_path, model={"label_rows": "keep"}, optimizer=optimizer, lr=rate, epochs=6)
    run_training(training)
    losses = [record.loss for record in training.progress.steps]
    assert type(training.learner.optimizer).__name__.lower() == optimizer
    assert sum(losses[-3:]) < 0.9 * sum(losses[:3])


def test_a_loss_that_is_not_finite_names_the_step_the_records_and_the_cause(tmp_path):
    training = make_training(tmp_path)
    training.validation = []
    steps = training.run()
    next(steps)
    training.learner.network.head.change.data.fill_(torch.nan)
    line = training.order[1].records[0].line
    with pytest.raises(UserError, match=rf"step 2, on tickets.csv:{line},.*lower train.lr"):
        next(steps)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
@pytest.mark.parametrize(("method", "precision"), [("lora", "bfloat16"), ("full", "bfloat16"), ("lora", "float16")])
def test_mixed_precision_follows_float32(family, method, precision):
    exact, mixed = (
        make_training(None, family, model={"method": method}, plan={"precision": name, "gradient_checkpointing": True})
        for name in ("float32", precision)
    )
    examples = exact.trainee.writer.examples(TRAIN[:3], "seed")
    assert mixed.learner.network.fast_path
    assert mixed.learner.step(examples, 1.0)[0].item() == pytest.approx(
        exact.learner.step(examples, 1.0)[0].item(), rel=0.05
    )
    weights, state = mixed.learner.snapshot()
    mixed.learner.restore(weights, state)
    trained = [name for name, weight in mixed.learner.network.named_parameters() if weight.requires_grad]
    assert {weights[name].dtype for name in trained} == {torch.float32}
    assert ("scaler/scale" in state) == (precision == "float16")
