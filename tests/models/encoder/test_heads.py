import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge

from deciderflow.data.records import Decision, Record
from deciderflow.models.encoder import fitting, ridge
from deciderflow.models.encoder.features import Terms, Vocabulary
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.heads import Head
from deciderflow.models.encoder.ridge import Ridge
from deciderflow.models.encoder.scoring import EncoderScorer
from deciderflow.models.sentences.vectors import Vectors, unit
from support.simulation import SCORE, choice
from support.training import RECORDS


@pytest.mark.parametrize(("gamma", "form"), [(0, np.asarray), (0, sparse.csr_array), (2, np.asarray)])
def test_left_out_scores_are_those_of_a_fit_without_the_group(monkeypatch, gamma, form):
    monkeypatch.setattr(ridge, "PENALTIES", (0.3,))
    generator = np.random.default_rng(0)
    features, targets = unit(generator.normal(size=(30, 8))).astype("f"), generator.random((30, 3), "f")
    groups, rows = np.minimum(np.arange(30), generator.integers(8, 30, 30)), np.arange(26)
    trust = generator.choice([0.1, 1], 30)
    weights, unseen = Ridge(gamma).fit(form(features), targets, rows, groups, trust)
    kernel = 1 + (np.exp(gamma * (features @ features.T - 1)) if gamma else features @ features.T)
    for row in range(30):
        others = rows[groups[rows] != groups[row]] if row in rows else rows
        fit = KernelRidge(alpha=0.3, kernel="precomputed").fit(
            kernel[np.ix_(others, others)], targets[others], trust[others]
        )
        assert unseen[row] == pytest.approx(fit.predict(kernel[[row]][:, others])[0], abs=1e-4)
    assert Ridge(gamma).scores(form(features), features, weights)[26:] == pytest.approx(unseen[26:], abs=1e-5)


def test_rows_past_one_system_all_count_and_none_sees_its_own_label(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_ROWS", 10)
    monkeypatch.setattr(ridge, "PENALTIES", (0.3,))
    features, rows = unit(np.random.default_rng(0).normal(size=(25, 8))).astype("f"), np.arange(25)
    weights, unseen = Ridge(1).fit(features, np.eye(25, dtype="f"), rows, rows, np.ones(25))
    assert (np.diag(weights[:-1]) > 0).all()
    assert np.abs(np.diag(unseen)).max() < 1e-5 < np.abs(unseen).mean()


def test_word_features_are_tf_idf():
    texts = [record.state for record in RECORDS[:40]] + ["", "Ünï  42?"]
    vocabulary = Vocabulary.of(list(map(Terms.of, texts[:30])))
    ours = fitting._stacked([vocabulary.features(Terms.of(text)) for text in texts], len(vocabulary.idf))
    sorts = {"ngram_range": (1, 2), "token_pattern": r"\w+|[^\w\s]"}, {"ngram_range": (2, 5), "analyzer": "char_wb"}
    theirs = sparse.hstack(
        [TfidfVectorizer(sublinear_tf=True, **sort).fit(texts[:30]).transform(texts) for sort in sorts]
    )
    assert (ours @ ours.T).toarray() == pytest.approx((theirs @ theirs.T).toarray() / 2, abs=1e-4)


class Planted:
    """An encoder whose vectors are given, under texts whose words say nothing."""

    def __init__(self, vectors, named=()):
        self.texts = [chr(0x4E00 + index) for index in range(len(vectors))]
        self.vectors = dict(zip(self.texts, unit(vectors).astype("f"), strict=True)) | dict(named)
        self.blank = np.zeros(vectors.shape[1], "f")

    def embed(self, texts):
        found = np.array([self.vectors.get(text, self.blank) for text in texts], "f")
        return Vectors(found, found)

    def answers(self, question, labels, asked, unlabelled=(), targets=None, **settings):
        records = [
            Record(self.texts[row], [Decision("q", question, label, targets and targets[row])])
            for row, label in labels.items()
        ]
        pool = [Record(self.texts[row], []) for row in unlabelled]
        self.fitted = fit_heads(self, {"q": question}, records, held_out=len(records), unlabelled=pool, **settings)
        scorer = EncoderScorer(self, self.fitted.heads, {})
        return np.array(list(scorer.probabilities((self.texts[row], question) for row in asked)))


def clusters(rows, options, noise, size=24):
    generator = np.random.default_rng(0)
    centres, labels = unit(generator.normal(size=(options, size))), np.arange(rows) % options
    return centres, labels, centres[labels] + noise * generator.normal(size=(rows, size))


@pytest.mark.parametrize("many", [100, 3000])
def test_held_out_answers_foretell_the_error_on_new_rows(monkeypatch, many):
    monkeypatch.setattr(fitting, "MANY_RECORDS", many)
    _, labels, vectors = clusters(900, 5, 0.45)
    planted = Planted(vectors)
    found = planted.answers(choice(5), {row: f"class_{labels[row]}" for row in range(400)}, range(400, 900))
    held_out = np.concatenate(planted.fitted.held_out).argmax(1) == labels[:400]
    accuracy = (found.argmax(1) == labels[400:]).mean()
    assert 0.7 < accuracy < 0.95
    assert (held_out.mean(), found.max(1).mean()) == pytest.approx((accuracy, accuracy), abs=0.05)


def test_an_option_with_no_row_is_known_by_its_description():
    centres, labels, vectors = clusters(120, 4, 0.1)
    planted = Planted(vectors, {f"{name}: so described": centre for name, centre in zip("abcd", centres, strict=True)})
    question = choice(dict.fromkeys("abcd", "so described"))
    found = planted.answers(
        question, {row: "abcd"[labels[row]] for row in range(24) if labels[row] < 3}, range(27, 120, 4)
    )
    assert (found.argmax(1) == 3).mean() > 0.9


def test_a_scores_mistakes_fall_on_the_neighbouring_levels():
    _, labels, vectors = clusters(400, 4, 0.25)
    vectors = vectors - clusters(400, 4, 0)[2] + np.eye(24)[0] * (labels[:, None] - 1.5) / 2
    planted = Planted(vectors)
    found = planted.answers(SCORE, {row: str(labels[row]) for row in range(60)}, range(60, 400, 4)).mean(0)
    assert found[0] > found[1] > found[2] > found[3]


def test_a_stored_score_that_mixes_order_still_favours_the_expected_level():
    stored = Head(question=SCORE, start=0, mixture={"meaning": 0, "order": 9}, biases=[0] * 4)
    # The two ends at 1/3 and 2/3 expect the level 2, which the regression itself gives nothing.
    logits = stored.logits({"meaning": np.array([[1 / 3, 0, 0, 2 / 3]], "f")})
    assert logits[0] == pytest.approx([-4, -1, 0, -1], abs=1e-5)


def test_soft_labels_and_class_weights_move_the_probabilities():
    _, labels, vectors = clusters(200, 2, 0.05)
    planted, given = Planted(vectors), {row: f"class_{labels[row]}" for row in range(100)}
    targets = [[0.7, 0.3] if label == 0 else [0.3, 0.7] for label in labels]
    assert planted.answers(choice(2), given, [100], targets=targets)[0, 0] == pytest.approx(0.7, abs=0.03)
    weighted = planted.answers(choice(2), given, [100], targets=targets, class_weights={("q", "class_1"): 7 / 3})
    assert weighted[0, 0] == pytest.approx(0.5, abs=0.03)


def test_unlabelled_states_help_where_they_cluster():
    _, labels, vectors = clusters(1500, 10, 0.25)
    planted, given = Planted(vectors), {row: f"class_{labels[row]}" for row in range(30)}
    alone, pooled = (
        (planted.answers(choice(10), given, range(1000, 1500), pool).argmax(1) == labels[1000:]).mean()
        for pool in ((), range(30, 1000))
    )
    assert pooled > alone + 0.05
