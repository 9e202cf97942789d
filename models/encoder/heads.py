"""The heads: several sources of evidence score each option, and each question mixes them in its own proportions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from deciderflow.core.data.questions import Question
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.params.data import as_text
from deciderflow.models.encoder.pool import Pool
from deciderflow.models.encoder.ridge import Ridge, Rows
from deciderflow.models.encoder.words import Vocabulary, WordCounts
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.vectors import Matrix, Vectors, save_tensors, similarities, unit

HEADS_FILE, MIXTURES_FILE = "heads.safetensors", "heads.json"
RIDGES = {"meaning": Ridge(1), "layers": Ridge(), "detail": Ridge(2), "words": Ridge(), "pool": Ridge(1)}
KNEE = 0.1
Tensors = dict[str, NDArray[Any]]


class Head(Frozen):
    question: Question
    start: int  # of its options, among those of all questions
    mixture: dict[str, float]  # the weight of each source of evidence
    biases: list[float]

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.question.names))

    def evidence(self, scores: Mapping[str, Matrix]) -> dict[str, Matrix]:
        own = {name: each[:, self.columns] for name, each in scores.items()}
        if self.question.type == "score":
            # The levels near the one that the regressions expect.
            levels = np.linspace(0, 1, len(self.question.names), dtype=np.float32)
            expected = np.mean([own[name] for name in RIDGES if name in own], axis=0) @ levels
            own["order"] = -np.square(expected[:, None] - levels)
        # A regression estimates probabilities, and a logit is nearer to their logarithm.
        return {name: 2 * KNEE * np.arcsinh(each / KNEE) if name in RIDGES else each for name, each in own.items()}

    def logits(self, scores: Mapping[str, Matrix]) -> NDArray[np.float64]:
        mixed = sum(self.mixture[name] * each for name, each in self.evidence(scores).items())
        return np.asarray(mixed + np.array(self.biases))


class Mixtures(StoredFile):
    heads: dict[str, Head]


@dataclass(frozen=True)
class Heads:
    heads: dict[str, Head]
    tensors: Tensors

    @classmethod
    def read(cls, folder: Path) -> "Heads":
        return cls(Mixtures.read(folder / MIXTURES_FILE).heads, load_file(folder / HEADS_FILE))

    def write(self, folder: Path) -> None:
        Mixtures(heads=self.heads).write(folder / MIXTURES_FILE)
        save_tensors(self.tensors, folder / HEADS_FILE)

    def scores(self, texts: Sequence[str], vectors: Vectors) -> dict[str, Matrix]:
        """Of all the options of all the questions, by the source of the evidence."""
        tensors = self.tensors
        views = views_of(tensors, WordCounts(texts), vectors)
        scores = {
            name: RIDGES[name].scores(each, tensors.get(f"{name}/rows", each), tensors[f"{name}/weights"])
            for name, each in views.items()
        }
        return scores | {"nearest": self.nearest(views["meaning"]), "names": name_scores(tensors, vectors)}

    def nearest(self, meanings: Matrix, groups: Rows | None = None) -> Matrix:
        """The cosine to each option's nearest example. With the examples' `groups`, outside each one's own."""
        members = np.split(self.tensors["members"], self.tensors["members/ends"][:-1])
        nearest = np.zeros((len(meanings), len(members)), np.float32)
        for block, found in similarities(meanings, self.tensors["meaning/rows"]):
            by_example = np.ascontiguousarray(found.T)
            if groups is not None:
                by_example[groups[:, None] == groups[block]] = 0
            nearest[block] = np.transpose([by_example[rows].max(0, initial=0) for rows in members])
        return nearest


def views_of(tensors: Tensors, counts: WordCounts, vectors: Vectors) -> dict[str, Any]:
    """What each regression reads, as rows of length 1."""
    meanings = unit(vectors.sentences - tensors["meaning/centre"])
    views = {
        "meaning": meanings,
        "layers": unit((vectors.layers - tensors["layers/centre"]) / tensors["layers/spread"]),
        "words": Vocabulary(*(tensors[f"words/{name}"] for name in Vocabulary._fields)).features(counts),
    }
    if "detail/axes" in tensors:
        views["detail"] = unit(views["layers"] @ tensors["detail/axes"])
    if "pool/vectors" in tensors:
        views["pool"] = Pool(tensors["pool/vectors"], tensors["pool/diffused"]).smoothed(meanings)
    return views


def name_scores(tensors: Tensors, vectors: Vectors) -> Matrix:
    """How much closer to each option's words a state is than the usual state."""
    return np.asarray((vectors.sentences - tensors["meaning/centre"]) @ tensors["names"].T)


def option_texts(question: Question) -> list[str]:
    """What each option says of a state that it fits. Empty where it says nothing, as a bare number does."""
    criteria = question.criteria or {}
    if question.type == "noul":
        described = criteria if isinstance(criteria, dict) else {}
        texts = [as_text(described.get("false")), as_text(described.get("true") or question.instructions)]
    elif isinstance(criteria, dict):
        texts = [": ".join(filter(None, [name, as_text(described)])) for name, described in criteria.items()]
    else:
        texts = list(map(as_text, criteria))
    return [text.replace("_", " ") if any(map(str.isalpha, text)) else "" for text in texts]


def name_vectors(embedder: Embedder, questions: Iterable[Question]) -> Matrix:
    texts = [text for question in questions for text in option_texts(question)]
    return np.asarray(embedder.embed(texts).sentences * np.array([[bool(text)] for text in texts]))
