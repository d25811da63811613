import asyncio
import socket
from contextlib import ExitStack
from functools import partial

import uvloop

from clew.adapters import connection_limits as limits
from clew.adapters.bootstrap.ports import listen
from clew.adapters.connection_limits import Listener, StreamProtocol


def test_a_crowd_of_newcomers_is_accepted_within_a_few_turns_of_the_loop():
    async def turns_to_accept(count, stack):
        listening, accepted = listen("127.0.0.1", 0), []
        listener = Listener(partial(StreamProtocol, lambda reader, writer, pending: accepted.append(writer.close())))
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


def test_a_crowd_larger_than_the_limit_waits_its_turn_and_none_is_closed(monkeypatch):
    monkeypatch.setattr(limits, "GRACE_SECONDS", 600)

    async def authenticate(reader, writer, pending):
        writer.write(await reader.readexactly(5))
        pending.end()
        writer.close()

    async def main():
        listening = listen("127.0.0.1", 0)
        serving = asyncio.create_task(Listener(partial(StreamProtocol, authenticate), most=16).serve(listening))
        crowd = [await asyncio.open_connection(*listening.getsockname()) for _ in range(100)]
        for _, writer in crowd:
            writer.write(b"token")
        replies = [await reader.read() for reader, _ in crowd]
        for _, writer in crowd:
            writer.close()
        serving.cancel()
        return replies

    assert uvloop.run(main()) == [b"token"] * 100
