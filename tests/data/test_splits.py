import hashlib
import unicodedata
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deciderflow.core.errors import UserError
from support.data import asking, numbered, prepare, prepare_rows, write_csv

STATES = st.sampled_from(["", " ", "same", "SAME ", "ticket 3", "ticket 4"]) | st.text('aé ,;"\t\n', max_size=5)
ROWS = st.lists(st.tuples(STATES, st.sampled_from(["a", "B", "b ", "c", ""]), st.sampled_from(["", "g", "h"])))
ANCHORS = [(*row, "") for row in numbered("ab")]
HEADER = ["text", "label", "customer"]


def expected_split(key):
    bucket = int(hashlib.sha256(key.encode()).hexdigest()[:8], 16) / 2**32
    return "test" if bucket < 0.2 else "validation" if bucket >= 0.9 else "train"


def split_by_state(prepared):
    return {record.state: split for split, records in prepared.splits.items() for record in records}


def normalised(text):
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def test_the_split_is_the_documented_hash_of_the_normalised_state(tmp_path):
    rows = [(f" Cafe\u0301  STRAßE\n{number}", "ab"[number % 2]) for number in range(200)]
    expected = {text: expected_split(f"café strasse {number}") for number, (text, _) in enumerate(rows)}
    assert split_by_state(prepare_rows(tmp_path, rows)) == expected


def test_a_group_shares_a_split(tmp_path):
    rows = [(*row, f"C{number // 3}") for number, row in enumerate(numbered("ab", 60))]
    prepared = prepare(tmp_path, train=write_csv(tmp_path / "t.csv", rows, HEADER), group="customer", **asking())
    assert split_by_state(prepared) == {text: expected_split(customer) for text, _, customer in rows}
    assert len({record.group for record in prepared.records}) == 40


@given(train=ROWS, test=st.none() | ROWS, group=st.sampled_from([None, "customer"]))
def test_no_row_is_lost_doubled_or_leaked(tmp_path_factory, train, test, group):
    root = tmp_path_factory.mktemp("rows")
    files = {"train": ANCHORS + train} | ({} if test is None else {"test": [("held out", "a", ""), *test]})
    names = {split: write_csv(root / f"{split}.csv", rows, HEADER) for split, rows in files.items()}
    prepared = prepare(root, group=group, **names, **asking())
    expected = {}
    for split, rows in files.items():
        line = 2
        for row in rows:
            if "".join(row).strip():
                expected[names[split], line] = row
            line += 1 + row[0].count("\n")
    places = [(r.source, r.line) for r in prepared.records] + [(a["source"], a["line"]) for a in prepared.aside]
    assert sorted(places) == sorted(expected)
    assert prepared.summary.rows_read == len(expected)
    for record in prepared.records:
        text, label, _ = expected[record.source, record.line]
        assert (record.state, record.decisions[0].label.lower()) == (text, label.strip().lower())
    for key in (lambda record: normalised(record.state), lambda record: record.group):
        keys = [set(map(key, records)) for records in prepared.splits.values()]
        assert sum(map(len, keys)) == len(set().union(*keys))
    assert {row["reason"] for row in prepared.aside if row["source"] == "test.csv"} <= {"no state", "no label"}


@given(added=ROWS, order=st.randoms(use_true_random=False))
def test_adding_relabelling_and_reordering_move_no_old_record(tmp_path_factory, added, order):
    root, old = tmp_path_factory.mktemp("weeks"), numbered("ab")
    before = split_by_state(prepare_rows(root, old))
    rows = [(text, "ab"[number % 3 == 0]) for number, (text, _) in enumerate(old)] + [row[:2] for row in added]
    order.shuffle(rows)
    assert before.items() <= split_by_state(prepare_rows(root, rows)).items()


def test_the_training_file_keeps_its_bytes_when_only_the_test_set_changes(tmp_path):
    def training_bytes(test, **question):
        prepare(tmp_path, train=train, test=write_csv(tmp_path / "b.csv", test), **asking(**question))
        return (tmp_path / "out/data/train.arrow").read_bytes()

    train = write_csv(tmp_path / "a.csv", numbered("ab"))
    assert training_bytes([("x", "a")]) == training_bytes([("y", "A"), ("z", "new")], instructions="Reworded?")


def test_a_given_test_file_is_whole_and_its_repeats_leave_training(tmp_path):
    train = write_csv(tmp_path / "a.csv", numbered("ab"))
    test = write_csv(tmp_path / "b.csv", [("Ticket  1", "b"), ("Ticket  1", "a"), ("other", "a")])
    prepared = prepare(tmp_path, train=train, test=test, **asking())
    summary = prepared.summary
    assert (summary.rows["test"], summary.rows["train"] + summary.rows["validation"]) == (3, 39)
    assert prepared.aside == [{"source": "a.csv", "line": 3, "reason": "its state is in the test set"}]
    assert (summary.duplicates, summary.conflicting_states) == (1, 1)
    assert summary.conflicts[0].places == ["b.csv, line 2", "b.csv, line 3"]
    with pytest.raises(UserError, match="none is left for the train set"):
        prepare(tmp_path, train=train, test=train, **asking())


def test_the_file_beside_the_summary_lists_every_row_set_aside(tmp_path):
    prepared = prepare_rows(tmp_path, numbered(["a", "b", ""], 150))
    assert (len(prepared.summary.set_aside), len(prepared.aside)) == (100, 150)
    assert prepared.summary.set_aside_counts == {"no label": 150}


def test_the_newest_period_can_be_the_test_set(tmp_path):
    days = [date(2025, 1, 1) + timedelta(day) for day in range(40)]
    rows = [(*row, f"{day:%d/%m/%Y}") for row, day in zip(numbered("ab"), days, strict=True)]
    train = write_csv(tmp_path / "t.csv", [*rows[::-1], ("undated", "a", "")], ["text", "label", "day"])
    data = {"train": train, "time": "day", **asking()}
    with pytest.raises(UserError, match=r"line 2: the time '09/02/2025' .*data\.time_format"):
        prepare(tmp_path, **data)
    for test_from, first in [(None, 32), (days[25], 25)]:
        prepared = prepare(tmp_path, time_format="%d/%m/%Y", test_from=test_from, **data)
        assert {record.state for record in prepared.splits["test"]} == {row[0] for row in rows[first:]}
        assert prepared.summary.set_aside_counts == {"no time": 1}
    with pytest.raises(UserError, match=r"data\.test_from: .* none is left for the test set"):
        prepare(tmp_path, time_format="%d/%m/%Y", test_from="2026-01-01", **data)


def test_a_table_is_split_alike_however_it_spells_its_numbers_and_dates(tmp_path):
    def splits(folder, amount, pattern):
        days = [date(2025, 1, 1) + timedelta(days=3 * number) for number in range(120)]
        rows = [(amount(900 + 7.5 * n), f"{day:{pattern}}", "ab"[n % 2]) for n, day in enumerate(days)]
        (tmp_path / folder).mkdir()
        file = write_csv(tmp_path / folder / "t.csv", rows, ["amount", "day", "label"])
        prepared = prepare(tmp_path / folder, train=file, **asking() | {"state": ["amount", "day"]})
        return {record.line: split for split, records in prepared.splits.items() for record in records}

    plain = splits("plain", "{:g}".format, "%Y-%m-%d")
    assert len(plain) == 120 and len(set(plain.values())) == 3
    assert splits("american", "{:,.2f}".format, "%m/%d/%Y") == plain
    assert splits("german", lambda amount: f"{amount:_.2f}".replace(".", ",").replace("_", "."), "%d.%m.%Y") == plain
