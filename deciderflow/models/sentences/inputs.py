"""States as the heads and the guard take them: their texts as vectors, and their other cells as numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from deciderflow.data.tables.schema import QUANTILES, Schema
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.vectors import Matrix, Vectors, unit


class Inputs(NamedTuple):
    texts: list[str]
    vectors: Vectors  # of the texts, or in a table with none, of the cells
    cells: Matrix  # NaN where one is missing or new

    @classmethod
    def of(cls, embedder: Embedder, schema: Schema, states: Sequence[JsonValue]) -> "Inputs":
        texts = list(map(schema.text, states))
        rows = [[part for column, cell in schema.paired(state) for part in column.features(cell)] for state in states]
        cells = np.array(rows, np.float32)
        if schema.has_text:
            return cls(texts, embedder.embed(texts), cells)
        points = cell_vectors(schema, cells)
        return cls(texts, Vectors(unit(points), points), cells)

    def take(self, rows: slice) -> "Inputs":
        return Inputs(self.texts[rows], self.vectors.take(rows), self.cells[rows])


def state_vectors(embedder: Embedder, schema: Schema, states: Sequence[JsonValue]) -> Matrix:
    """Of length 1, and close for states that are alike."""
    if schema.has_text:
        return embedder.embed(list(map(schema.text, states))).sentences
    return Inputs.of(embedder, schema, states).vectors.sentences


def cell_vectors(schema: Schema, cells: Matrix) -> Matrix:
    """A value's rank is an angle, so that cosines follow the order and no unit or outlier counts."""
    ranked = [part for column in schema.columns for part in column.quantiles or [()] * len(column.words)]
    places = [place for place, part in enumerate(ranked) if part and part[0] < part[-1]]
    angles = np.pi * np.array([np.interp(cells[:, place], ranked[place], QUANTILES) for place in places])
    flags = cells[:, [place for place, part in enumerate(ranked) if not part]]
    # Centred, so that a missing value lies in the middle. The constant keeps every vector off zero.
    parts = [*np.cos(angles), *(np.sin(angles) - 2 / np.pi), *flags.T, np.full(len(cells), 0.1)]
    points = np.array(parts, np.float32).T
    return np.where(np.isnan(points), np.float32(0), points)
