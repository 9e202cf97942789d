from deciderflow.core.workspace import SPLITS
from deciderflow.data.record_files import open_split
from deciderflow.feedback.suggestions import useful_indexes
from deciderflow.feedback.traffic import Released
from support.weeks import messages


def test_the_review_page_gets_doubtful_states_that_nobody_has_labelled(encoded):
    known = [open_split(encoded, split)[0].state for split in SPLITS]
    easy = [row["text"] for row in messages(30, start=5000)]
    mixed = ["invoice parcel", "error password"]
    states, model = [*known, *easy, *mixed, *mixed], Released.of(encoded)
    everything = useful_indexes(encoded, model, states, 100)
    assert sorted(everything) == list(range(3, 35))
    assert set(everything[:2]) == {33, 34}
    assert useful_indexes(encoded, model, [], 5) == []
