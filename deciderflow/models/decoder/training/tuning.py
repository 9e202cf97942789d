"""A base model made trainable, with adapters or in 4 bits, and a tuned one made plain again."""

import logging
import shutil
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from safetensors.torch import load_file
from torch import Tensor, nn

from deciderflow.core.formats.training import WEIGHTS_FILE, TrainedModel, TrainingRun
from deciderflow.core.params.sections import ModelParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import PromptBuilder
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.pooling import add_pooling_layer
from deciderflow.models.pretrained import load_language_model, load_tokenizer, save_pretrained

FORM: dict[str, Any] = {"quant_type": "nf4", "compress_statistics": False}
TOLERATED_LOSS = 0.1  # the size of the rounding, beside that of the update
log = logging.getLogger(__name__)


def trainable_network(
    language_model: Any, label_tokens: Sequence[int], model: ModelParams | TrainedModel
) -> DecisionNetwork:
    probed = model.label_rows == "probe"
    pools = probed and add_pooling_layer(language_model, model.pooling_depth)
    network = DecisionNetwork(language_model, label_tokens, own_head=probed, pools=pools)
    if model.method == "lora":
        config = LoraConfig(
            r=model.lora_rank, lora_alpha=model.lora_alpha, lora_dropout=model.lora_dropout, target_modules="all-linear"
        )
        import_bitsandbytes()
        inject_adapter_in_model(config, language_model)
        for layer in language_model.modules():
            if isinstance(layer, lora.Linear):
                layer.cast_input_dtype_enabled = False  # or each would copy its input to float32, for autocast to undo
    elif network.head and language_model.lm_head.weight is not language_model.get_input_embeddings().weight:
        language_model.lm_head.requires_grad_(False)
    # In 16 bits a small update rounds to nothing.
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return network


def import_bitsandbytes() -> None:
    """Before peft does. On some CPUs its import would fetch a kernel from the Hub and run it, given `kernels`."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels, sys.modules["kernels"] = sys.modules.get("kernels"), None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def quantize_base(network: DecisionNetwork, dtype: torch.dtype) -> None:
    """From bfloat16, on the CPU, so that every machine and the merging get the same codes. The rest goes to `dtype`."""
    from bitsandbytes.nn.modules import Linear4bit, Params4bit

    for layer in _adapted(network):
        plain = layer.base_layer
        packed = Linear4bit(plain.in_features, plain.out_features, False, dtype, device="meta", **FORM)
        weight: Any = Params4bit(plain.weight.data.float(), module=packed, **FORM)
        packed.weight, packed.bias = weight.to("cpu"), plain.bias  # the move is what quantizes
        packed.support_avx512bf16_for_cpu = False  # its layout for scoring has no backward pass
        layer.base_layer = packed
    for parameter in network.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.to(dtype)


@torch.no_grad()
def _round_base(network: DecisionNetwork) -> None:
    """The adapters have learnt to make up for the 4 bits, so they are merged into the weights that they saw."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for layer in _adapted(network):
        weight = layer.base_layer.weight
        weight.copy_(dequantize_4bit(*quantize_4bit(weight, **FORM)))


def _adapted(network: DecisionNetwork) -> list[Any]:
    """Not the pooling layer, whose weights are still to be written."""
    kept = set(network.last_layer.modules() if network.pools else ())
    return [layer for layer in network.modules() if isinstance(layer, lora.Linear) and layer not in kept]


def write_merged(workspace: Workspace, folder: Path) -> None:
    """The best checkpoint folded into its base, with the tokenizer and any weights that serve images."""
    run = TrainingRun.of(workspace.train)
    base = run.base.folder(workspace.root)
    builder = PromptBuilder(load_tokenizer(base), run.conventions)
    language_model = load_language_model(base, torch.bfloat16 if run.plan.qlora else torch.float32)
    network = trainable_network(language_model.float(), builder.label_tokens, run.model)
    if run.plan.qlora:
        _round_base(network)
    merged = merged_model(network, load_file(workspace.train / "best" / WEIGHTS_FILE))
    narrows = run.plan.precision == "bfloat16" and not merged.config.loses_in_bfloat16
    if run.plan.precision == "bfloat16" and not narrows:
        log.info("Saving in float32, since bfloat16 would round away over a tenth of what was learnt.")
    save_pretrained(merged.bfloat16() if narrows else merged, builder.tokenizer, folder)
    if (base / "vision").is_dir():
        shutil.copytree(base / "vision", folder / "vision", copy_function=shutil.copyfile)


@torch.no_grad()
def merged_model(network: DecisionNetwork, weights: Mapping[str, Tensor]) -> Any:
    """The language model with `weights` folded in, as stock decider-ai loads it. Uses the network up."""
    language_model, squares = network.language_model, torch.zeros(2)
    added = set(network.last_layer.parameters() if network.pools else ())
    body = set(language_model.parameters()) - added
    for name, tensor in network.tuned_tensors().items():
        if tensor in body and ".lora_" not in name:
            squares += _rounding_and_update(tensor, weights[name])
        tensor.copy_(weights[name])
    for name, layer in list(language_model.named_modules()):
        if isinstance(layer, lora.Linear):
            plain: Any = layer.base_layer
            before = plain.weight.clone()
            layer.merge()
            squares += 0 if plain.weight in added else _rounding_and_update(before, plain.weight)
            language_model.set_submodule(name, plain)
    language_model.config.loses_in_bfloat16 = bool(squares[0] > TOLERATED_LOSS**2 * squares[1])
    if network.head:
        # The letters also stand in the prompt, so their input embeddings must not follow the label rows.
        output_rows = language_model.lm_head.weight.clone()
        output_rows[network.label_tokens] = network.head(len(network.label_tokens)).to(output_rows.dtype)
        language_model.lm_head.weight = nn.Parameter(output_rows)
        language_model.config.tie_word_embeddings = False
    return language_model


def _rounding_and_update(before: Tensor, after: Tensor) -> Tensor:
    """The squares of what bfloat16 would take from a tuned weight, and of what the tuning gave it."""
    return torch.stack([(after - other).float().square().sum() for other in (after.bfloat16(), before)])
