"""Fit the heads. Every choice is made on answers to rows that were left out, so no label is set aside for it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.utils.extmath import randomized_svd

from deciderflow.core.questions import Question
from deciderflow.data.records import FEW_LABELS, Decision, Record, group_numbers, random_subset
from deciderflow.data.tables.schema import Schema, learn_schema
from deciderflow.models.encoder import few_labels
from deciderflow.models.encoder.features import (
    MOST_POOL_STATES,
    NEIGHBOURS,
    Pool,
    SparseRow,
    Tensors,
    Terms,
    Vocabulary,
    tree_features,
    views_of,
)
from deciderflow.models.encoder.forest import fit_forest
from deciderflow.models.encoder.heads import GAMMAS, Head, Heads, name_scores, name_vectors, option_texts
from deciderflow.models.encoder.ridge import Ridge, Rows
from deciderflow.models.examples import decision_target
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.guard import References
from deciderflow.models.sentences.inputs import Inputs, cell_vectors, state_vectors
from deciderflow.models.sentences.vectors import Matrix, similarities, unit
from deciderflow.stats.probabilities import Logits

# Below this, each option's name counts as an example of it. From here on, the layers repay a kernel of their own.
MANY_RECORDS = 3000
DETAIL_AXES, TREE_AXES = 512, 8
MIXTURE_PENALTY = 0.01  # keeps a question that the rows answer flawlessly from being certain


@dataclass(frozen=True)
class _Labels:
    """Of all the questions, side by side."""

    targets: Matrix  # zero where the label is (none)
    labelled: NDArray[np.bool_]  # (rows, questions)
    trust: Matrix  # each row's weight

    @classmethod
    def of(cls, records: Sequence[Record], heads: Mapping[str, Head]) -> "_Labels":
        places = {name: place for place, name in enumerate(heads)}
        targets = np.zeros((len(records), max(head.columns.stop for head in heads.values())), np.float32)
        labelled = np.zeros((len(records), len(heads)), bool)
        for row, record in enumerate(records):
            for decision in record.decisions:
                targets[row, heads[decision.id].columns] = decision_target(decision)
                labelled[row, places[decision.id]] = True
        return cls(targets, labelled, np.array([record.weight for record in records], np.float32))


class Fitted(NamedTuple):
    heads: Heads
    held_out: list[Logits]  # for each decision of the held-out records
    references: References


def fit_heads(
    embedder: Embedder,
    questions: Mapping[str, Question],
    records: Sequence[Record],
    *,
    held_out: int,
    unlabelled: Sequence[Record] = (),
    class_weights: Mapping[tuple[str, str], float] | None = None,
    schema: Schema | None = None,
) -> Fitted:
    """The encoder has not learnt from the first `held_out` records, so they alone choose the mixtures.

    Those of `unlabelled` that a language model has labelled teach the regressions, but never the mixtures.
    """
    heads = _blank_heads(questions, class_weights or {})
    people, records = len(records), few_labels.with_pool(records, unlabelled)
    schema = schema or learn_schema(records)
    records = schema.settled(records)
    examples = [*records, *(_names_as_records(questions) if len(records) < MANY_RECORDS and schema.has_text else ())]
    groups, labels = group_numbers(examples), _Labels.of(examples, heads)
    inputs = Inputs.of(embedder, schema, [record.state for record in examples])
    vectors, terms = inputs.vectors, list(map(Terms.of, inputs.texts))
    tensors = _features(embedder, heads, schema, inputs.take(slice(len(records))), terms, unlabelled)
    views = views_of(tensors, schema, inputs, terms)
    if schema.has_text:
        views["words"] = _stacked(views["words"], len(tensors["words/idf"]))
    scores = _regress(tensors, views, labels, heads, groups, few_labels.PENALTY if people < FEW_LABELS else None)
    if schema.columns:
        scores["trees"] = _grow(tensors, inputs.take(slice(len(records))), labels, heads, groups)
    members = [np.flatnonzero(column > 0.5) for column in labels.targets.T]
    tensors |= {"members": np.concatenate(members), "members/ends": np.cumsum(list(map(len, members)))}
    scores["nearest"] = _nearest_outside_group(Heads(heads, tensors, schema), groups)
    if schema.has_text:
        scores["names"] = name_scores(tensors, vectors)
    # The guard needs no label to be right, so a language model's rows count for it too.
    unseen, meanings = held_out if held_out < people else len(records), scores["meaning"]
    scores = {name: rows[:held_out] for name, rows in scores.items()}
    for (name, head), labelled in zip(heads.items(), labels.labelled[:people].T, strict=True):
        lack = few_labels.scarcity(int(labelled.sum()) if held_out else 0)
        mixture = _mixture(head.evidence(scores), labels.targets[: len(records), head.columns], held_out, lack)
        heads[name] = head.model_copy(update={"mixture": mixture})
    if not any(head.mixture.get("pool") for head in heads.values()):
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("pool/")}
    logits = {name: head.logits(scores) for name, head in heads.items()}
    answers = [logits[decision.id][[row]] for row in range(held_out) for decision in records[row].decisions]
    fitted = Heads(heads, tensors, schema)
    doubts = fitted.shortfall(meanings)
    return Fitted(fitted, answers, References.of(records, questions, vectors.sentences, unseen, doubts))


def _blank_heads(questions: Mapping[str, Question], weights: Mapping[tuple[str, str], float]) -> dict[str, Head]:
    """Weighting a class in the loss would, at its best, add the weight's logarithm to its logit."""
    heads, start = {}, 0
    for name, question in questions.items():
        biases = [math.log(weights.get((name, option), 1)) for option in question.names]
        heads[name] = Head(question=question, start=start, mixture={}, biases=biases)
        start += len(question.names)
    return heads


def _names_as_records(questions: Mapping[str, Question]) -> Iterator[Record]:
    for name, question in questions.items():
        options = zip(question.names, option_texts(question), strict=True) if question.type == "choice" else ()
        yield from (Record(text, [Decision(name, question, option)]) for option, text in options if text)


def _features(
    embedder: Embedder,
    heads: Mapping[str, Head],
    schema: Schema,
    inputs: Inputs,
    terms: Sequence[Terms],
    unlabelled: Sequence[Record],
) -> Tensors:
    vectors = inputs.vectors
    centre, spread = vectors.sentences.mean(0), vectors.layers.std(0)
    tensors: Tensors = {
        "meaning/centre": centre,
        "layers/centre": vectors.layers.mean(0),
        "layers/spread": spread + 0.01 * spread.mean() + 1e-6,
    }
    if not schema.has_text:
        return tensors
    tensors["names"] = name_vectors(embedder, (head.question for head in heads.values()))
    tensors |= {f"words/{name}": tensor for name, tensor in Vocabulary.of(terms)._asdict().items()}
    if schema.columns:
        centred = vectors.sentences - centre
        axes = np.linalg.eigh(centred.T.astype(float) @ centred)[1][:, -TREE_AXES:]
        tensors["trees/axes"] = (axes * np.where(axes.sum(0) < 0, -1, 1)).astype(np.float32)
        tensors["row/centre"] = cell_vectors(schema, inputs.cells).mean(0)
    if len(vectors.layers) >= MANY_RECORDS:
        sample = vectors.layers[random_subset(len(vectors.layers), MANY_RECORDS, 0)]
        scaled = unit((sample - tensors["layers/centre"]) / tensors["layers/spread"])
        tensors["detail/axes"] = randomized_svd(scaled, DETAIL_AXES, n_iter=2, random_state=0)[2].T
    if len(unlabelled) > 2 * NEIGHBOURS:
        states = [unlabelled[index].state for index in random_subset(len(unlabelled), MOST_POOL_STATES, 0)]
        found = Pool.of(unit(state_vectors(embedder, schema, states) - centre))
        tensors |= {"pool/vectors": found.vectors, "pool/diffused": found.diffused}
        for head in heads.values():
            tensors["names"][head.columns] = few_labels.moved_names(tensors["names"][head.columns], found.vectors)
    return tensors


def _regress(
    tensors: Tensors,
    views: Mapping[str, Any],
    labels: _Labels,
    heads: Mapping[str, Head],
    groups: Rows,
    penalty: float | None,
) -> dict[str, Matrix]:
    """Adds the weights to `tensors`, and returns the left-out scores. Questions with the same rows share a system."""
    shared: dict[bytes, list[int]] = defaultdict(list)
    for head, labelled in zip(heads.values(), labels.labelled.T, strict=True):
        shared[labelled.tobytes()] += range(head.columns.start, head.columns.stop)
    scores = {}
    for name, features in views.items():
        ridge = Ridge(GAMMAS[name], penalty)
        weights = np.zeros((features.shape[0 if ridge.gamma else 1] + 1, labels.targets.shape[1]), np.float32)
        scores[name] = np.zeros_like(labels.targets)
        for labelled, columns in shared.items():
            if len(rows := np.flatnonzero(np.frombuffer(labelled, bool))):
                targets = labels.targets[:, columns]
                weights[:, columns], scores[name][:, columns] = ridge.fit(features, targets, rows, groups, labels.trust)
        tensors |= {f"{name}/weights": weights} | ({f"{name}/rows": features} if ridge.gamma else {})
    return scores


def _grow(tensors: Tensors, inputs: Inputs, labels: _Labels, heads: Mapping[str, Head], groups: Rows) -> Matrix:
    """Adds a forest for each question to `tensors`, and returns the left-out scores. An option's name has no cells."""
    features, rows = tree_features(tensors, inputs), slice(len(inputs.texts))
    scores = np.zeros_like(labels.targets[rows])
    for head, weights in zip(heads.values(), labels.labelled[rows].T * labels.trust[rows], strict=True):
        if weights.any():
            targets = labels.targets[rows, head.columns]
            forest, scores[:, head.columns] = fit_forest(features, targets, weights, groups[rows])
            tensors |= {f"trees/{head.start}/{part}": tensor for part, tensor in forest._asdict().items()}
    return scores


def _stacked(rows: Sequence[SparseRow], width: int) -> Any:
    columns, values = map(np.concatenate, zip(*rows, strict=True))
    return sparse.csr_array((values, columns, np.cumsum([0, *(len(row.values) for row in rows)])), (len(rows), width))


def _nearest_outside_group(heads: Heads, groups: Rows) -> Matrix:
    blocks = similarities(heads.tensors["meaning/rows"], heads.tensors["meaning/rows"])
    return np.concatenate([heads.nearest(found * (groups[block, None] != groups)) for block, found in blocks])


def _mixture(evidence: Mapping[str, Matrix], targets: Matrix, held_out: int, lack: float) -> dict[str, float]:
    """The weights, none below zero, under which the held-out labels are likeliest. With a `lack` of them, the usual."""
    usual = np.array(few_labels.usual_mixture(evidence, targets.sum(0))) if lack else np.ones(len(evidence))
    pull, known = MIXTURE_PENALTY + few_labels.PULL * lack, np.flatnonzero(targets[:held_out].any(1))
    stacked, targets = np.stack([source[known] for source in evidence.values()]).astype(float), targets[known]

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        found = log_softmax(np.tensordot(weights, stacked, 1), axis=1)
        slope = np.tensordot(stacked, np.exp(found) - targets, 2) + 2 * pull * (weights - usual)
        return pull * np.square(weights - usual).sum() - (found * targets).sum(), slope

    best = minimize(loss, usual, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(stacked))
    return dict(zip(evidence, best.x.round(4).tolist(), strict=True))
