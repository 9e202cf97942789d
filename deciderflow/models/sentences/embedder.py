"""Texts to vectors, computing none twice."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash
from deciderflow.core.formats.base_model import Base
from deciderflow.core.workspace import Workspace
from deciderflow.models.sentences.onnx_runtime import OnnxNetwork, open_onnx
from deciderflow.models.sentences.reading import READING_FILE, Reading
from deciderflow.models.sentences.vectors import Vectors, code_version

if TYPE_CHECKING:
    from deciderflow.models.sentences.network import SentenceNetwork

log = logging.getLogger(__name__)
TEXTS_AT_ONCE = 4096
CACHE_FILE = "vectors.db"


class Embedder:
    def __init__(self, network: "SentenceNetwork | OnnxNetwork", workspace: Workspace | None = None) -> None:
        """A workspace keeps the vectors of a base's own weights, by their text and the code that made them."""
        self.network = network
        self.computed = 0
        self._workspace = workspace if network.reading.revision else None
        self._recent: dict[str, Vectors] = {}

    def embed(self, texts: Sequence[str]) -> Vectors:
        """The last call's texts are remembered, since a guard asks for them again."""
        found = {text: self._recent[text] for text in texts if text in self._recent}
        wanted = [text for text in dict.fromkeys(texts) if text not in found]
        for start in range(0, len(wanted), TEXTS_AT_ONCE):
            if start:
                log.info("Read %s of %s texts", f"{start:,}", f"{len(wanted):,}")
            found |= self._cached(wanted[start : start + TEXTS_AT_ONCE])
        if wanted:
            self._recent = found if len(found) <= TEXTS_AT_ONCE else {}
        return Vectors(*(np.stack([found[text][part] for text in texts]) for part in range(2)))

    def _cached(self, texts: Sequence[str]) -> dict[str, Vectors]:
        if (workspace := self._workspace) is None:
            return self._compute(texts)
        scope = code_version() + self.network.reading.model_dump_json() + self.network.precision
        keys = {text: text_hash(scope + text) for text in texts}
        workspace.local.mkdir(exist_ok=True)
        with closing(sqlite3.connect(workspace.local / CACHE_FILE, timeout=60)) as store, store:
            _set_up(store)
            query = "SELECT sentence, layers FROM vectors WHERE key = ?"
            rows = {text: store.execute(query, (key,)).fetchone() for text, key in keys.items()}
            new = self._compute([text for text, row in rows.items() if row is None])
            store.executemany(
                "REPLACE INTO vectors VALUES (?, ?, ?)",
                ((keys[text], vectors.sentences.tobytes(), vectors.layers.tobytes()) for text, vectors in new.items()),
            )
        return new | {
            text: Vectors(*(np.frombuffer(blob, np.float32) for blob in row)) for text, row in rows.items() if row
        }

    def _compute(self, texts: Sequence[str]) -> dict[str, Vectors]:
        network, found = self.network, dict[str, Vectors]()
        states = network.windowing.tokenize(texts)
        for part in network.passes(states):
            sentences, layers = network.vectors([states[index] for index in part])
            if not np.isfinite(layers).all():
                raise UserError(
                    "The encoder's outputs are not finite. Its weights are damaged, or train.lr was too high."
                )
            found |= {texts[index]: Vectors(sentences[place], layers[place]) for place, index in enumerate(part)}
        self.computed += len(texts)
        return found


def _set_up(store: sqlite3.Connection) -> None:
    """No key finds the vectors of other code, so their room is taken back."""
    store.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, sentence BLOB, layers BLOB)")
    if store.execute("PRAGMA user_version").fetchone()[0] != (version := int(code_version()[:7], 16)):
        store.execute("DELETE FROM vectors")
        store.execute(f"PRAGMA user_version = {version}")
        store.commit()  # or the other trials of a search would wait while this one computes


def base_embedder(workspace: Workspace, base: Base, max_state_tokens: int, device: str) -> Embedder:
    from deciderflow.models.sentences.network import base_network

    return Embedder(base_network(workspace, base, max_state_tokens, device), workspace)


def open_embedder(folder: Path, device: str, workspace: Workspace | None) -> Embedder:
    """In the fastest runtime. A workspace's stages keep to torch, in which their cached vectors were made."""
    if workspace is None and (found := open_onnx(folder, device)):
        return Embedder(found)
    from deciderflow.models.sentences.network import open_network

    return Embedder(open_network(folder, Reading.read(folder / READING_FILE), device), workspace)
