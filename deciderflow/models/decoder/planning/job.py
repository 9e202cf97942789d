"""A training, as far as its cost goes: the model's shape, and the data's real lengths."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

import torch
from huggingface_hub.errors import StrictDataclassError
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.sections import HardwareParams, ModelParams, TrainParams
from deciderflow.core.questions import Layout
from deciderflow.data.prompts import MAX_OPTIONS, PromptBuilder, render_state
from deciderflow.data.records import Record
from deciderflow.models.decoder.network.attention import LONG_SEGMENT
from deciderflow.models.decoder.network.pooling import add_pooling_layer
from deciderflow.models.decoder.network.tree import TREE_FAMILIES, Segment, build_tree
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.lessons import planned_records
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.pretrained import load_tokenizer

REMEDY = "Choose a Llama, Qwen or Gemma model, or a released decider model."
SAMPLED, LONGEST = 256, 8
Rows = list[tuple[int, ...]]


@dataclass(frozen=True)
class Layer:
    """Widths, each summed over the layer's modules of that kind."""

    inputs: int  # of the linear maps
    outputs: int
    active_weights: int  # those that a token passes through
    norms: int
    queries: int
    keys: int  # and values
    recurrent: int


@dataclass(frozen=True)
class Shape:
    family: str
    weights: int
    linear_weights: int  # those that QLoRA packs
    embedding: int
    tied: bool
    hidden: int
    context: int | None
    layers: tuple[Layer, ...]

    @property
    def hybrid(self) -> bool:
        return any(layer.recurrent for layer in self.layers)

    @property
    def active_weights(self) -> int:
        return sum(layer.active_weights for layer in self.layers)


def read_shape(folder: Path, pooling_depth: float | None = None) -> Shape:
    """Refuses a model that decider-ai could not serve, or that cannot be tuned."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (ValueError, OSError, StrictDataclassError) as problem:
        reason = str(problem).splitlines()[0]
        raise UserError(
            f"model.base: it is no causal language model that transformers knows. {REMEDY} ({reason})"
        ) from None
    if not (hasattr(model, "model") and hasattr(model, "lm_head")):
        raise UserError(
            f"model.base: decider-ai reads `.model` and `.lm_head`, and {type(model).__name__} lacks one. {REMEDY}"
        )
    if getattr(config, "quantization_config", None):
        raise UserError("model.base: its weights are quantized, and cannot be tuned. Choose its bfloat16 build.")
    with torch.device("meta"):
        pools = add_pooling_layer(model, pooling_depth)
    text = model.config.get_text_config()
    stacks = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    packed = [module for layer in max(stacks, key=len)[: -1 if pools else None] for module in layer.modules()]
    return Shape(
        family=model.config.model_type,
        weights=sum(parameter.numel() for parameter in model.parameters()),
        linear_weights=sum(module.weight.numel() for module in packed if isinstance(module, nn.Linear)),
        embedding=model.lm_head.weight.numel(),
        tied=bool(text.tie_word_embeddings),
        hidden=text.hidden_size,
        context=getattr(text, "max_position_embeddings", None),
        layers=tuple(_layer(layer, text) for layer in max(stacks, key=len)),
    )


def _layer(layer: nn.Module, config: Any) -> Layer:
    modules = {name.rpartition(".")[2]: module for name, module in layer.named_modules()}
    linears = [module for module in layer.modules() if isinstance(module, nn.Linear)]
    queries, keys = getattr(modules.get("o_proj"), "in_features", 0), getattr(modules.get("k_proj"), "out_features", 0)
    norm_widths = {"q_norm": queries, "k_norm": keys, "v_norm": keys, "norm": 0}  # the last is a part of `recurrent`
    # Experts are stacked in one tensor, and a token meets only a few of them.
    stacked = [weight for name, weight in layer.named_parameters() if "experts" in name and weight.ndim == 3]
    experts = sum(weight[0].numel() for weight in stacked) * getattr(config, "num_experts_per_tok", 1)
    return Layer(
        inputs=sum(linear.in_features for linear in linears),
        outputs=sum(linear.out_features for linear in linears) + experts // config.hidden_size,
        active_weights=sum(linear.weight.numel() for linear in linears) + experts,
        norms=sum(norm_widths.get(name, config.hidden_size) for name in modules if "norm" in name),
        queries=queries,
        keys=2 * keys,
        recurrent=getattr(modules.get("linear_attn"), "value_dim", 0),
    )


@dataclass(frozen=True)
class Tokens:
    """Counted one way: as plain rows, or with each shared token once."""

    per_step: float
    largest_step: int
    largest_record: int


@dataclass(frozen=True)
class Workload:
    records: int
    steps: int
    full_steps: float  # the steps, with an epoch's short last one counted by its share
    records_per_step: float
    rows_per_record: float
    longest_row: int
    longest_state: int
    plain: Tokens
    distinct: Tokens
    context: float  # the mean number of tokens before a token
    copied_context: float  # the part of them whose keys are copied for each block of queries


def measure_workload(builder: PromptBuilder, records: Sequence[Record], train: TrainParams) -> Workload:
    count = min(len(records), train.max_records or len(records))
    drawn = [records[place] for place in random.Random(0).sample(range(len(records)), min(count, SAMPLED))]
    longest = heapq.nlargest(LONGEST, records, key=_characters)
    measured = _rows(builder, [*drawn, *longest], train)
    sample = measured[: len(drawn)]
    batch = train.batch_tokens / fmean(map(_plain, sample)) if train.batch_tokens else train.batch_size
    per_step = min(max(batch * train.accumulation, 1), count)
    size = min(round(per_step), len(sample))
    steps = [list(chain(*sample[start : start + size])) for start in range(0, len(sample) - size + 1, size)]
    trees = [build_tree(step).segments for step in steps]
    segments = list(chain(*trees))
    return Workload(
        records=count,
        steps=math.ceil(round(train.epochs * math.ceil(count / per_step), 6)),
        full_steps=train.epochs * count / per_step,
        records_per_step=per_step,
        rows_per_record=fmean(map(len, sample)),
        longest_row=max(map(len, chain(*measured))),
        longest_state=max(_state_tokens(builder, record) for record in longest),
        plain=_tokens([_plain(step) * per_step / size for step in steps], max(map(_plain, measured))),
        distinct=_tokens(
            [_length(tree) * per_step / size for tree in trees], max(len(build_tree(rows).tokens) for rows in measured)
        ),
        context=_pairs(segments) / _length(segments),
        copied_context=_pairs([segment for segment in segments if segment.length < LONG_SEGMENT]) / _length(segments),
    )


def _rows(builder: PromptBuilder, records: Sequence[Record], train: TrainParams) -> list[Rows]:
    """Each record's, with options and layouts varied as in one step, since that decides what rows share."""
    writer = PromptExamples(builder, records, train.model_copy(update={"class_weights": None}))
    rows = (example.row.tokens for example in writer.examples(records, "plan"))
    counts = (sum(len(builder.prompts(decision.question)) for decision in record.decisions) for record in records)
    return [list(islice(rows, count)) for count in counts]


def _tokens(steps: list[float], largest_record: int) -> Tokens:
    return Tokens(fmean(steps), math.ceil(max(*steps, largest_record)), largest_record)


def _plain(rows: Rows) -> int:
    return sum(map(len, rows))


def _length(segments: list[Segment]) -> int:
    return sum(segment.length for segment in segments)


def _pairs(segments: list[Segment]) -> float:
    return sum(segment.length * (segment.position + segment.length / 2) for segment in segments)


def _characters(record: Record) -> int:
    return len(str(record.state)) + sum(len(decision.question.key) for decision in record.decisions)


def _state_tokens(builder: PromptBuilder, record: Record) -> int:
    tokens = builder.tokenizer.encode(render_state(record.state), add_special_tokens=False, verbose=False)
    return min(len(tokens), builder.conventions.max_state_tokens)


@dataclass(frozen=True)
class PlannedJob:
    shape: Shape
    workload: Workload
    model: ModelParams
    train: TrainParams
    hardware: HardwareParams

    @property
    def fast_path(self) -> bool:
        return self.hardware.fast_path and self.shape.family in TREE_FAMILIES

    @property
    def tokens(self) -> Tokens:
        return self.workload.distinct if self.fast_path else self.workload.plain

    @property
    def processes(self) -> int:
        return self.hardware.processes * self.hardware.machines

    @property
    def trained_weights(self) -> int:
        if self.model.method == "full":
            return self.shape.weights
        return self.model.lora_rank * sum(layer.inputs + layer.outputs for layer in self.shape.layers)

    @property
    def optimizer_bytes(self) -> int:
        return self.trained_weights * (4 if self.train.optimizer == "sgd" else 8)


def planned_jobs(setup: TrainingSetup) -> dict[Layout, PlannedJob]:
    """In each layout, so that a forecast can say what the other one would cost."""
    folder = setup.base_folder(weights=False)
    shape, records = read_shape(folder, setup.model.pooling_depth), planned_records(setup)
    return {
        layout: PlannedJob(
            shape, measure_workload(builder, records, setup.train), setup.model, setup.train, setup.hardware
        )
        for layout, builder in _builders(folder, setup.conventions).items()
    }


def _builders(folder: Path, conventions: Conventions) -> dict[Layout, PromptBuilder]:
    try:
        tokenizer = load_tokenizer(folder)
        return {
            layout: PromptBuilder(tokenizer, conventions.model_copy(update={"layout": layout}))
            for layout in get_args(Layout)
        }
    except AssertionError:  # decider-ai's way to refuse a tokenizer
        raise UserError(
            f"model.base: decider-ai needs {MAX_OPTIONS} option letters that are one token each, "
            f"and this tokenizer has fewer. {REMEDY}"
        ) from None
    except (OSError, ValueError) as problem:
        raise UserError(f"model.base: its tokenizer cannot be used ({problem}). {REMEDY}") from None
