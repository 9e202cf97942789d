"""The model that `init` proposes for a user's data and hardware."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from deciderflow.core.data.records import Record
from deciderflow.core.errors import UserError
from deciderflow.core.params.defaults import MANY_ROWS, RAW, Situation, default_value
from deciderflow.core.params.model import TO_ENCODER, ModelParams
from deciderflow.core.prompts import render_state
from deciderflow.models.kinds import KINDS
from deciderflow.stages.prepare_data.dataset import Dataset

RAW_BASE = ModelParams().base
WORTHWHILE_GAIN = 4  # what schema_first must save to make up for the stock calls that cannot read it
SMALL_CARD = 11 * 2**30


def gpu_memory() -> int:
    """In bytes, and 0 without a CUDA device."""
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def base_for(memory: int) -> str:
    return RAW_BASE if not memory else "Mapika/decider-0.8b" if memory < SMALL_CARD else "Mapika/decider-2b"


def model_lines(kind: str | None, dataset: Dataset, rows: int) -> Iterator[str]:
    """No default makes these choices: hardware must not change a result, nor data the calls that serve it."""
    fixed, memory = dataset.labels.fixed, gpu_memory()
    if kind and not KINDS[kind].ANSWERS_ANY:
        if not fixed.complete:
            raise UserError(f"--kind {kind}: the questions differ by record, so use --kind decoder.")
        best = default_value(KINDS[kind].DEFAULTS, Situation("", "", "", MANY_ROWS), "model.base")
        yield from [
            "model:",
            f"  kind: {kind}",
            *([f"  base: {best}  # the larger base, which costs this GPU nothing"] if memory else []),
        ]
    elif (base := base_for(memory)) != RAW_BASE:
        yield from ["model:", f"  base: {base}  # a released decision model that suits this GPU"]
    elif fixed.complete:
        if kind is None:
            yield "# With fixed questions and no GPU, an encoder is likely to be as accurate, and trains in seconds."
            yield f"# To use one, {TO_ENCODER}"
        batch_size = default_value(
            KINDS["decoder"].DEFAULTS, Situation(RAW, "lora", "state_first", rows), "train.batch_size"
        )
        gain = schema_first_gain((record for record, _, _ in dataset), fixed.questions, batch_size)
        if gain >= WORTHWHILE_GAIN:
            yield "model:"
            yield f"  # With the options first, a batch computes them once: about {gain:.0f} times less work here."
            yield "  # The model then needs the calls on its card. Every stock decider-ai call reads state_first."
            yield "  layout: schema_first"


def schema_first_gain(records: Iterable[Record], questions: Mapping[str, Any], batch_size: float) -> float:
    """How many times less work it is with the schema first. Characters stand in for tokens, to spare a download."""
    heading, option = 30, 14  # in characters: the tokens around a state or question, and around each option
    schemas = {id: heading + len(each.key) + option * len(each.names) for id, each in questions.items()}
    state_first = schema_first = 0.0
    for record in islice(records, 2000):
        state = heading + len(render_state(record.state))
        schema = sum(schemas[decision.id] for decision in record.decisions)
        state_first += state + schema
        schema_first += state * len(record.decisions) + schema / batch_size
    return state_first / schema_first
