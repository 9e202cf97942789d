"""A training, as far as its cost goes: the model's shape, and the data's real lengths."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import get_args

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.training import HardwareParams, ModelParams, TrainParams
from deciderflow.core.questions import Layout
from deciderflow.data.prompts import MAX_OPTIONS, PromptBuilder, render_state
from deciderflow.data.records import Record
from deciderflow.models.decoder.loading import load_tokenizer
from deciderflow.models.decoder.network.blocks import LONG_SEGMENT
from deciderflow.models.decoder.network.tree import TREE_FAMILIES, Segment, build_tree
from deciderflow.models.decoder.planning.shape import REMEDY, Shape, read_shape
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.lessons import planned_records
from deciderflow.models.interface import TrainingSetup

SAMPLED, LONGEST = 256, 8
Rows = list[tuple[int, ...]]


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
