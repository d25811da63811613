"""Long work on a made-up clock, on which each step takes a millisecond."""

import asyncio

import pytest

from clew.adapters.server.time_slicing import LONG_TASKS_PER_USER, SLICE, TimeSlicer

STEPS_IN_A_SLICE = round(SLICE * 1000)


class Workshop:
    def __init__(self):
        self.steps = []
        self.slicer = TimeSlicer(lambda: len(self.steps) / 1000)

    def work(self, name, count):
        for _ in range(count):
            self.steps.append(name)
            yield
        return name

    def start(self, name, count, user="ann", **options):
        return asyncio.create_task(self.slicer.run(self.work(name, count), user, **options))


def test_all_long_work_together_takes_one_slice_in_a_turn_of_the_loop():
    async def scenario():
        shop, longest = Workshop(), 0
        tasks = [shop.start(number, 200, user=f"user{number}") for number in range(10)]
        while not all(task.done() for task in tasks):
            before = len(shop.steps)
            await asyncio.sleep(0)
            longest = max(longest, len(shop.steps) - before)

        assert [task.result() for task in tasks] == list(range(10))
        # The slice is renewed in the course of a turn, so an observer can see the end of one and all of the next.
        assert STEPS_IN_A_SLICE <= longest <= 2 * (STEPS_IN_A_SLICE + 1)

    asyncio.run(scenario())


def test_one_users_many_long_queries_do_not_keep_anothers_waiting():
    async def scenario():
        shop = Workshop()
        anns = [shop.start(number, 1_000) for number in range(10)]

        await shop.start("bob's", 1_000, user="bob")

        assert sum(task.done() for task in anns) <= LONG_TASKS_PER_USER
        assert await asyncio.gather(*anns) == list(range(10))

    asyncio.run(scenario())


def test_work_stops_when_it_is_cancelled_or_its_state_has_gone():
    def refuse():
        raise LookupError

    async def scenario():
        shop = Workshop()
        cancelled = shop.start("cancelled", 1_000)
        await asyncio.sleep(0)
        cancelled.cancel()

        with pytest.raises(LookupError):
            await shop.start("stale", 1_000, after_wait=refuse)
        await shop.start("last", 1_000)

        assert len(shop.steps) <= 1_000 + 2 * (STEPS_IN_A_SLICE + 1)

    asyncio.run(scenario())
