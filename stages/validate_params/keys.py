"""Every key of params.yaml, from the models."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from deciderflow.core.params import Params
from deciderflow.core.params.given import Key
from deciderflow.stages.validate_params.recipe import COUNTERPARTS

ANY_ID = "ID"
# Names from other trainers, which no spelling would lead to.
SYNONYMS = COUNTERPARTS | {
    "learning_rate": "train.lr",
    "num_train_epochs": "train.epochs",
    "warmup_ratio": "train.warmup_share",
    "max_length": "model.max_state_tokens",
    "gradient_accumulation_steps": "train.accumulation",
    "options": f"data.questions.{ANY_ID}.criteria",
}


def fields(model: type[BaseModel] = Params, parent: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    """Sections and the keys in them, in order."""
    for name, field in model.model_fields.items():
        if (key := (*parent, name)) != ("format",):
            yield key, field
            yield from _inner_fields(field.annotation, key)


def _inner_fields(annotation: Any, key: Key) -> Iterator[tuple[Key, FieldInfo]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield from fields(annotation, key)
    for argument in get_args(annotation):
        yield from _inner_fields(argument, (*key, ANY_ID) if get_origin(annotation) is dict else key)


def nearest(unknown: Key) -> str | None:
    """A key of like spelling in the same section, or else the same word anywhere."""
    *parent, name = unknown
    word = name.rpartition(".")[2].lower()
    keys = [key for key, _ in fields()]
    siblings = {
        key[-1]: ".".join([*parent, key[-1]])
        for key in keys
        if len(key) == len(unknown) and all(part in (own, ANY_ID) for part, own in zip(key, parent, strict=False))
    }
    anywhere = SYNONYMS | {key[-1]: ".".join(key) for key in reversed(keys)} | siblings
    for names, cutoff in ((anywhere, 1.0), (siblings, 0.6), (anywhere, 0.75)):
        if close := difflib.get_close_matches(word, names, 1, cutoff):
            return names[close[0]]
    return None
