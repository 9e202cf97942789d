"""The prefix tree against plain padded rows, and those against decider-ai's own model."""

from functools import cache

import pytest
import torch
from decider.model import DecisionModel, collate
from hypothesis import given, settings
from hypothesis import strategies as st

from deciderflow.core.formats.base_model import Conventions
from deciderflow.data.prompts import PromptBuilder, Row
from deciderflow.models.decoder.network import attention, recurrence
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.tree import TREE_FAMILIES, build_tree
from deciderflow.models.examples import Example
from support.models import WINDOWED, save_tiny_model, tiny_model, tiny_tokenizer
from support.training import TRAIN, gradients, largest_difference, make_training

FAMILIES = sorted(TREE_FAMILIES)
RUNS = st.lists(st.integers(3, 900), min_size=1, max_size=70).map(tuple)


@st.composite
def branching_rows(draw):
    """Each row grows out of an earlier one, so the trees have any depth, duplicates and rows that end inside others."""
    rows = [draw(RUNS) + tuple(range(3, 43))]
    for _ in range(draw(st.integers(2, 6))):
        parent = draw(st.sampled_from(rows))
        kept = parent[: draw(st.integers(0, len(parent)))]
        rows.append(kept + draw(RUNS) if not kept or draw(st.booleans()) else kept)
    return [Example(Row(row, 3), (0.0, 1.0, 0.0), 1.0) for row in rows]


@cache
def both_paths(family, method="full", **plan):
    return [make_training(None, family, model={"method": method}, plan={**plan, "fast_path": on}) for on in (1, 0)]


def assert_paths_agree(tree, padded, examples, tolerance=1e-4):
    assert tree.learner.network.fast_path
    assert not padded.learner.network.fast_path
    (tree_loss, tree_gradients), (loss, expected) = gradients(tree, examples), gradients(padded, examples)
    assert tree_loss == pytest.approx(loss, abs=tolerance)
    assert largest_difference(expected, tree_gradients) <= tolerance


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=6)
@given(branching_rows())
def test_any_tree_gives_the_gradients_of_padded_rows(family, examples):
    assert_paths_agree(*both_paths(family), examples)


@pytest.mark.parametrize("layout", ["state_first", "schema_first"])
@pytest.mark.parametrize("family", FAMILIES)
def test_records_with_shuffled_options_under_gradient_checkpointing(family, layout):
    examples = make_training(None, layout=layout, shuffle_options=True).trainee.writer.examples(TRAIN[:6], "seed")
    tree, padded = both_paths(family, "lora", gradient_checkpointing=True)
    assert tree.learner.network.language_model.is_activation_checkpointing
    assert_paths_agree(tree, padded, examples)


def long_examples():
    state = tuple(torch.randint(3, 900, (attention.LONG_SEGMENT + 50,), generator=torch.manual_seed(0)).tolist())
    rows = [(5, 6, *state, 7, 8), (5, 6, *state, 9), (5, 6, 1, 2), (4, *state)]
    return [Example(Row(row, 2), (1.0, 0.0), 1.0) for row in rows]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3_text", "qwen3_5_text"])
def test_long_states(family):
    assert_paths_agree(*both_paths(family), long_examples())


@pytest.mark.parametrize("by_products", [False, True])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3_text"])
def test_many_rows_behind_a_long_prefix(family, by_products, monkeypatch):
    monkeypatch.setattr(attention, "onednn_suits", lambda: by_products)
    prefix = range(3, 3 + attention.LONG_CONTEXT + 40)
    rows = [Row((*prefix, *range(first, first + first % 37)), 2) for first in range(400, 440)]
    assert_paths_agree(*both_paths(family), [Example(row, (1.0, 0.0), 1.0) for row in rows])


@pytest.mark.parametrize("shared", [20, 800])
def test_blocks_share_calls_up_to_a_bound_on_their_scores(shared):
    tree = build_tree([(*range(shared), *range(first, first + 30)) for first in range(1000, 1300)])
    masks = attention.TreeAttention(tree).calls(attention.LayerKind(None, 1, False), torch.zeros(1)).masks
    assert sum(int((mask == 0).sum()) for mask in masks) == (tree.positions + 1).sum()
    assert sum(map(len, masks)) > 3 * len(masks)
    # Beyond the bound stand only the keys that align the rows.
    assert all(mask[..., 15:].numel() <= attention.MOST_PAIRS for mask in masks)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_on_cuda(family):
    examples = make_training(None, layout="schema_first").trainee.writer.examples(TRAIN, "seed") + long_examples()
    # The flash-linear-attention kernels multiply in TF32.
    tolerance = 5e-3 if family == "qwen3_5_text" else 1e-4
    assert_paths_agree(*both_paths(family, device="cuda"), examples, tolerance)


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_5_text"])
def test_logits_are_those_of_the_library(family, tmp_path):
    stock = DecisionModel(save_tiny_model(tmp_path, family), dtype=torch.float32, grad_ckpt=False).eval()
    builder = PromptBuilder(tiny_tokenizer(), Conventions())
    rows = [
        row
        for record in TRAIN[:3]
        for decision in record.decisions
        for row in builder.rows(record.state, decision.question)
    ]
    items = [{"ids": row.tokens, "slots": [len(row.tokens) - 1], "golds": [0], "nopts": [row.options]} for row in rows]
    network = DecisionNetwork(tiny_model(family), builder.label_tokens)
    network.try_fast_path(torch.float32)
    assert network.fast_path
    torch.testing.assert_close(network(network.pack(rows))[0], stock(collate(items, 0))[:, :4], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_a_window_that_the_configuration_turns_on(family):
    network = DecisionNetwork(tiny_model(family, use_sliding_window=True, **WINDOWED), [3, 4, 5])
    rows = [Row(tuple(tokens), 3) for tokens in (range(3, 90), [*range(3, 40), 7, 8], range(50, 70))]
    padded = network(network.pack(rows))[0]
    network.use_tree(True)
    torch.testing.assert_close(network(network.pack(rows))[0], padded, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_attention_by_products_has_the_gradients_of_the_fused_kernel(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(attention, "onednn_suits", lambda: True)
    *inputs, pull = (
        torch.randn(1, 2, count, 8, generator=torch.manual_seed(seed)).to(dtype).requires_grad_()
        for seed, count in enumerate([5, 7, 7, 5])
    )
    mask = torch.full((5, 7), -torch.inf, dtype=dtype).triu(3)
    kernels = (attention.dot_product_attention, torch.nn.functional.scaled_dot_product_attention)
    outputs = [kernel(*inputs, attn_mask=mask, scale=0.3, dropout_p=0) for kernel in kernels]
    assert type(outputs[0].grad_fn) is not type(outputs[1].grad_fn)
    results = ((output, *torch.autograd.grad(output, inputs, pull)) for output in outputs)
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def test_an_unproven_family_takes_padded_rows_and_says_so(caplog):
    assert not make_training(None, "olmo2").learner.network.fast_path
    assert "not proven on olmo2" in caplog.text


def test_a_model_whose_rows_leak_falls_back_aloud(caplog, monkeypatch):
    monkeypatch.setattr(recurrence, "teach_tree", lambda model: None)
    assert not make_training(None, "qwen3_5_text").learner.network.fast_path
    assert "using plain padded rows" in caplog.text
