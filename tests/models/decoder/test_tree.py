from hypothesis import given
from hypothesis import strategies as st

from deciderflow.models.decoder.network.tree import build_tree, cut_for_padding, cut_for_tree

ROWS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12).map(tuple), min_size=1, max_size=12)


@given(ROWS, st.integers(1, 4))
def test_each_slot_sees_exactly_its_own_row(rows, least_shared):
    tree = build_tree(rows, least_shared)
    for row, slot in zip(rows, tree.slots, strict=True):
        seen = [index for index in range(slot + 1) if tree.reach[index] > slot]
        assert tuple(tree.tokens[seen]) == row
        assert list(tree.positions[seen]) == list(range(len(row)))
        assert list(tree.previous[seen]) == [-1, *seen[:-1]]


@given(ROWS)
def test_each_distinct_prefix_stands_once(rows):
    prefixes = {row[:length] for row in rows for length in range(1, len(row) + 1)}
    assert len(build_tree(rows).tokens) == len(prefixes)


@given(ROWS, st.integers(16, 30))
def test_cutting_keeps_every_row_and_the_budget(rows, budget):
    sizes = {
        cut_for_tree: lambda part: len(build_tree(part).tokens),
        cut_for_padding: lambda part: len(part) * max(map(len, part)),
    }
    for cut, size in sizes.items():
        parts = cut(rows, budget)
        assert sorted(index for part in parts for index in part) == list(range(len(rows)))
        assert all(size([rows[index] for index in part]) <= budget for part in parts)


def test_a_prefix_longer_than_the_budget_is_still_shared():
    rows = [(*range(100), last) for last in range(20)]
    assert [len(part) for part in cut_for_tree(rows, 40)] == [11, 9]
