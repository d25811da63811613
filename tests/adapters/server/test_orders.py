"""The orders that a leader gives, when launches are large or many."""

import asyncio

from msgspec.structs import replace

from clew.adapters.agent.reconciler import next_after
from clew.adapters.api_contract.requests import GetOrders, Submit
from clew.adapters.serialization import to_json
from clew.adapters.server.long_polls import EVERYTHING
from clew.core.access.caller import CLEW
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.nodes.agent_order_reports import PAGE_BYTES
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus
from clew.core.resources import Resource
from tests.adapters.agent.test_reconciler import FakeNode
from tests.adapters.server.in_process import ANN, serve

NODE = NodeDescription(name="n", instance="1", host="127.0.0.1", capacity=Resource(2**21, 2000))
LARGE = "x" * 120_000
LARGEST_REPLY = PAGE_BYTES + 600_000


async def fill_node(parts, applications, tasks):
    """Give the node so many containers to launch, each with 240 kB of command and environment."""
    await parts.service.call(RegisterNode(NODE), CLEW)
    for number in range(applications):
        spec = ApplicationSpec(name="large", launch=Launch(command=("echo", LARGE)), tasks=tasks)
        await parts.service.call(Submit(spec, {"LARGE": LARGE, "NUMBER": str(number)}), ANN)
    cluster = parts.server.cluster
    await parts.service.watch(30_000, lambda: "n" if len(cluster.containers) < applications * tasks else None)


class Agent(FakeNode):
    def __init__(self, parts):
        super().__init__()
        self.service, self.after, self.previous, self.sizes, self.envs = parts.service, 0, None, [], {}

    def launch(self, key, order, launch):
        super().launch(key, order, launch)
        assert launch.command == ("echo", LARGE) and launch.env["LARGE"] == LARGE
        self.envs[key.container_id] = launch.env

    async def poll(self, paged):
        orders = await self.service.call(GetOrders("n", "1", self.after, 0, paged=paged), CLEW)
        self.after, self.previous = next_after(orders, self.after, self.previous), orders
        self.sizes.append(len(to_json(orders)))
        self.reconciler.receive(orders)
        return self.reconciler.step()


def test_the_tasks_of_an_application_share_one_copy_of_their_launch(tmp_path):
    async def scenario(parts, runtime):
        await fill_node(parts, applications=1, tasks=1500)
        agent = Agent(parts)

        await agent.poll(paged=True)

        assert len(agent.launched) == 1500 and agent.sizes[0] < LARGEST_REPLY
        assert {env["CLEW_TASK_INDEX"] for env in agent.envs.values()} == set(map(str, range(1500)))
        assert all(name == env["CLEW_CONTAINER_ID"] and name in env["CLEW_TOKEN"] for name, env in agent.envs.items())

    serve(tmp_path, scenario)


def test_different_launches_come_in_pages_and_none_twice(tmp_path):
    async def scenario(parts, runtime):
        await fill_node(parts, applications=20, tasks=1)
        agent = Agent(parts)

        for _ in range(4):
            await agent.poll(paged=True)
        started = ContainerStatus(container_id=agent.launched[0], started=True)
        await parts.service.call(ReportNode("n", "1", NodeStatus(containers=(started,))), CLEW)
        await agent.poll(paged=True)

        assert [env["NUMBER"] for env in agent.envs.values()] == list(map(str, range(20)))
        assert max(agent.sizes) < LARGEST_REPLY and not agent.aborted
        assert len(agent.previous.containers) == 20 and not agent.previous.launches

    serve(tmp_path, scenario)


def test_an_agent_that_does_not_page_is_given_more_as_it_reports_starts(tmp_path):
    async def scenario(parts, runtime):
        await fill_node(parts, applications=1, tasks=40)
        agent = Agent(parts)

        for _ in range(8):
            await parts.service.call(ReportNode("n", "1", await agent.poll(paged=False)), CLEW)

        assert len(agent.launched) == 40 and not agent.aborted
        assert max(agent.sizes) < LARGEST_REPLY

    serve(tmp_path, scenario)


def test_the_more_nodes_have_containers_the_less_often_each_is_to_report(tmp_path):
    async def scenario(parts, runtime):
        async def intervals():
            polls = (parts.service.call(GetOrders(name, "1", 0, 0), CLEW) for name in names)
            return [orders.report_every_ms for orders in await asyncio.gather(*polls)]

        names = [f"n{number}" for number in range(1000)]
        nodes = (replace(NODE, name=name, capacity=Resource(1024, 1)) for name in names)
        await asyncio.gather(*(parts.service.call(RegisterNode(node), CLEW) for node in nodes))
        assert set(await intervals()) == {3000}

        await parts.service.call(Submit(ApplicationSpec(name="wide", launch=Launch(("true",)), tasks=1000)), ANN)
        await parts.service.watch(30_000, lambda: EVERYTHING if len(parts.server.cluster.containers) < 1000 else None)

        assert set(await intervals()) == {5000}

    serve(tmp_path, scenario)
