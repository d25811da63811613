import asyncio
import socket
from contextlib import ExitStack
from functools import partial

import uvloop

from clew.adapters.listening import Listener, Streams
from clew.adapters.local.ports import listen


def test_a_crowd_of_newcomers_is_accepted_within_a_few_turns_of_the_loop():
    async def turns_to_accept(count, stack):
        listening, accepted = listen("127.0.0.1", 0), []
        listener = Listener(partial(Streams, lambda reader, writer, pending: accepted.append(writer.close())))
        stack.callback(asyncio.create_task(listener.serve(listening)).cancel)
        for _ in range(count):
            stack.enter_context(socket.create_connection(listening.getsockname()))
        turns = 0
        while len(accepted) < count:
            await asyncio.sleep(0)
            turns += 1
        return turns

    async def main():
        with ExitStack() as stack:
            return await turns_to_accept(90, stack)

    assert uvloop.run(main()) < 15
