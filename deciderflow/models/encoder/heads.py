"""The heads: several sources of evidence score each option, and each question mixes them in its own proportions."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text
from deciderflow.data.tables.schema import SCHEMA_FILE, Schema
from deciderflow.models.encoder.features import Tensors, Terms, tree_features, views_of
from deciderflow.models.encoder.forest import Forest
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.inputs import Inputs
from deciderflow.models.sentences.vectors import Matrix, Vectors, save_tensors, similarities, unit

HEADS_FILE, MIXTURES_FILE = "heads.safetensors", "heads.json"
# Of each ridge regression. One with a kernel has a weight for each training row, and one with 0 is linear.
GAMMAS = {"meaning": 1, "layers": 0, "detail": 2, "words": 0, "pool": 1, "row": 1}
REGRESSIONS = (*GAMMAS, "trees")
KNEE = 0.1


class Head(Frozen):
    question: Question
    start: int  # of its options, among those of all questions
    mixture: dict[str, float]  # the weight of each source of evidence
    biases: list[float]

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.question.names))

    def evidence(self, scores: Mapping[str, Matrix]) -> dict[str, Matrix]:
        own = {name: source[:, self.columns] for name, source in scores.items()}
        if "order" in self.mixture:
            # Only a score that an older release fitted has it: the levels near the one that the regressions expect.
            levels = np.linspace(0, 1, len(self.question.names), dtype=np.float32)
            expected = np.mean([own[name] for name in GAMMAS if name in own], axis=0) @ levels
            own["order"] = -np.square(expected[:, None] - levels)
        # A regression estimates probabilities, and a logit is nearer to their logarithm.
        return {
            name: 2 * KNEE * np.arcsinh(source / KNEE) if name in REGRESSIONS else source
            for name, source in own.items()
        }

    def logits(self, scores: Mapping[str, Matrix]) -> NDArray[np.float64]:
        mixed = sum(self.mixture[name] * source for name, source in self.evidence(scores).items())
        return np.asarray(mixed + np.array(self.biases))


class Mixtures(StoredFile):
    format: int = 2  # format 1 has no columns.json beside it
    heads: dict[str, Head]


@dataclass(frozen=True)
class Heads:
    heads: dict[str, Head]
    tensors: Tensors
    schema: Schema

    @classmethod
    def read(cls, folder: Path) -> "Heads":
        return cls(Mixtures.read(folder / MIXTURES_FILE).heads, load_file(folder / HEADS_FILE), Schema.of(folder))

    def write(self, folder: Path) -> None:
        Mixtures(heads=self.heads).write(folder / MIXTURES_FILE)
        save_tensors(self.tensors, folder / HEADS_FILE)
        self.schema.write(folder / SCHEMA_FILE)

    def scores(self, inputs: Inputs) -> dict[str, Matrix]:
        """Of all the options of all the questions, by the source of the evidence."""
        tensors = self.tensors
        scores = {"names": name_scores(tensors, inputs.vectors)} if "names" in tensors else {}
        for name, view in views_of(tensors, self.schema, inputs, map(Terms.of, inputs.texts)).items():
            weights = tensors[f"{name}/weights"]
            if name == "words":
                scores[name] = np.array([values @ weights[columns] for columns, values in view]) + weights[-1]
                continue
            found = view @ tensors[f"{name}/rows"].T if GAMMAS[name] else view
            scores[name] = regression(found, weights, GAMMAS[name])
            if name == "meaning":
                scores["nearest"] = self.nearest(found)
        if self.schema.columns:
            features, scores["trees"] = tree_features(tensors, inputs), np.zeros_like(scores["meaning"])
            for head in (head for head in self.heads.values() if f"trees/{head.start}/levels" in tensors):
                forest = Forest(*(tensors[f"trees/{head.start}/{part}"] for part in Forest._fields))
                scores["trees"][:, head.columns] = forest.scores(features)
        return scores

    def doubts(self, sentences: Matrix) -> Matrix:
        """For the guard."""
        tensors = self.tensors
        blocks = similarities(unit(sentences - tensors["meaning/centre"]), tensors["meaning/rows"])
        scores = (regression(cosines, tensors["meaning/weights"], GAMMAS["meaning"]) for _, cosines in blocks)
        return np.concatenate(list(map(self.shortfall, scores)))

    def shortfall(self, scores: Matrix) -> Matrix:
        """How far a regression's best option falls short of certain, on average over the questions."""
        best = np.maximum.reduceat(scores, [head.start for head in self.heads.values()], axis=1)
        return np.asarray(1 - best.clip(0, 1).mean(1))

    def nearest(self, cosines: Matrix) -> Matrix:
        """From the cosines to all the examples, that to each option's nearest."""
        members, ends = self.tensors["members"], self.tensors["members/ends"]
        sizes, nearest = np.diff(ends, prepend=0), np.zeros((len(cosines), len(ends)), np.float32)
        for row, cosine_row in zip(nearest, cosines if len(members) else (), strict=False):
            row[sizes > 0] = np.maximum.reduceat(cosine_row.take(members), (ends - sizes)[sizes > 0])
        return np.maximum(nearest, 0)


def copy_heads(source: Path, target: Path) -> None:
    """An earlier release wrote no columns.json."""
    for name in (HEADS_FILE, MIXTURES_FILE, *[SCHEMA_FILE] * (source / SCHEMA_FILE).exists()):
        shutil.copyfile(source / name, target / name)


def rbf(inputs: Matrix, gamma: float) -> Matrix:
    """The kernel, from cosines. A gamma of 0 stands for none."""
    return np.exp(gamma * (inputs - 1)) if gamma else inputs


def regression(inputs: Matrix, weights: Matrix, gamma: float) -> Matrix:
    """From the cosines to the training rows, or with no kernel from the features. The last weight is the intercept."""
    return np.asarray(rbf(inputs, gamma) @ weights[:-1] + weights[-1])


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
