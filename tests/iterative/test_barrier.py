from concurrent.futures import ThreadPoolExecutor

import pytest

from clew.iterative import Stragglers
from clew.iterative.barrier import Barrier


def round_of(barrier, number, replies):
    """Replies are (worker, round, bytes), and are made in the order given once the broadcast has been sent."""
    with ThreadPoolExecutor() as pool:
        gathered = pool.submit(lambda: list(barrier.gather(b"order")))
        barrier.next_broadcast(number - 1)
        for reply in replies:
            barrier.reply(*reply)
        return gathered.result()


def test_replies_come_out_in_worker_order_and_only_the_first_of_this_round_counts():
    replies = [(3, 1, b"c"), (3, 1, b"again"), (1, 0, b"late"), (2, 1, b"b"), (1, 1, b"a")]

    assert round_of(Barrier(3, Stragglers(wait=0)), 1, replies) == [(1, b"a"), (2, b"b"), (3, b"c")]


def test_a_partial_barrier_leaves_stragglers_behind_but_not_while_they_load():
    barrier = Barrier(4, Stragglers(quorum=0.5, wait=0))

    assert len(round_of(barrier, 1, [(worker, 1, b"") for worker in (4, 3, 2, 1)])) == 4
    assert round_of(barrier, 2, [(4, 2, b"d"), (2, 2, b"b")]) == [(2, b"b"), (4, b"d")]
    assert round_of(barrier, 3, [(1, 2, b"late"), (2, 3, b"b"), (3, 3, b"c")]) == [(2, b"b"), (3, b"c")]
    assert barrier.next_broadcast(1) == (3, b"order")


def test_an_abort_ends_the_wait():
    barrier = Barrier(1, Stragglers())
    with ThreadPoolExecutor() as pool:
        gathered = pool.submit(lambda: list(barrier.gather(b"")))
        barrier.next_broadcast(0)

        barrier.abort(KeyError("stop"))

        with pytest.raises(KeyError):
            gathered.result()
