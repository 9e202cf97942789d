"""What the regressions read of a state: its vector, its inner layers, its words, its cells and its cluster of the pool.

In numpy alone: scikit-learn and scipy would double an export's size, and add milliseconds to each request.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from deciderflow.data.tables.schema import Schema
from deciderflow.models.sentences.inputs import Inputs, cell_vectors
from deciderflow.models.sentences.vectors import Matrix, similarities, unit

Hashes = NDArray[np.uint32]
Tensors = dict[str, NDArray[Any]]

MOST_FEATURES = 100_000  # of each of the two sorts
MOST_CHARACTERS = 6000
TOKEN = re.compile(r"\w+|[^\w\s]")
CHARACTERS = 2**31  # the bit that tells the sorts apart

NEIGHBOURS = 20
SOFTNESS = 0.05  # of the neighbours' weights, in cosine
ROUNDS = 5
MOST_POOL_STATES = 20_000


class Terms(NamedTuple):
    """A text's words and character n-grams. They are hashed, so a model holds no word of its training data."""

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
    """For TF-IDF."""

    hashes: Hashes  # in order
    idf: Matrix

    @classmethod
    def of(cls, texts: Sequence[Terms]) -> "Vocabulary":
        hashes, rows = np.unique(np.concatenate([terms.hashes for terms in texts]), return_counts=True)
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


class Pool(NamedTuple):
    """Unlabelled states show where messages cluster. A vector moves to the middle of the cluster that it is near."""

    vectors: Matrix
    diffused: Matrix

    @classmethod
    def of(cls, vectors: Matrix) -> "Pool":
        from scipy import sparse  # an export answers without it

        ranked, weights = _neighbours(vectors, vectors, skip=1)
        starts = np.arange(len(vectors) + 1) * NEIGHBOURS
        links = sparse.csr_array((weights.ravel(), ranked.ravel(), starts), (len(vectors), len(vectors)))
        links = links + links.T
        scale = sparse.diags_array(links.sum(1) ** -0.5)
        links, diffused = scale @ links @ scale, vectors
        for _ in range(ROUNDS):
            diffused = unit(links @ diffused)
        return cls(vectors, diffused.astype(np.float32))

    def smoothed(self, vectors: Matrix) -> Matrix:
        neighbours = zip(*_neighbours(vectors, self.vectors), strict=True)
        return unit(np.array([weights @ self.diffused[ranked] for ranked, weights in neighbours], np.float32))


def views_of(tensors: Tensors, schema: Schema, inputs: Inputs, terms: Iterable[Terms]) -> dict[str, Any]:
    """What each regression reads, as rows of length 1."""
    vectors = inputs.vectors
    meanings = unit(vectors.sentences - tensors["meaning/centre"])
    views: dict[str, Any] = {
        "meaning": meanings,
        "layers": unit((vectors.layers - tensors["layers/centre"]) / tensors["layers/spread"]),
    }
    if "words/idf" in tensors:
        views["words"] = list(map(Vocabulary(tensors["words/hashes"], tensors["words/idf"]).features, terms))
    if "row/centre" in tensors:  # its kernel is the product of the text's and the cells'
        views["row"] = unit(np.hstack([meanings, unit(cell_vectors(schema, inputs.cells) - tensors["row/centre"])]))
    if "detail/axes" in tensors:
        views["detail"] = unit(views["layers"] @ tensors["detail/axes"])
    if "pool/vectors" in tensors:
        views["pool"] = Pool(tensors["pool/vectors"], tensors["pool/diffused"]).smoothed(meanings)
    return views


def tree_features(tensors: Tensors, inputs: Inputs) -> Matrix:
    """The cells, and the main directions of the text's meaning."""
    if "trees/axes" not in tensors:
        return inputs.cells
    return np.hstack([inputs.cells, inputs.vectors.sentences @ tensors["trees/axes"]])


def _neighbours(queries: Matrix, pool: Matrix, skip: int = 0) -> tuple[NDArray[np.intp], Matrix]:
    """Each query's nearest states past the `skip` nearest, and its weights on them."""
    ranked, cosines = [], []
    for _, found in similarities(queries, pool):
        ranked.append(np.argpartition(-found, (skip, skip + NEIGHBOURS), axis=1)[:, skip : skip + NEIGHBOURS].copy())
        cosines.append(np.take_along_axis(found, ranked[-1], 1))
    weights = np.exp(np.concatenate(cosines) / SOFTNESS)
    return np.concatenate(ranked), weights / weights.sum(1, keepdims=True)


def _hashes(terms: list[str]) -> Hashes:
    return np.array([crc32(term.encode(errors="replace")) for term in terms], np.uint32)


def _character_grams(word: str) -> Hashes:
    padded = f" {word} "
    grams = [padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1)]
    return _hashes(grams) | np.uint32(CHARACTERS)


_remembered = lru_cache(maxsize=2**15)(_character_grams)
