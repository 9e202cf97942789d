"""The lean layers against the model's own, on the settings that they must read from it."""

import pytest
import torch

from deciderflow.core.params.training import ModelParams
from deciderflow.data.prompts import Row
from deciderflow.models.decoder.training.tuning import trainable_network
from deciderflow.models.devices import autocast
from support.models import WINDOWED, tiny_model

ROWS = [Row(tuple(tokens), 3) for tokens in (range(3, 90), [*range(3, 40), 7, 8], range(50, 70))]
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4, "original_max_position_embeddings": 32}
VARIANTS = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "another activation": ("llama", {"hidden_act": "gelu"}),
    "scaled rotations": ("llama", {"rope_parameters": YARN}),
    "a window": ("qwen2", {**WINDOWED, "use_sliding_window": True}),
    "norms on the heads": ("qwen3", {**WINDOWED, "use_sliding_window": True}),
}


def network_of(language_model, **model):
    """With no weight left at zero or one, where a mistake would not show."""
    params = ModelParams(label_rows="keep", lora_rank=4, lora_alpha=12, **model)
    network = trainable_network(language_model, [3, 4, 5], params)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network.train()


def logits_and_gradients(network, on_tree, precision=torch.float32):
    network.use_tree(on_tree)
    with autocast(network.device, precision):
        logits = network(network.pack(ROWS))[0]
    gradients = torch.autograd.grad(
        logits.square().sum(), [each for each in network.parameters() if each.requires_grad]
    )
    return logits, torch.cat([each.flatten() for each in gradients])


def distance(found, expected):
    return max((one - other).norm() / other.norm() for one, other in zip(found, expected, strict=True))


def operations(tensor):
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.name() for node in seen}


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_they_compute_what_the_model_does(variant, method):
    family, changes = VARIANTS[variant]
    network = network_of(tiny_model(family, **changes), method=method)
    expected = logits_and_gradients(network, on_tree=False)
    assert distance(logits_and_gradients(network, on_tree=True), expected) < 1e-4
    with torch.no_grad():
        torch.testing.assert_close(network(network.pack(ROWS))[0], expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("method", "held"), [("lora", torch.bfloat16), ("full", torch.float32)])
def test_in_bfloat16_they_round_no_worse_than_the_model(method, held):
    network = network_of(tiny_model().to(held), method=method)
    plain, lean = (logits_and_gradients(network, on_tree, torch.bfloat16) for on_tree in (False, True))
    exact = logits_and_gradients(network.float(), on_tree=False)
    assert 0 < distance(lean, exact) < 1.5 * distance(plain, exact)


def test_padded_rows_get_the_plain_layers_back():
    network, lean = network_of(tiny_model()), {"_SharedInputBackward", "_RotationBackward", "_GatingBackward"}
    assert lean <= operations(logits_and_gradients(network, on_tree=True)[0])
    assert lean.isdisjoint(operations(logits_and_gradients(network, on_tree=False)[0]))


@pytest.mark.parametrize(("config", "model"), [({}, {"lora_dropout": 0.5}), ({"attention_dropout": 0.5}, {})])
def test_a_dropout_acts_in_training_alone(config, model):
    network = network_of(tiny_model(**config), **model)
    assert not torch.equal(*(logits_and_gradients(network, on_tree=True)[0] for _ in range(2)))
    assert torch.equal(*(logits_and_gradients(network.eval(), on_tree=True)[0] for _ in range(2)))
