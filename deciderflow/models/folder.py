"""A model's folder: out/model, a released version, an export, or a model from elsewhere."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile, file_hash, text_hash, write_text
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.training import Lineage
from deciderflow.core.formats.versions import MANIFEST_FILE, Manifest
from deciderflow.core.questions import Question
from deciderflow.data.prompts import CONFIG_FILE

LINEAGE_FILE, QUESTIONS_FILE, SEEN_FILE, CARD_FILE = "lineage.json", "questions.json", "seen_rows.npy", "README.md"
ONNX_FILE, GGUF_FILE = "model.onnx", "model.gguf"
Hashes = NDArray[np.uint64]
Stored = TypeVar("Stored", bound=StoredFile)


@dataclass(frozen=True)
class ModelFolder:
    """A part that the folder lacks is None or empty. Only a released version has them all."""

    path: Path

    @property
    def has_weights(self) -> bool:
        return (self.path / "config.json").is_file() and any(self.path.glob("model*.safetensors"))

    @property
    def is_model(self) -> bool:
        """It can answer, though a converted one is no base."""
        return self.has_weights or any((self.path / name).is_file() for name in (ONNX_FILE, GGUF_FILE))

    @property
    def kind(self) -> str:
        """The kind that it is, or that it is the base for."""
        if lineage := self.lineage:
            return lineage.model.kind
        config = self.architecture
        classes = " ".join(config.get("architectures") or [])
        embeds = (self.path / "modules.json").exists() or re.search("bert|mpnet|electra", config.get("model_type", ""))
        return "encoder" if (embeds or "MaskedLM" in classes) and "CausalLM" not in classes else "decoder"

    @property
    def is_decoder(self) -> bool:
        """A model that deciderflow did not train is read as stock decider-ai reads it."""
        return not (lineage := self.lineage) or lineage.model.kind == "decoder"

    @property
    def lineage(self) -> Lineage | None:
        return self._stored(Lineage, LINEAGE_FILE)

    @property
    def own_lineage(self) -> Lineage:
        """Of a model that deciderflow must have trained."""
        return Lineage.read(self.path / LINEAGE_FILE)

    @property
    def run(self) -> str:
        """The MLflow run that trained it."""
        return lineage.mlflow_run if (lineage := self.lineage) else ""

    @property
    def manifest(self) -> Manifest | None:
        return self._stored(Manifest, MANIFEST_FILE)

    @property
    def thresholds(self) -> Thresholds | None:
        """They hold only for the very files that they were released with."""
        if (manifest := self.manifest) and (name := manifest.altered_file(self.path)):
            raise UserError(f"{self.path / name} is not as it was released. Restore it, or export it again.")
        return self._stored(Thresholds, THRESHOLDS_FILE)

    @property
    def config(self) -> dict[str, Any] | None:
        """Its name and its temperatures, in decider-ai's form."""
        return self.read_json(CONFIG_FILE)

    @property
    def architecture(self) -> dict[str, Any]:
        return self.read_json("config.json") or {}

    @property
    def questions(self) -> dict[str, Question]:
        return {name: Question(**question) for name, question in (self.read_json(QUESTIONS_FILE) or {}).items()}

    @property
    def seen_rows(self) -> Hashes:
        return np.load(self.path / SEEN_FILE) if (self.path / SEEN_FILE).exists() else np.empty(0, np.uint64)

    @property
    def hash(self) -> str:
        """Reads no weights: the lineage names the one run that made them, and the temperatures follow from them."""
        return text_hash(file_hash(self.path / LINEAGE_FILE) + file_hash(self.path / CONFIG_FILE))

    def write_json(self, name: str, content: object) -> None:
        # In ASCII, since decider-ai opens its configuration in the locale's encoding.
        write_text(self.path / name, json.dumps(content, indent=2) + "\n")

    def _stored(self, kind: type[Stored], name: str) -> Stored | None:
        return kind.read(self.path / name) if (self.path / name).exists() else None

    def read_json(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        try:
            return {**json.loads(path.read_bytes())} if path.exists() else None
        except (ValueError, TypeError) as problem:
            raise UserError(f"{path} is no JSON object ({problem}). Restore it.") from None
