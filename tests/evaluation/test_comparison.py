from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score

from deciderflow.data.records import Decision, Record
from deciderflow.evaluation.comparison import Pair, compare_conversion, compare_pairs
from support.simulation import choice, scored, scored_records

XYZ = choice(list("xyz"))


def pair_of(question, row, label, a, b):
    return Pair(Record("", [], group=str(row)), Decision(question, XYZ, label), a, b, shared=label != "z")


def pairs_of(question, a_right, b_right):
    return [
        pair_of(question, row, "x", "x" if a else "y", "x" if b else "y")
        for row, (a, b) in enumerate(zip(a_right, b_right, strict=True))
    ]


def test_accuracy_and_recall_are_those_of_scikit_learn():
    labels, a, b = np.random.default_rng(0).choice(list("xyz"), (3, 200)).tolist()
    pairs = [pair_of("q", row, *cells) for row, cells in enumerate(zip(labels, a, b, strict=True))]
    found = compare_pairs(pairs, []).questions["q"]
    assert (found.all.a, found.all.b) == (accuracy_score(labels, a), accuracy_score(labels, b))
    assert found.shared.decisions == 200 - labels.count("z")
    classes = sorted(found.classes, key=lambda change: change.name)
    assert [change.b for change in classes] == recall_score(labels, b, average=None).tolist()


def test_a_gain_on_one_question_hides_no_loss_on_another():
    most, half = [True] * 90 + [False] * 10, [True] * 50 + [False] * 50
    comparison = compare_pairs(pairs_of("up", half, most) + pairs_of("down", most, half), [])
    assert [name for name, _ in comparison.losses()] == ["down"]


def test_equal_models_seldom_lose_however_many_questions_there_are():
    generator = np.random.default_rng(0)
    lost = 0
    for _ in range(20):
        pairs = [pair for name in range(30) for pair in pairs_of(str(name), *(generator.random((2, 100)) < 0.8))]
        lost += any(compare_pairs(pairs, []).losses())
    assert lost <= 3


def test_a_conversion_that_swaps_two_options_loses_to_its_original():
    records, logits = scored_records(choice(3), 200)
    records = [replace(record, group=record.state) for record in records]
    sound, swapped = scored(records, logits), scored(records, [row[:, [1, 0, 2]] for row in logits])
    original = SimpleNamespace(probabilities=lambda requests: iter(sound.probabilities))
    comparison, gap = compare_conversion(original, "v1", swapped)
    [(_, loss)] = comparison.losses()
    assert (loss.a, loss.b) == (sound.outcomes.correct.mean(), swapped.outcomes.correct.mean())
    assert gap == pytest.approx(max(abs(row[0] - row[1]) for row in sound.probabilities))
