"""Whether states are written in English. Ids, numbers, names and JSON keys count for no language."""

import heapq
import json
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import JsonValue

# From this share of foreign rows on, a multilingual base gains more on them than it loses on the rest.
FOREIGN_SHARE = 0.1
SAMPLED, MOST_CHARACTERS = 1000, 500
LEAST_ODDS = 100  # of another language against English; a word or two of English seldom gives so much
PUNCTUATION = ".,;:!?\"'()¿¡"


def texts_of(state: JsonValue) -> Iterator[str]:
    """The texts in a state, without its keys. A cell may hold JSON."""
    if isinstance(state, str):
        if state.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from list(texts_of(json.loads(state)))
                return
        yield state
    elif isinstance(state, dict | list):
        for value in state.values() if isinstance(state, dict) else state:
            yield from texts_of(value)


def is_foreign(state: JsonValue) -> bool:
    texts = (text[:MOST_CHARACTERS] for text in texts_of(state) if not _is_name_or_code(text))
    words = (word.strip(PUNCTUATION) for text in texts for word in text.split())
    if not (prose := " ".join(filter(_is_word, words)).lower()):
        return False
    probabilities = dict(_identifier().rank(prose))
    return bool(max(probabilities.values()) > LEAST_ODDS * probabilities["en"])


def foreign_share(states: Iterable[JsonValue]) -> float:
    """Of a sample from all over the states, since an export may be sorted by country."""
    chance = random.Random(0)
    sample = heapq.nsmallest(SAMPLED, states, key=lambda _: chance.random())
    return sum(map(is_foreign, sample)) / max(1, len(sample))


def _is_name_or_code(text: str) -> bool:
    return text.istitle() or (text.isascii() and " " not in text)


def _is_word(word: str) -> bool:
    """Scripts that put no spaces between words have digits and marks in among their letters."""
    return word.isalpha() or (not word.isascii() and 2 * sum(map(str.isalpha, word)) > len(word))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # an export does without it

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
