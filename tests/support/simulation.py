"""Answers of a made-up model whose probabilities are right, so that the truth is known."""

import numpy as np
from scipy.special import softmax

from deciderflow.core.questions import Question
from deciderflow.data.records import Decision, Record
from deciderflow.evaluation.outcomes import Scored, cases_of

NOUL = Question(type="noul", instructions="Is it?")
SCORE = Question(type="score", instructions="How much?", criteria=["none", "some", "much", "all"])


def choice(options):
    names = [f"class_{index}" for index in range(options)] if isinstance(options, int) else options
    return Question(type="choice", instructions="Which?", criteria=names)


def scored_records(question, rows, *, spread=3.0, bias=0.0, seed=0, name="q"):
    """Records, and the logits that their labels were drawn from. A wider spread makes a better model."""
    generator = np.random.default_rng(seed)
    logits = spread * generator.normal(size=(rows, 1, len(question.names))) + bias
    labels = [question.names[generator.choice(len(row), p=row)] for row in softmax(logits[:, 0], axis=1)]
    records = [
        Record(f"record {seed} {index}", [Decision(name, question, label)], source="data/rows.csv", line=index + 2)
        for index, label in enumerate(labels)
    ]
    return records, list(logits)


def scored(records, logits, temperature=1.0):
    """A model that is `temperature` times too sure of itself, and calibrated."""
    return Scored(cases_of(records), [row * temperature for row in logits], [temperature] * len(logits))


def simulated(question, rows, temperature=1.0, **settings):
    return scored(*scored_records(question, rows, **settings), temperature)
