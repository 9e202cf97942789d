"""The model that `init` proposes for a user's data and hardware."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from deciderflow.core.data.language import FOREIGN_SHARE, foreign_share
from deciderflow.core.data.records import Record
from deciderflow.core.errors import UserError
from deciderflow.core.params.defaults import LARGE_BASE, RAW, Situation, default_value
from deciderflow.core.params.model import ModelParams
from deciderflow.core.prompts import render_state
from deciderflow.core.workspace import template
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


def sample_params(kind: str | None) -> str:
    """The sample's own params.yaml is a decoder's, and all that follows its `data` section suits only that."""
    params = template("params.yaml").read_text(encoding="utf-8")
    if kind == "decoder" or (kind is None and gpu_memory()):
        return params + (f"model:\n  kind: {kind}\n" if kind else "")
    opening = re.match(r"(#.*\n)*data:\n( .*\n)+", params)
    assert opening
    return opening[0] + "".join(f"{line}\n" for line in _encoder_lines(asked=bool(kind)))


def _encoder_lines(*, asked: bool) -> Iterator[str]:
    yield "model:"
    if not asked:
        yield "  # init chose the encoder, since the questions are fixed and there is no CUDA GPU here. It trains in"
        yield "  # seconds, and learns more from few rows. For a language model, write `kind: decoder`."
    yield "  kind: encoder"


def model_lines(kind: str | None, dataset: Dataset, rows: int) -> Iterator[str]:
    """No default makes these choices: hardware must not change a result, nor data the calls that serve it."""
    fixed, memory = dataset.labels.fixed, gpu_memory()
    if kind == "encoder" or (kind is None and fixed.complete and not memory):
        if not fixed.complete:
            raise UserError(f"--kind {kind}: the questions differ by record, so use --kind decoder.")
        yield from _encoder_lines(asked=bool(kind))
        if memory and foreign_share(record.state for record, _, _ in dataset) < FOREIGN_SHARE:
            yield f"  base: {LARGE_BASE}  # the larger base, which costs this GPU nothing"
    elif (base := base_for(memory)) != RAW_BASE:
        yield from ["model:", f"  base: {base}  # a released decision model that suits this GPU"]
    elif fixed.complete:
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
