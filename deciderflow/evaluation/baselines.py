"""What answers the test set without a language model."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from deciderflow.data.prompts import render_state
from deciderflow.data.records import UNKNOWN, Record
from deciderflow.evaluation.outcomes import Case, Names
from deciderflow.stats.bootstrap import Indices

# The solver keeps some 25 copies of the weights, one for each class and feature.
MOST_WEIGHTS = 6_000_000
MOST_CHARACTERS = 6000


def count_labels(records: Iterable[Record]) -> defaultdict[str, Counter[str]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for decision in record.decisions:
            counts[decision.id][decision.label] += 1
    return counts


def majority_answers(cases: Sequence[Case], trained: defaultdict[str, Counter[str]]) -> Names:
    """Of the options on offer, the commonest training label."""
    answers = [max(decision.question.names, key=trained[decision.id].__getitem__) for _, decision, _ in cases]
    return np.array(answers, dtype=object)


def tfidf_answers(train: Sequence[Record], cases: Sequence[Case], questions: Mapping[str, Indices]) -> Names:
    """Logistic regression on word and character n-grams of the state. None where a question has no training label."""
    answers = np.full(len(cases), None, dtype=object)
    examples = _examples(train, questions)
    texts = [_text(record) for record in train]
    if not examples or not any(text.strip() for text in texts):
        return answers
    features = MOST_WEIGHTS // max(len(set(labels.values())) for labels in examples.values()) // 2
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True, max_features=features),
        TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", sublinear_tf=True, max_features=features),
    )
    train_features = vectorizer.fit_transform(texts)
    test_texts = [_text(case.record) for case in cases]
    rows = {text: row for row, text in enumerate(dict.fromkeys(test_texts))}
    test_features = vectorizer.transform(rows)
    for name, labels in examples.items():
        asked = questions[name]
        if len(classes := set(labels.values())) == 1:
            answers[asked] = classes.pop()
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LogisticRegression(C=20, max_iter=200).fit(train_features[list(labels)], list(labels.values()))
        answers[asked] = model.predict(test_features[[rows[test_texts[index]] for index in asked]])
    return answers


def _examples(train: Sequence[Record], questions: Collection[str]) -> dict[str, dict[int, str]]:
    """For each question, the label of each record that has one."""
    examples: dict[str, dict[int, str]] = defaultdict(dict)
    for row, record in enumerate(train):
        for decision in record.decisions:
            if decision.id in questions and decision.answer != UNKNOWN:
                examples[decision.id][row] = decision.label
    return examples


def _text(record: Record) -> str:
    return render_state(record.state)[:MOST_CHARACTERS]
