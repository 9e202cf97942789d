"""What a user could write in an afternoon. Each takes texts and labels by question, and answers the test texts.

python benchmarks/rivals.py TRAIN.csv TEST.csv    # the script alone, as a whole command
"""

import csv
import sys
import tempfile

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

MINI = "sentence-transformers/all-MiniLM-L6-v2"
SETFIT_STEPS = 100


def _regressions(train, labels, test):
    models = {name: LogisticRegression(C=20, max_iter=200).fit(train, column) for name, column in labels.items()}
    return {name: (model.classes_, model.predict_log_proba(test)) for name, model in models.items()}


def _answers(scores):
    return {name: classes[found.argmax(1)] for name, (classes, found) in scores.items()}


def script_scores(texts, labels, test):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINI, device="cpu")
    return _regressions(
        model.encode(texts, normalize_embeddings=True), labels, model.encode(test, normalize_embeddings=True)
    )


def word_scores(texts, labels, test):
    words = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", sublinear_tf=True),
    )
    return _regressions(words.fit_transform(texts), labels, words.transform(test))


def quick_rivals(texts, labels, test):
    vectors, words = script_scores(texts, labels, test), word_scores(texts, labels, test)
    both = {name: (classes, found + words[name][1] / 2) for name, (classes, found) in vectors.items()}
    return {"TF-IDF": _answers(words), "script": _answers(vectors), "script with words": _answers(both)}


def setfit(texts, labels, test):
    """A model for each question. Its default number of steps takes hours on a CPU, so they are capped."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    answers = {}
    for name, column in labels.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = TrainingArguments(
                folder, num_iterations=5, max_steps=SETFIT_STEPS, report_to="none", save_strategy="no"
            )
            model = SetFitModel.from_pretrained(MINI, device="cpu")
            Trainer(model, settings, Dataset.from_dict({"text": texts, "label": column})).train()
        answers[name] = np.array(model.predict(test))
    return answers


def columns_of(path):
    with open(path, newline="", encoding="utf-8") as stream:  # noqa: PTH123
        rows = list(csv.DictReader(stream))
    return [row["text"] for row in rows], {name: [row[name] for row in rows] for name in rows[0] if name != "text"}


if __name__ == "__main__":
    (test_texts, right), train = columns_of(sys.argv[2]), columns_of(sys.argv[1])
    for question, found in quick_rivals(*train, test_texts)["script with words"].items():
        print(question, np.mean(found == right[question]))
