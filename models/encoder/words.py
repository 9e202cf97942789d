"""TF-IDF of words and of character n-grams. They are hashed, so a model holds no word of its training data."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from deciderflow.models.sentences.vectors import Matrix

HASHES = 2**29
MOST_FEATURES = 100_000  # of each of the two sorts
MOST_CHARACTERS = 6000
_SHARED = {"n_features": HASHES, "alternate_sign": False, "norm": None, "dtype": np.float32}
_WORDS = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **_SHARED)
_CHARACTERS = HashingVectorizer(ngram_range=(2, 5), analyzer="char_wb", **_SHARED)


class WordCounts:
    def __init__(self, texts: Sequence[str]) -> None:
        texts = [text[:MOST_CHARACTERS] for text in texts]
        # Character n-grams stay inside a word, so each distinct word is cut up only once.
        places: dict[str, int] = {}
        split = [[places.setdefault(word, len(places)) for word in text.split()] for text in texts]
        used = list(chain.from_iterable(split))
        self.uses = sparse.csr_array(
            (np.ones(len(used), np.float32), used, np.cumsum([0, *map(len, split)])), (len(texts), len(places) + 1)
        )
        self.words, self.characters = _WORDS.transform(texts), _CHARACTERS.transform([*places, ""])


class Vocabulary(NamedTuple):
    words: NDArray[np.int32]  # hashes, in order
    characters: NDArray[np.int32]
    idf: Matrix

    @classmethod
    def of(cls, counts: WordCounts) -> "Vocabulary":
        hashes = [np.unique(each.indices) for each in (counts.words, counts.characters)]
        found = _counts(counts, *hashes)
        rows = [np.bincount(each.indices, minlength=each.shape[1]) for each in found]
        kept = [np.sort(np.argsort(-each, kind="stable")[:MOST_FEATURES]) for each in rows]
        frequency = np.concatenate([each[chosen] for each, chosen in zip(rows, kept, strict=True)])
        idf = np.log((1 + counts.uses.shape[0]) / (1 + frequency)) + 1
        return cls(hashes[0][kept[0]], hashes[1][kept[1]], idf.astype(np.float32))

    def features(self, counts: WordCounts) -> Any:
        """A sparse row of length 1 for each text."""
        parts = _counts(counts, self.words, self.characters)
        for part, idf in zip(parts, np.split(self.idf, [len(self.words)]), strict=True):
            part.data = (1 + np.log(part.data)) * idf[part.indices]
        return sparse.hstack([normalize(part) / math.sqrt(2) for part in parts if part.shape[1]], "csr", np.float32)


def _counts(counts: WordCounts, words: NDArray[np.int32], characters: NDArray[np.int32]) -> list[Any]:
    return [_among(counts.words, words), counts.uses @ _among(counts.characters, characters)]


def _among(hashed: Any, known: NDArray[np.int32]) -> Any:
    """With a column for each known hash."""
    columns = np.searchsorted(known, hashed.indices)
    found = np.append(known, -1)[columns] == hashed.indices
    starts = np.append(0, np.cumsum(found))[hashed.indptr]
    return sparse.csr_array((hashed.data[found], columns[found], starts), (hashed.shape[0], len(known)))
