"""Near-duplicates: states that hold one message, with other numbers, names, greetings or signatures around it.

A state's *message* is its sentences, less the boilerplate. Two states are near-duplicates if they differ only in
numbers, or if their messages have most runs of five characters in common, which MinHash estimates.
"""

import hashlib
import re
import string
import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from deciderflow.core.text import as_text

MOST_CHARACTERS = 10_000  # of each cell
SENTENCE_WORDS = 4  # a shorter clause is likely a greeting, a "Re:" or a line of a signature
# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each character stands for half a word.
UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
CLAUSE_END = re.compile(r"[\n!?;|()\[\]\u3001\u3002\u060c\u061b\u061f\u0964]|[.,:](?!\S)| [-\u2013\u2014]+ ")
NUMBER_OR_ADDRESS = re.compile(r"[\d@]|://")
PUNCTUATION = string.punctuation + "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u00bf\u00a1\u2013\u2014"
SIMILAR = 0.8  # the Jaccard index of two near-duplicates
RELATED = 0.5  # and the least between a row and the first of its family, so that no chain grows without end
LEAST_WORDS = 3
WORDS_PER_NUMBER = 2  # a text with fewer is a list of measurements
HASHES = 128  # of one byte each, so that eight make a band
SHINGLE = 5  # characters

Rows = NDArray[np.intp]
Keys = NDArray[np.uint64]


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


MULTIPLIERS = np.array([_key(str(number)) % 2**32 | 1 for number in range(HASHES)], np.uint32)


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


@dataclass(frozen=True)
class Sketches:
    """Of a run of states. Zeros match nothing."""

    templates: Keys  # of all the words
    messages: Keys  # of the message's words
    minhashes: NDArray[np.uint8]

    def similarity(self, rows: Rows, other: "Sketches", others: Rows) -> NDArray[np.float64]:
        parts = (slice(start, start + 2**14) for start in range(0, len(rows) + 1, 2**14))
        return np.concatenate([(self.minhashes[rows[part]] == other.minhashes[others[part]]).mean(1) for part in parts])

    def first_match(self, rows: Rows, other: "Sketches", among: Rows) -> Rows:
        """For each of `rows`, its earliest near-duplicate `among` the rows of `other`, or -1."""
        found = _first_equal(self.templates[rows], other.templates[among], among)
        asking, among = np.flatnonzero(self.messages[rows]), among[other.messages[among] > 0]
        for own, theirs in zip(self.minhashes.view(np.uint64).T, other.minhashes.view(np.uint64).T, strict=True):
            candidates = _first_equal(own[rows[asking]], theirs[among], among)
            earlier = (candidates >= 0) & ((found[asking] < 0) | (candidates < found[asking]))
            places, candidates = asking[earlier], candidates[earlier]
            similar = self.similarity(rows[places], other, candidates) >= SIMILAR
            found[places[similar]] = candidates[similar]
        return found

    def families(self) -> Rows:
        """For each row, the first row of its family. A later row never joins two families."""
        rows = np.arange(len(self.templates))
        matches, firsts = self.first_match(rows, self, rows), rows.copy()
        twins = np.minimum(
            *(np.where(keys, _first_equal(keys, keys, rows), rows) for keys in (self.templates, self.messages))
        )
        for row in np.flatnonzero((matches >= 0) & (matches < rows)).tolist():
            first = firsts[matches[row]]
            if twins[row] < row:
                firsts[row] = firsts[twins[row]]
            elif np.count_nonzero(self.minhashes[row] == self.minhashes[first]) >= RELATED * HASHES:
                firsts[row] = first
        return firsts


def _first_equal(keys: Keys, known: Keys, rows: Rows) -> Rows:
    distinct, firsts = np.unique(known, return_index=True)
    if not len(distinct):
        return np.full(len(keys), -1)
    places = np.searchsorted(distinct, keys) % len(distinct)
    return np.where((distinct[places] == keys) & (keys > 0), rows[firsts[places]], -1)


@dataclass(frozen=True)
class CommonClauses:
    """Those that several states have."""

    boilerplate: frozenset[int]  # they mostly stand beside a rarer sentence, as a disclaimer does
    counts: dict[int, int]  # of the others

    @classmethod
    def of(cls, states: Iterable[JsonValue]) -> "CommonClauses":
        keys, sentences, sizes = array("Q"), array("b"), array("q")
        for state in states:
            if own := {_clause_key(clause): clause.is_sentence for clause in clauses_of(state).clauses}:
                keys.extend(own)
                sentences.extend(own.values())
                sizes.append(len(own))
        if not keys:
            return cls(frozenset(), {})
        distinct, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
        rarest = np.minimum.reduceat(np.where(sentences, counts[index], len(sizes)), np.cumsum(sizes) - sizes)
        boilerplate = np.bincount(index, np.repeat(rarest, sizes) < counts[index]) > counts / 2
        others = ~boilerplate & (counts > 1)
        repeated = zip(distinct[others].tolist(), counts[others].tolist(), strict=True)
        return cls(frozenset(distinct[boilerplate].tolist()), dict(repeated))

    def message(self, clauses: Sequence[Clause]) -> list[str]:
        """The words of the sentences, less the boilerplate and what only a few copies add to a repeated message."""
        own = [(clause, key) for clause in clauses if (key := _clause_key(clause)) not in self.boilerplate]
        counted = [(clause, self.counts.get(key, 1)) for clause, key in own if clause.is_sentence]
        if not counted:
            return _words([clause for clause, _ in own], names=True)
        most = max(count for _, count in counted)
        return _words([clause for clause, count in counted if 2 * count > most], names=False)


def _clause_key(clause: Clause) -> int:
    return _key(" ".join(clause.unnamed))


def sketch(states: Iterable[JsonValue], common: CommonClauses) -> Sketches:
    templates, messages, minhashes = array("Q"), array("Q"), bytearray()
    for state in states:
        clauses, values = clauses_of(state)
        template, message = _words(clauses, names=True), common.message(clauses)
        templates.append(_key(" ".join(["template", values, *template])) if template else 0)
        messages.append(_key(" ".join(["message", values, *message])) if message else 0)
        minhashes += _minhash(message, values) if message else bytes(HASHES)
    return Sketches(np.array(templates), np.array(messages), np.frombuffer(minhashes, np.uint8).reshape(-1, HASHES))


def _words(clauses: Sequence[Clause], *, names: bool) -> list[str]:
    """Empty where they are too few to say what the state is about."""
    words = [word for clause in clauses for word in (clause.words if names else clause.unnamed)]
    enough = max(LEAST_WORDS, WORDS_PER_NUMBER * sum(clause.numbers for clause in clauses))
    return words if len(set(words)) >= enough else []


def _minhash(words: Sequence[str], values: str) -> bytes:
    text = f" {' '.join(words)} "[:MOST_CHARACTERS]
    characters = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    shingles = np.correlate(characters, MULTIPLIERS[:SHINGLE]) + np.uint32(zlib.crc32(values.encode()))
    shingles ^= shingles >> 15
    # The lowest bits of a product depend only on those of its factors, and the highest of a minimum are zero.
    return bytes(((shingles[:, None] * MULTIPLIERS).min(0) >> 8).astype(np.uint8))
