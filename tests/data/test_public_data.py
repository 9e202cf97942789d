from support.data import asking, prepare


def test_banking77(public_data, tmp_path):
    files = {split: str(public_data / "banking77" / f"{split}.csv") for split in ("train", "test")}
    summary = prepare(tmp_path, **files, **asking(column="category")).summary
    assert (summary.rows_read, summary.rows["test"]) == (10_003 + 3080, 3080)
    assert summary.set_aside_counts["it nearly repeats a test row"] > 100
    assert sum(summary.set_aside_counts.values()) <= 0.03 * 10_003
    assert len(summary.questions["label"].labels) == 77
    assert {"reverted_card_payment?", "Refund_not_showing_up"} < set(summary.questions["label"].labels)


def test_nlupp(public_data, tmp_path):
    folds = sorted(map(str, public_data.glob("nlupp/banking/fold*.json")))
    summary = prepare(tmp_path, train=folds, **asking("multilabel", column="intents", empty_means_none=True)).summary
    assert (sum(summary.rows.values()), len(summary.questions)) == (2071, 48)


def test_poem_sentiment(public_data, tmp_path):
    names = {"train": "train", "validation": "dev", "test": "test"}
    files = {split: str(public_data / "poem_sentiment" / f"{name}.tsv") for split, name in names.items()}
    prepared = prepare(tmp_path, **files, columns=["id", "text", "label"], **asking())
    assert prepared.summary.rows == {"train": 892, "validation": 105, "test": 104}
    assert prepared.questions["label"].names == ["-1", "0", "1", "2"]


def test_medical_abstracts(public_data, tmp_path):
    train = str(public_data / "medical_abstracts" / "medical_tc_test.csv")
    summary = prepare(tmp_path, train=train, **asking(column="condition_label") | {"state": "medical_abstract"}).summary
    assert (sum(summary.rows.values()), summary.conflicting_states) == (2888, 113)
