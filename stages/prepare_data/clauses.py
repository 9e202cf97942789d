"""A state as clauses of words, without the numbers and names that differ between copies of one message."""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pydantic import JsonValue

from deciderflow.core.params.data import as_text

MOST_CHARACTERS = 10_000  # of each cell
SENTENCE_WORDS = 4  # a shorter clause is likely a greeting, a "Re:" or a line of a signature
# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each character stands for half a word.
UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
CLAUSE_END = re.compile(r"[\n!?;|()\[\]\u3001\u3002\u060c\u061b\u061f\u0964]|[.,:](?!\S)| [-\u2013\u2014]+ ")
NUMBER_OR_ADDRESS = re.compile(r"[\d@]|://")
PUNCTUATION = string.punctuation + "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u00bf\u00a1\u2013\u2014"


class Clause(NamedTuple):
    words: list[str]
    unnamed: list[str]  # without those that have a capital in mid-clause
    length: float  # of `unnamed`, in words
    numbers: int

    @property
    def is_sentence(self) -> bool:
        return self.length >= SENTENCE_WORDS


class Clauses(NamedTuple):
    clauses: list[Clause]
    values: str  # a table's cells that hold no word: rows that differ in these are different rows


def clauses_of(state: JsonValue) -> Clauses:
    clauses, values = [], []
    for cell in _cells(state):
        text = cell[:MOST_CHARACTERS]
        if not text.isascii():
            text = UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).replace("\u2019", "'"))
        if own := [clause for part in CLAUSE_END.split(text) if (clause := _clause(part)).words]:
            clauses += own
        elif text.strip():
            values.append(text.strip())
    is_text = isinstance(state, str) or any(clause.is_sentence for clause in clauses)
    return Clauses(clauses if is_text else [], "\n".join(values))


def _cells(state: JsonValue) -> Iterator[str]:
    if isinstance(state, dict | list):
        for cell in [state[name] for name in sorted(state)] if isinstance(state, dict) else state:
            yield from _cells(cell)
    else:
        yield as_text(state)


def _clause(text: str) -> Clause:
    words: list[str] = []
    unnamed, length, numbers = [], 0.0, 0
    for word, capital, size in map(_word, text.split()):
        if word is None:
            numbers += 1
        elif word:
            if not (capital and words):
                unnamed.append(word)
                length += size
            words.append(word)
    return Clause(words, unnamed, length, numbers)


@lru_cache(maxsize=2**16)
def _word(token: str) -> tuple[str | None, bool, float]:
    """None for a number."""
    if NUMBER_OR_ADDRESS.search(token):
        return None, False, 0
    word = token.strip(PUNCTUATION)
    return word.casefold(), len(word) > 1 and word.istitle(), 0.5 if UNSPACED.match(word) else 1
