"""Labels for a trained model are read as its training file was."""

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.data.columns import OptionOrder
from deciderflow.data.labels import label_columns
from support.data import asking, numbered, prepare_rows


def column_of(root, cells, **question):
    prepared = prepare_rows(root, numbered(cells), **question)
    [column] = label_columns(root, DataParams(train="t.csv", **asking(**question)), prepared.questions)
    return column, prepared


@pytest.mark.parametrize(
    ("cells", "question"),
    [
        (["Billing", "billing ", "['fees']", "007", "7", "(None)"], {"type": "choice"}),
        (["Yes", "n", "1.0", "FALSE"], {"type": "noul"}),
        (["Spam", "ham"], {"type": "noul", "positive": "spam"}),
        (["1", "2.0", "2,5", "10"], {"type": "score"}),
        (["low", "HIGH"], {"type": "score", "criteria": ["low", "medium", "high"]}),
        (["a, b", "['b', 'c']", "C"], {"type": "multilabel"}),
        (["1,0,1", "0,1,0"], {"type": "multilabel", "criteria": ["a", "b", "c"]}),
    ],
)
def test_a_cell_gives_the_labels_that_it_gave_in_training(tmp_path, cells, question):
    column, prepared = column_of(tmp_path, cells, **question)
    assert [column.labels(cell, "here") for cell in cells] == prepared.labels[: len(cells)]


def test_the_files_own_words_win_over_the_usual_ones(tmp_path):
    column, _ = column_of(tmp_path, ["0", "1"], type="noul", positive="0")
    assert [column.labels(cell, "here")["label"] for cell in ("0", "1.0", "yes")] == ["true", "false", "true"]


@pytest.mark.parametrize(("cell", "message"), [("biling", "The nearest is 'billing'"), (["a", "b"], "not one label")])
def test_a_cell_that_is_no_option_is_refused_with_its_place(tmp_path, cell, message):
    column, _ = column_of(tmp_path, ["billing", "fees"], type="choice")
    with pytest.raises(UserError, match=f"^here: .*{message}"):
        column.labels(cell, "here")


def test_labels_that_no_run_has_seen_are_listed(tmp_path):
    prepare_rows(tmp_path, numbered(["billing", "fees"]))
    order = OptionOrder(tmp_path)
    assert order.arrange("label", ["biling", "Billing", "fees"], []) == ["billing", "fees", "biling"]
    assert order.new_labels == [("label", "biling", "billing")]
