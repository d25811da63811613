"""Cleaning an application that ran on many nodes."""

import asyncio

from clew.adapters.api_contract.cleaning import CleanApplication
from clew.adapters.api_contract.requests import AnswerRead, GetOrders, Submit
from clew.adapters.server.handlers.node_files import CLEANINGS_AT_ONCE
from clew.adapters.server.long_polls import EVERYTHING
from clew.core.access.caller import CLEW
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus, ReadResult
from clew.core.resources import Resource
from tests.adapters.server.in_process import ANN, serve


def test_every_node_is_asked_and_only_so_many_at_once(tmp_path):
    async def scenario(parts, runtime):
        call, cluster = parts.service.call, parts.server.cluster
        names = sorted(f"n{number}" for number in range(CLEANINGS_AT_ONCE + 20))

        async def for_each(request):
            return await asyncio.gather(*(call(request(name), CLEW) for name in names))

        def finish(name):
            [container_id] = cluster.nodes[name].containers
            end = ContainerStatus(container_id=container_id, started=True, exit_status=0)
            return ReportNode(name, "1", NodeStatus(containers=(end,)))

        capacity = Resource(1024, 1)
        await for_each(lambda name: RegisterNode(NodeDescription(name=name, instance="1", host="h", capacity=capacity)))
        app = await call(Submit(ApplicationSpec(name="wide", launch=Launch(("true",)), tasks=len(names))), ANN)
        await parts.service.watch(30_000, lambda: EVERYTHING if len(cluster.containers) < len(names) else None)
        await for_each(finish)

        cleaning, rounds = asyncio.ensure_future(call(CleanApplication(app), ANN)), []
        while not cleaning.done():
            replies = await for_each(lambda name: GetOrders(name, "1", cluster.position, 0))
            asked = [(name, order) for name, orders in zip(names, replies, strict=True) for order in orders.cleanings]
            rounds.append(len(asked))
            for name, order in asked:
                await call(AnswerRead(name, order.read_id, ReadResult(freed_bytes=1)), CLEW)

        assert max(rounds) <= CLEANINGS_AT_ONCE
        assert (cleaning.result().cleaned, cleaning.result().freed_bytes) == (names, len(names))

    serve(tmp_path, scenario)
