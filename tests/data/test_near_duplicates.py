import random
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.text import state_hash
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_unlabelled
from deciderflow.models.seen_rows import row_hashes, seen_test_rows
from support.copies import DISCLAIMER, TICKETS, as_email, copies, with_order
from support.data import asking, prepare, prepare_rows, write_csv
from support.folders import hashes_in

SOME = TICKETS[:60]
CHINESE = [
    (f"{thing}{fault}", "ab"[len(fault) % 2])
    for thing in ("我买的咖啡机", "上周订的台灯", "这双运动鞋", "孩子的书包", "新换的手机壳")
    for fault in ("到现在还没有发货", "被重复扣了两次款项", "收到时已经坏了", "颜色和图片完全不一样", "怎么申请开发票")
]


def in_chinese(text, pick):
    greeting, name = pick.choice(["", "您好\uff0c", "回复\uff1a"]), pick.choice("张王李") + pick.choice("伟芳娜")
    return f"{greeting}{text}\uff0c订单{pick.randrange(10**5)}。谢谢\uff0c{name}"


def placed(prepared):
    """The split and the group of each record, in the order of the file."""
    records = [
        (record.source, record.line, split, record.group) for split, own in prepared.splits.items() for record in own
    ]
    return [record[2:] for record in sorted(records)]


def split_alone(root, rows):
    return placed(prepare(root, train=write_csv(root / "t.csv", rows), group_near_duplicates=False, **asking()))


def prepare_table(root, rows, header, **data):
    return prepare(root, train=write_csv(root / "t.csv", rows, header), **asking() | data)


@pytest.mark.parametrize(
    ("messages", "vary"),
    [
        (SOME, with_order),
        (SOME, as_email),
        (SOME, lambda text, pick: f"{with_order(text, pick)} {DISCLAIMER}"),
        (CHINESE, in_chinese),
    ],
)
def test_the_copies_of_a_message_are_one_group_and_no_other_message_joins_it(tmp_path, messages, vary):
    found = placed(prepare_rows(tmp_path, copies(messages, 6, vary)))
    assert found == found[: len(messages)] * 6
    assert len(set(found)) == len(messages)


def test_copies_follow_the_first_so_that_a_growing_file_moves_no_row(tmp_path):
    first = copies(TICKETS[:150], 1, as_email)
    alone = split_alone(tmp_path, first)
    grown = [*first, *copies(TICKETS[100:], 2, as_email, seed=1)]
    assert placed(prepare_rows(tmp_path, first)) == alone == placed(prepare_rows(tmp_path, grown))[:150]


def test_a_message_that_is_forwarded_once_with_a_long_signature_is_a_copy(tmp_path):
    found = placed(prepare_rows(tmp_path, [*SOME, (f"Fwd: {SOME[0][0]}\n{DISCLAIMER}", SOME[0][1])]))
    assert (found[-1], len(set(found))) == (found[0], 60)


@pytest.mark.parametrize("signed", [2, 10, 60])
def test_a_long_signature_joins_no_messages(tmp_path, signed):
    rows = [(f"{text}\n{DISCLAIMER}" if n < signed else text, team) for n, (text, team) in enumerate(SOME)]
    assert placed(prepare_rows(tmp_path, rows)) == split_alone(tmp_path, rows)


def test_nor_does_one_that_mostly_stands_under_a_single_message(tmp_path):
    signed = [(f"{text}\n{DISCLAIMER}", team) for text, team in [*copies(SOME[:1], 8), *SOME[1:4]]]
    assert len(set(placed(prepare_rows(tmp_path, [*signed, *SOME[4:]])))) == 60


def test_a_chain_of_small_edits_does_not_swallow_the_data(tmp_path):
    pick = random.Random(0)
    words = ["".join(pick.choices("abcdefghijklmnop", k=6)) for _ in range(440)]
    prepared = prepare_rows(tmp_path, [(" ".join(words[n : n + 40]), "ab"[n >= 200]) for n in range(400)])
    groups = [record.group for record in prepared.records]
    assert 5 < max(map(groups.count, groups)) <= 25
    starts = {split: [words.index(row.state.split()[0]) for row in rows] for split, rows in prepared.splits.items()}
    assert np.abs(np.subtract.outer(starts["train"], starts["test"])).min() > 1


@pytest.mark.parametrize(
    "form",
    [
        "temp {0} pressure {0}1 wind {0}2",
        "A payment of {0} euros was made from this account today",
        "{1} " + DISCLAIMER,
    ],
)
def test_where_what_is_filled_in_decides_the_answer_each_row_stands_alone(tmp_path, form):
    rows = [(form.format(n, "abcdefghij"[n % 10] + "klmnopqrst"[n // 10]), "ab"[n < 30]) for n in range(100)]
    assert placed(prepare_rows(tmp_path, rows)) == split_alone(tmp_path, rows)


def test_one_message_that_fills_much_of_the_file_is_still_one(tmp_path):
    found = placed(prepare_rows(tmp_path, [*copies(SOME[:1], 100, as_email), *SOME[1:]]))
    assert (len(set(found[:100])), len(set(found))) == (1, 60)


def test_too_few_messages_are_refused_with_the_reason(tmp_path):
    train, test = (write_csv(tmp_path / f"{seed}.csv", copies(SOME[:5], 9, seed=seed)) for seed in range(2))
    with pytest.raises(UserError, match=r"none is left for the train set.*copies of 5 messages"):
        prepare(tmp_path, train=train, test=test, **asking())


def test_a_table_is_joined_by_its_texts_and_parted_by_its_numbers(tmp_path):
    header, state = ["body", "label", "subject", "amount"], ["subject", "body", "amount"]
    rows = [(*row, f"{'Re: ' * (n // 60)}Order {n}", n // 120) for n, row in enumerate(copies(SOME, 4))]
    found = placed(prepare_table(tmp_path, rows, header, state=state))
    assert (found, len(set(found))) == (found[:60] * 2 + found[120:180] * 2, 120)
    codes = [("dark blue", "ab"[n % 2], f"net {n} kg", 1) for n in range(20)]
    assert len(set(placed(prepare_table(tmp_path, codes, header, state=state)))) == 20


def test_an_id_as_the_group_still_keeps_copies_together(tmp_path):
    rows = [(*row, f"T{n}") for n, row in enumerate(copies(SOME, 4))]
    found = placed(prepare_table(tmp_path, rows, ["text", "label", "id"], group="id"))
    assert (found, len(set(found))) == (found[:60] * 4, 60)


def test_a_template_joins_no_customers_and_is_not_learnt_once_it_is_tested(tmp_path):
    greetings = copies([("I would like to chat with a person about this.", "account")], 60)
    rows = [(*row, f"C{n % 60}") for n, row in enumerate([*greetings, *SOME])]
    prepared = prepare_table(tmp_path, rows, ["text", "label", "customer"], group="customer")
    assert len({record.group for record in prepared.records}) == 60
    assert {split for split, own in prepared.splits.items() for record in own if "chat" in record.state} == {"test"}


def test_a_split_by_time_learns_no_older_copy_of_a_test_row(tmp_path):
    rows = [*copies(SOME, 2), *copies([*SOME[:10], *TICKETS[60:70]], 2, seed=1)]
    rows = [(*row, date(2025, 1, 1) + timedelta(n)) for n, row in enumerate(rows)]
    prepared = prepare_table(tmp_path, rows, ["text", "label", "day"], time="day", test_from=rows[120][2])
    assert [row["line"] - 2 for row in prepared.aside] == [*range(10), *range(60, 70)]
    assert len({record.group for record in prepared.splits["test"]}) == 20


def test_a_given_test_file_stays_whole_and_its_copies_are_counted_and_never_learnt(tmp_path):
    tested, new = TICKETS[50:70], TICKETS[70:80]
    files = {"train": SOME, "test": tested * 2, "added": [*tested[-3:], *new[:5]], "unlabelled": [*tested, *new[5:]]}
    names = {
        key: write_csv(tmp_path / f"{key}.csv", copies(rows, 1, as_email, seed=key)) for key, rows in files.items()
    }
    prepared = prepare(tmp_path, **names, **asking())
    assert Counter(row["source"] for row in prepared.aside) == {"train.csv": 10, "added.csv": 3}
    assert (len(prepared.splits["test"]), len({record.group for record in prepared.splits["test"]})) == (40, 20)
    assert "nearly repeats 26 of the 40 test rows" in prepared.notes
    pool = open_unlabelled(Workspace(tmp_path))
    assert all(text in record.state for record, (text, _) in zip(pool, new[5:], strict=True))
    before = hashes_in(tmp_path / "out/data")
    prepare(tmp_path, **names, **asking())
    assert hashes_in(tmp_path / "out/data") == before


def test_a_version_that_stored_only_states_is_not_tested_on_their_copies(tmp_path):
    """As those did that were released before near-duplicates were looked for."""
    rows = [*copies(SOME, 2), *TICKETS[60:120]]
    old = prepare(tmp_path, train=write_csv(tmp_path / "t.csv", rows), group_near_duplicates=False, **asking())
    learnt = [*old.splits["train"], *old.splits["validation"]]
    seen = np.array([row_hashes(record) for record in learnt], np.uint64).ravel()
    test = prepare_rows(tmp_path, rows).splits["test"]
    messages = {record.state.partition(" Order ")[0] for record in learnt}
    expected = [record.state.partition(" Order ")[0] in messages for record in test]
    assert seen_test_rows(Workspace(tmp_path), test, seen).tolist() == expected
    assert 0 < sum(expected) < len(test)
    assert all(record.group == f"{state_hash(record.state):016x}" for record in test if " Order " not in record.state)
