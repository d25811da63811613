import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.core.queues.fair_shares import Schedulable, divide
from tests.shared_data import shared_path


@pytest.mark.vectors
def test_hadoops_cases_give_hadoops_shares():
    cases = json.loads(shared_path("vectors/fair_shares.json").read_text())["cases"]
    flat = [case for case in cases if case["kind"] == "flat"]

    shares = [divide(case["total"], [Schedulable(**member) for member in case["members"]]) for case in flat]

    assert flat
    assert shares == [case["expected_shares"] for case in flat]


def test_equals_get_equal_shares_even_if_that_is_more_than_the_total():
    assert divide(10, [Schedulable(1, 0, None)] * 3) == [4, 4, 4]


def test_minima_are_not_scaled_down():
    assert divide(10, [Schedulable(1, 8, None)] * 2) == [8, 8]


def test_weight_zero_gets_its_minimum_and_maximum_zero_gets_nothing():
    assert divide(100, [Schedulable(0, 10, None), Schedulable(5, 10, 0), Schedulable(1, 0, None)]) == [10, 0, 90]


def test_fractional_weights_divide_as_whole_ones_do():
    for total in range(200):
        assert divide(total, [Schedulable(0.1, 0, None), Schedulable(0.3, 0, None)]) == divide(
            total, [Schedulable(1, 0, None), Schedulable(3, 0, None)]
        )


def test_the_memory_of_a_large_cluster_is_divided_to_the_megabyte():
    members = [Schedulable(1e6, 0, 5), Schedulable(1e-6, 0, None), Schedulable(3e-6, 0, None)]
    assert divide(4 * 10**9 + 5, members) == [5, 10**9, 3 * 10**9]


def by_definition(total, members):
    """Raise the level in steps so small that no whole unit is passed over."""
    for step in range(12 * (total + 1) + 1):
        shares = [max(int(Fraction(step, 12) * weight), least) for weight, least, _ in members]
        shares = [share if m.max is None else min(share, m.max) for share, m in zip(shares, members, strict=True)]
        if sum(shares) >= total:
            break
    return shares


@settings(deadline=None)
@given(
    st.integers(0, 60),
    st.lists(st.builds(Schedulable, st.integers(0, 4), st.integers(0, 15), st.none() | st.integers(0, 30)), max_size=6),
)
def test_the_shares_are_those_of_the_lowest_level_that_reaches_the_total(total, members):
    assert divide(total, members) == by_definition(total, members)
