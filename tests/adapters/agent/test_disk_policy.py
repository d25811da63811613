"""The choice of what to remove or stop. The reserve is 10, so 30 counts as plenty of free space."""

import pytest

from clew.adapters.agent.disk_policy import DiskSnapshot, plan_cleanup
from clew.adapters.agent.disk_usage import DiskSpace


def choose(free, kept=(), held=(), before=(), free_before=100):
    return plan_cleanup(
        DiskSpace(free, 10), dict(kept).items(), DiskSnapshot(free, dict(held)), DiskSnapshot(free_before, dict(before))
    )


@pytest.mark.parametrize(
    ("kept", "removed"),
    [
        ({"a": 20, "b": 20, "c": 20}, ["a", "b"]),
        ({"a": 1, "b": 2, "c": 90}, ["c"]),
        ({"a": 5, "b": 5, "c": 25}, ["a", "c"]),
        ({"a": 12, "b": 12}, ["a", "b"]),
    ],
)
def test_the_oldest_go_first_but_none_that_is_not_needed(kept, removed):
    assert choose(0, kept, held={"job": 100}) == (removed, [])


def test_a_container_is_stopped_where_removing_would_only_put_that_off():
    assert choose(9, {"a": 1, "b": 1}, held={"job": 91}) == ([], ["job"])


def test_as_many_containers_are_stopped_as_it_takes_to_free_the_reserve():
    held = {"a": 3, "b": 6, "c": 5, "d": 1}

    assert choose(5, held=held, free_before=20) == ([], ["b", "c"])


def test_growth_counts_and_not_size():
    assert choose(0, held={"large": 70, "new": 30}, before={"large": 70}, free_before=30) == ([], ["new"])


def test_a_large_container_that_grew_a_little_is_spared_even_if_the_culprit_holds_less_than_the_reserve():
    assert choose(9, held={"large": 502, "new": 9}, before={"large": 500}, free_before=20) == ([], ["new"])


def test_small_containers_are_not_stopped_for_nothing():
    assert choose(9, held={"job": 2}, free_before=11) == ([], [])


def test_when_something_else_fills_the_disk_only_what_helps_is_removed():
    assert choose(8, {"a": 3, "b": 3}, held={"job": 20}) == (["a"], [])
    assert choose(0, {"a": 3, "b": 3}, held={"job": 20}) == ([], [])


def test_newer_files_are_not_even_measured():
    def kept():
        yield "a", 50
        pytest.fail("The first was enough.")

    assert plan_cleanup(DiskSpace(0, 10), kept(), DiskSnapshot(0, {}), DiskSnapshot(100, {})).remove == ["a"]
