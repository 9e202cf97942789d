"""decider-ai's own data cache: a pickle of (training examples, {task: evaluation examples})."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.text import MAX_CHARACTERS, TOO_LONG
from deciderflow.core.workspace import Split
from deciderflow.data.dialects import Label
from deciderflow.data.entries import Aside, Entry
from deciderflow.data.prompts import parse_question

CACHE_SUFFIXES = (".pkl", ".pickle")
MODULES = ("decider.data.core", "decider.data", "__main__")  # by how the cache was built


class _Plain:
    """Holds the fields of a pickled object, and has no behaviour for a pickle to call."""


class _RecordUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module in MODULES and name in ("Example", "Q"):
            return _Plain
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only decider-ai's Example and Q are admitted")


def read_cache(path: Path, name: str, origin: Split, has_test: bool, aside: list[Aside]) -> Iterator[Entry]:
    """An entry's line is the example's number. The evaluation examples are the test set, unless there is another."""
    for line, (example, held_out) in enumerate(_examples(path, name), 1):
        try:
            labels = _labels(example)
            state = str(example.context)
            state.encode()
        except ValueError as error:
            aside.append(Aside(name, line, f"decider-ai could not serve it: {error}"))
            continue
        except (AttributeError, IndexError, TypeError) as error:
            raise UserError(f"{name}, example {line} is damaged ({error}). Build the cache again.") from None
        if len(state) > MAX_CHARACTERS:
            raise UserError(f"{name}, example {line}: {TOO_LONG}")
        if getattr(example, "image", None):
            aside.append(Aside(name, line, "it has an image"))
        elif held_out and origin == "train" and has_test:
            aside.append(Aside(name, line, "an evaluation example, and another test set is given"))
        elif not held_out and origin != "train":
            aside.append(Aside(name, line, f"a training example in data.{origin}"))
        else:
            split = "test" if held_out and origin == "train" else origin
            yield Entry(name, line, split, state if state.strip() else None, labels)


def _examples(path: Path, name: str) -> Iterator[tuple[Any, bool]]:
    try:
        with path.open("rb") as stream:
            train, evaluations = _RecordUnpickler(stream).load()
        return iter([(each, False) for each in train] + [(e, True) for task in evaluations.values() for e in task])
    except Exception as error:  # the pickle module documents no closed list
        raise UserError(f"{name} is no decider-ai data cache: {error}. Export it as JSON Lines instead.") from None


def _labels(example: Any) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for number, asked in enumerate(example.qs, 1):
        if asked.gold >= 0:
            options = list(asked.options)
            shape = {"type": "noul"} if options == ["no", "yes"] else {"type": "choice", "criteria": options}
            question = parse_question(json.dumps({"instructions": asked.text, **shape}))
            id = str(example.task) if len(example.qs) == 1 else f"{example.task}/{number}"
            labels[id] = (question.key, question.names[asked.gold], None)
    return labels
