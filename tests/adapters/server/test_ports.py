import asyncio
import socket
from contextlib import ExitStack

import uvloop

from clew.adapters.local.ports import listen, with_copies


def test_a_crowd_of_newcomers_is_accepted_within_a_few_turns_of_the_loop():
    async def turns_to_accept(count, stack):
        listening, accepted = listen("127.0.0.1", 0), []
        for each in with_copies(listening):
            server = await asyncio.start_server(lambda reader, writer: accepted.append(writer.close()), sock=each)
            stack.callback(server.close)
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
