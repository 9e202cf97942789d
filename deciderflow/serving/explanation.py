"""Which words and cells an answer rests on: each is left out in turn, and the model is asked again."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.questions import Question
from deciderflow.core.text import as_text
from deciderflow.data.tables.table import is_empty
from deciderflow.models.answers import Answer
from deciderflow.serving.model import Model

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff"  # scripts that have no blanks between their words
WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]{{1,40}}")
MOST_TRIALS = {"encoder": 48, "decoder": 12}  # more words than this go in groups
CHARACTERS_PER_TOKEN = 6  # generous, for finding where the model stops reading
STATES_AT_ONCE = 8  # requests wait for no more
MOST_TOLD, LEAST_SHARE = 5, 0.2  # of the strongest part's weight


class Part(NamedTuple):
    column: str | None  # None: the state is one text
    start: int
    end: int
    text: str
    is_cell: bool = False  # it is the whole of its cell


class Explanation(NamedTuple):
    answer: Answer
    parts: list[Part]  # the strongest first


def explain(model: Model, state: JsonValue, questions: Mapping[str, Question]) -> dict[str, Explanation]:
    parts = list(_parts(state, MOST_TRIALS[model.folder.kind], CHARACTERS_PER_TOKEN * model.max_state_tokens))
    asked = [(own, questions) for own in (state, *(_without(state, part) for part in parts))]
    batches = (asked[start : start + STATES_AT_ONCE] for start in range(0, len(asked), STATES_AT_ONCE))
    answers, *trials = (found for batch in batches for found in model.answer_batch(batch))
    explained = {}
    for name, answer in answers.items():
        option = max(answer.probabilities, key=answer.probabilities.__getitem__)
        weights = [_log_odds(answer, option) - _log_odds(trial[name], option) for trial in trials]
        strongest = sorted(zip(weights, parts, strict=True), key=lambda pair: -pair[0])[:MOST_TOLD]
        least = max(LEAST_SHARE * max(weights, default=0), 1e-3)
        explained[name] = Explanation(answer, [part for weight, part in strongest if weight >= least])
    return explained


def _parts(state: JsonValue, most: int, read: int) -> Iterator[Part]:
    cells: dict[str | None, JsonValue] = dict(state.items()) if isinstance(state, dict) else {None: state}
    filled = [(column, cell) for column, cell in cells.items() if not is_empty(cell)][: 2 * most]
    words = {column: list(WORD.finditer(cell, 0, read)) if isinstance(cell, str) else [] for column, cell in filled}
    size = math.ceil(sum(map(len, words.values())) / most)
    for column, cell in filled:
        text, own = as_text(cell), words[column]
        if len(own) > (1 if column is None else 2):
            for start in range(0, len(own), size):
                first, last = own[start].start(), own[start : start + size][-1].end()
                yield Part(column, first, last, text[first:last])
        elif column is not None:
            yield Part(column, 0, len(text), text, is_cell=True)


def _without(state: JsonValue, part: Part) -> JsonValue:
    def cut(cell: JsonValue) -> JsonValue:
        return None if part.is_cell else as_text(cell)[: part.start] + as_text(cell)[part.end :]

    return (
        {**state, part.column: cut(state[part.column])}
        if isinstance(state, dict) and part.column is not None
        else cut(state)
    )


def _log_odds(answer: Answer, option: str) -> float:
    """From the other options' sum, since a sure answer's own probability rounds to 1."""
    others = sum(share for name, share in answer.probabilities.items() if name != option)
    return math.log((answer.probabilities[option] + 1e-30) / (others + 1e-30))


def marked(text: str, column: str | None, parts: list[Part]) -> Iterator[tuple[str, bool]]:
    """A cell's text in pieces, each with whether it is one of the parts."""
    reached = 0
    for part in sorted((part for part in parts if part.column == column), key=lambda part: part.start):
        yield from ((text[reached : part.start], False), (text[part.start : part.end], True))
        reached = part.end
    yield text[reached:], False
