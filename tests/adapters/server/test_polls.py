import asyncio

import pytest

from clew.adapters.api_contract.requests import GetOrders
from clew.adapters.client.agent_link import HttpLink
from clew.core.access.caller import CLEW
from clew.core.nodes.commands import RegisterNode
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource
from tests.adapters.server.in_process import serve
from tests.processes import Processes


def node(name):
    return NodeDescription(name=name, instance="1", host="127.0.0.1", capacity=Resource(memory_mb=1024, vcores=1))


@pytest.mark.parametrize(
    ("nodes", "timeout_ms", "wait_ms"),
    [(1, 60_000, 5_000), (1, 3_000, 1_000), (4_000, 60_000, 8_000), (4_000, 18_000, 6_000)],
)
def test_nodes_wait_longer_in_a_large_cluster_but_call_thrice_in_a_timeout(tmp_path, nodes, timeout_ms, wait_ms):
    async def scenario(parts, runtime):
        async def join(name):
            await parts.service.call(RegisterNode(node(name)), CLEW)
            return await parts.service.call(GetOrders(name, "1"), CLEW)

        for first in range(0, nodes, 100):
            await asyncio.gather(*(join(f"n{number}") for number in range(first, min(first + 100, nodes))))

        assert (await join("n0")).next_wait_ms == wait_ms

    serve(tmp_path, scenario, node_timeout_ms=timeout_ms)


def test_a_poll_waits_no_longer_than_its_agent_is_ready_to(tmp_path, monkeypatch):
    async def scenario(parts, runtime):
        async def watch(wait_ms, awaits):
            waits.append(wait_ms)

        await parts.service.call(RegisterNode(node("n")), CLEW)
        monkeypatch.setattr(parts.service, "watch", watch)
        for wait_ms in (200, 20_000):
            await parts.service.call(GetOrders("n", "1", wait_ms=wait_ms), CLEW)

    waits = []
    serve(tmp_path, scenario)

    assert waits == [200, 5_000]


def test_an_agent_waits_as_long_as_it_was_last_told_to(tmp_path, monkeypatch):
    with Processes(tmp_path, None) as cluster:
        server = cluster.add_server("--node-timeout", "12s")
        link = HttpLink(server.url, node="n", token=server.token)
        link.register(node("n"))
        send, waits = link.transport.send, []
        monkeypatch.setattr(link.transport, "send", lambda request: waits.append(request.wait_ms) or send(request))

        link.orders(0)
        link.orders(0)
        link.transport.close()

    assert waits == [5_000, 4_000]
