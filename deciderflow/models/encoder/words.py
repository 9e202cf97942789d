"""TF-IDF of words and of character n-grams. They are hashed, so a model holds no word of its training data.

In numpy alone: scikit-learn and scipy would double an export's size, and add milliseconds to each request.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from deciderflow.models.sentences.vectors import Matrix

Hashes = NDArray[np.uint32]

MOST_FEATURES = 100_000  # of each of the two sorts
MOST_CHARACTERS = 6000
TOKEN = re.compile(r"\w+|[^\w\s]")
CHARACTERS = 2**31  # the bit that tells the sorts apart


class Terms(NamedTuple):
    """Of one text."""

    hashes: Hashes  # in order
    counts: NDArray[np.uint16]

    @classmethod
    def of(cls, text: str) -> "Terms":
        text = text[:MOST_CHARACTERS].lower()
        tokens = TOKEN.findall(text)
        words = _hashes([*tokens, *map(" ".join, pairwise(tokens))]) % CHARACTERS
        grams = ((_remembered if len(word) < 32 else _character_grams)(word) for word in text.split())
        hashes, counts = np.unique(np.concatenate([words, *grams]), return_counts=True)
        return cls(hashes, counts.astype(np.uint16))


class SparseRow(NamedTuple):
    columns: NDArray[np.int32]
    values: Matrix


class Vocabulary(NamedTuple):
    hashes: Hashes  # in order
    idf: Matrix

    @classmethod
    def of(cls, texts: Sequence[Terms]) -> "Vocabulary":
        hashes, rows = np.unique(np.concatenate([each.hashes for each in texts]), return_counts=True)
        common = np.argsort(-rows, kind="stable")
        sorts = (common[(hashes[common] >= CHARACTERS) == sort][:MOST_FEATURES] for sort in (False, True))
        kept = np.sort(np.concatenate(list(sorts)))
        return cls(hashes[kept], (np.log((1 + len(texts)) / (1 + rows[kept])) + 1).astype(np.float32))

    def features(self, terms: Terms) -> SparseRow:
        """Of length 1, with half of it for each sort."""
        columns = self.hashes.searchsorted(terms.hashes)
        known = self.hashes.take(columns, mode="clip") == terms.hashes
        values = (1 + np.log(terms.counts[known], dtype=np.float32)) * self.idf[columns[known]]
        words = terms.hashes[known].searchsorted(np.uint32(CHARACTERS))
        for sort in (values[:words], values[words:]):
            sort /= math.sqrt(2 * (sort @ sort)) or 1
        return SparseRow(columns[known].astype(np.int32), values)


def _hashes(terms: list[str]) -> Hashes:
    return np.array([crc32(term.encode(errors="replace")) for term in terms], np.uint32)


def _character_grams(word: str) -> Hashes:
    padded = f" {word} "
    grams = [padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1)]
    return _hashes(grams) | np.uint32(CHARACTERS)


_remembered = lru_cache(maxsize=2**15)(_character_grams)
