"""What is known of a state once the encoder has read it, and the version of the code that read it."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from deciderflow.core.files import file_hash, text_hash

Matrix = NDArray[np.float32]

MODELS = Path(__file__).parents[1]
CELLS_AT_ONCE = 20_000_000


class Vectors(NamedTuple):
    sentences: Matrix  # of length 1
    layers: Matrix

    def take(self, rows: Any) -> "Vectors":
        return Vectors(self.sentences[rows], self.layers[rows])


def unit(vectors: NDArray[Any]) -> Matrix:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))


def similarities(queries: Matrix, references: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Cosines, for a block of the queries at a time, so that memory does not grow with their product."""
    size = max(1, CELLS_AT_ONCE // max(1, len(references)))
    for start in range(0, len(queries), size):
        yield slice(start, start + size), queries[start : start + size] @ references.T


def save_tensors(tensors: Mapping[str, NDArray[Any]], path: Path) -> None:
    # Not by safetensors' own writer, which leaves a file to its owner alone: a server may run as another user.
    path.write_bytes(save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}))


@cache
def code_version(*libraries: str) -> str:
    """A hash of the modules that load and run a sentence encoder, and of the versions of the libraries under them."""
    modules = sorted([*MODELS.glob("*.py"), *MODELS.glob("sentences/*.py")])
    versions = [metadata.version(name) for name in ("torch", "transformers", "tokenizers", *libraries)]
    return text_hash(repr((list(map(file_hash, modules)), versions)))[:16]
