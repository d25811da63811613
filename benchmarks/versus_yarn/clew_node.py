"""A simulated node. The real `Reconciler` decides what it reports and when, and only its processes are simulated."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from benchmarks.versus_yarn.connection import Connection
from clew.adapters.agent.reconciler import ContainerKey, Reconciler, next_after
from clew.adapters.serialization import from_json
from clew.core.nodes.protocol import (
    DEFAULT_POLL_WAIT_MS,
    REPORT_EVERY_MS,
    ContainerOrder,
    ContainerStatus,
    LaunchOrder,
    Orders,
)


class SimulatedRuntime:
    """Its containers start at once and run until they are stopped."""

    def __init__(self) -> None:
        self._statuses: dict[ContainerKey, ContainerStatus] = {}

    def statuses(self) -> Mapping[ContainerKey, ContainerStatus]:
        return self._statuses

    def recover(self, key: ContainerKey) -> bool:
        return key in self._statuses

    def launch(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        self._statuses[key] = ContainerStatus(container_id=key.container_id, started=True)

    def mark_aborted(self, key: ContainerKey, reason: str) -> None:
        self._statuses[key] = ContainerStatus(container_id=key.container_id, started=False, exit_status=-100)

    def update(self, key: ContainerKey, order: ContainerOrder) -> None:
        if order.stop_grace_ms is not None:
            self.abort(key, "", 0)

    def abort(self, key: ContainerKey, reason: str, grace_ms: int) -> None:
        self._statuses[key] = replace(self._statuses[key], exit_status=143)

    def forget(self, key: ContainerKey) -> None:
        del self._statuses[key]

    def problem(self) -> str | None:
        return None

    def work(self) -> None:
        """Change each container's memory and CPU readings, as real processes would."""
        for key, status in self._statuses.items():
            cpu_ms = (status.cpu_ms or 0) + 1000
            self._statuses[key] = replace(status, memory_mb=random.randint(100, 900), peak_memory_mb=900, cpu_ms=cpu_ms)


class SimulatedNode:
    """A real agent reports on a second connection. These share a pool, to stay within the limit on open files."""

    def __init__(
        self, name: str, report_pool: "asyncio.Queue[Connection]", count_starts: Callable[[int], None]
    ) -> None:
        self._name, self._report_pool, self._count_starts = name, report_pool, count_starts
        self._runtime = SimulatedRuntime()
        self._reconciler = Reconciler(self._runtime, lambda: time.monotonic_ns() // 10**6, None, 0)
        self._ordered = asyncio.Event()
        self._report_every_ms = REPORT_EVERY_MS

    async def poll(self, connection: Connection, allowed: asyncio.Event) -> None:
        after, wait_ms, previous = 0, DEFAULT_POLL_WAIT_MS, None
        while await allowed.wait():
            query = f"instance=1&after={after}&wait_ms={wait_ms}&paged=true&session={self._name:0>32}"
            orders = from_json(await connection.call(f"GET /v1/nodes/{self._name}/orders?{query}"), Orders)
            self._reconciler.receive(orders)
            after, previous = next_after(orders, after, previous), orders
            wait_ms, self._report_every_ms = orders.next_wait_ms, orders.report_every_ms
            self._ordered.set()

    async def report(self) -> None:
        started, due = 0, time.monotonic()
        while True:
            # A real agent checks once a second. Ten thousand doing so here would take the server's core.
            with suppress(TimeoutError):
                async with asyncio.timeout(max(due - time.monotonic(), 1) if started else None):
                    await self._ordered.wait()
            self._ordered.clear()
            self._runtime.work()
            if status := self._reconciler.step():
                due = time.monotonic() + self._report_every_ms / 1000
                connection = await self._report_pool.get()
                await connection.call(f"PUT /v1/nodes/{self._name}/status", {"instance": "1", "status": status})
                self._report_pool.put_nowait(connection)
                self._count_starts(len(status.containers) - started)
                started = len(status.containers)
