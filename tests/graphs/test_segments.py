import torch
from hypothesis import given
from hypothesis import strategies as st

from graphs.core.segments import expand_ranges, join, order_in_groups, pointers, rank_in_group

NUMBERS = st.lists(st.integers(0, 4), max_size=10)
PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=10)


def long(values):
    return torch.tensor(values, dtype=torch.long)


def pairs(first, second):
    return list(zip(first.tolist(), second.tolist(), strict=True))


@given(NUMBERS)
def test_pointers(sizes):
    assert pointers(long(sizes)).tolist() == [sum(sizes[:end]) for end in range(len(sizes) + 1)]


@given(PAIRS)
def test_expand_ranges(ranges):
    plain = [(owner, row) for owner, (start, size) in enumerate(ranges) for row in range(start, start + size)]
    assert pairs(*expand_ranges(*long(ranges).view(-1, 2).T)) == plain


@given(NUMBERS.map(sorted))
def test_rank_in_group(groups):
    assert rank_in_group(long(groups)).tolist() == [groups[:row].count(group) for row, group in enumerate(groups)]


@given(PAIRS)
def test_order_in_groups(rows):
    plain = sorted(range(len(rows)), key=lambda row: (rows[row][0], -rows[row][1]))
    assert order_in_groups(*long(rows).view(-1, 2).T).tolist() == plain


@given(NUMBERS, NUMBERS.map(sorted))
def test_join(keys, others):
    plain = [(i, j) for i, key in enumerate(keys) for j, other in enumerate(others) if key == other]
    assert pairs(*join(long(keys), long(others))) == plain
