"""Output passes from an agent to its reader through the leader's memory."""

import asyncio

from clew import ResultsUnavailableError, Submission, UnavailableError
from clew.adapters.api_contract.requests import MAX_READ_BYTES, AnswerRead, GetOrders, ReadOutput, Submit
from clew.adapters.server.handlers.agent_relay import SILENCE_SECONDS
from clew.adapters.server.handlers.result_reads import MIN_READ_BYTES
from clew.core.access.caller import CLEW, Caller
from clew.core.formats.versions import VERSION
from clew.core.nodes.commands import RegisterNode
from clew.core.nodes.protocol import Chunk, NodeDescription, ReadResult
from clew.core.resources import Resource
from tests.adapters.server.in_process import ANN, serve


def test_the_more_reads_are_open_the_less_each_takes(tmp_path):
    async def scenario(parts, runtime):
        call, containers = parts.service.call, parts.server.cluster.containers

        async def limits_of(count):
            reads = asyncio.gather(*(call(ReadOutput(container_id=next(iter(containers))), ANN) for _ in range(count)))
            await asyncio.sleep(0)
            orders = (await call(GetOrders("n", "1", wait_ms=0), CLEW)).reads
            await asyncio.gather(*(call(AnswerRead("n", each.read_id, ReadResult(Chunk())), CLEW) for each in orders))
            await reads
            return [each.limit for each in orders]

        await call(RegisterNode(NodeDescription(name="n", instance="1", host="n", capacity=Resource(4096, 4))), CLEW)
        app = await call(Submit(Submission(command=["true"]).spec()), ANN)
        await parts.service.watch(30_000, lambda: None if containers else app)

        crowded = await limits_of(500)
        assert (len(crowded), min(crowded)) == (500, MIN_READ_BYTES)
        assert sum(crowded) < 50 * 2**20
        assert await limits_of(8) == [MAX_READ_BYTES] * 8

    serve(tmp_path, scenario)


def test_an_agent_that_has_stopped_polling_is_not_waited_for_and_only_a_follower_is_told_to_retry(tmp_path):
    async def scenario(parts, runtime):
        call, containers, ann = parts.service.call, parts.server.cluster.containers, Caller("ann", version=VERSION)
        await call(RegisterNode(NodeDescription(name="n", instance="1", host="n", capacity=Resource(4096, 4))), CLEW)
        app = await call(Submit(Submission(command=["true"]).spec()), ANN)
        await parts.service.watch(30_000, lambda: None if containers else app)
        await call(GetOrders("n", "1", wait_ms=0), CLEW)
        later = runtime.elapsed() + SILENCE_SECONDS + 1
        runtime.elapsed = lambda: later  # The clock stands still, so a read that waited would never end.

        reads = [call(ReadOutput(container_id=next(iter(containers)), wait_ms=wait_ms), ann) for wait_ms in (0, 1)]
        refusals = await asyncio.wait_for(asyncio.gather(*reads, return_exceptions=True), 60)

        assert list(map(type, refusals)) == [ResultsUnavailableError, UnavailableError]

    serve(tmp_path, scenario)
