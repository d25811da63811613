"""The systems that are compared: Clew on each of its logs, and YARN with its defaults and tuned."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks.versus_yarn.load import CLEW_LOAD, Load, load_from
from tests.processes import CLEW, Processes, ServerProcess
from tests.released import released_clew
from tools.hadoop import class_path, compiled
from tools.real_yarn import SERVERS, Settings, real_yarn


class Running(NamedTuple):
    """A new cluster that has been started. Both sides answer YARN's REST API, so the same calls watch either."""

    rest: httpx.Client
    load: Callable[[], AbstractContextManager[Load]]
    pids: Callable[[], list[int]]
    """The ids of the cluster's processes, the server's first."""
    crash_and_start: Callable[[], None]
    list_command: Sequence[str]
    env: Mapping[str, str] | None = None


class Side(NamedTuple):
    name: str
    start: Callable[[bool], AbstractContextManager[Running]]
    """Starts a cluster. Its argument says whether to include a real node."""
    durability: str
    warm_up: int = 2_000
    """The submissions after which it is as quick as it gets."""
    takes_batches: bool = False


def _rest(url: str, **headers: str) -> httpx.Client:
    # Loading certificate authorities, which no call here needs, would count toward a cold start.
    return httpx.Client(base_url=f"{url}/ws/v1/cluster", headers=headers, timeout=120, trust_env=False, verify=False)


def crash(server: ServerProcess) -> None:
    """Its history processes are killed too, or they would go on working beside the next measurement."""
    with suppress(psutil.NoSuchProcess):
        processes = psutil.Process(server.process.pid).children(recursive=True)
        server.kill()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def clew(kafka: str | None = None, *, released: bool = False) -> Side:
    program = released_clew() if released else CLEW
    limits = ["--max-applications", 10**9, *([] if released else ["--max-user-applications", 10**9])]

    @contextmanager
    def start(with_node: bool) -> Iterator[Running]:
        log = f"kafka://{kafka}/versus-{uuid.uuid4().hex[:8]}" if kafka else None
        with tempfile.TemporaryDirectory(prefix="clew-versus-") as folder, Processes(Path(folder), log) as cluster:
            # YARN's own limit, since both sides have nodes that go silent under the largest load.
            server = cluster.add_server("--node-timeout", "10m", *limits, program=program)
            if with_node:
                cluster.add_agent(memory="8G", vcores=8, program=program)

            def crash_and_start() -> None:
                crash(server)
                server.start()

            with _rest(server.url, Authorization=f"Bearer {server.token}") as rest, ExitStack() as stack:
                stack.callback(crash, server)
                yield Running(
                    rest,
                    lambda: load_from(CLEW_LOAD, cluster.env()),
                    lambda: [each.process.pid for each in (server, *cluster.agents.values())],
                    crash_and_start,
                    [*program, "app", "list", "--limit", "1000"],
                    cluster.env(),
                )

    every = "every submission, grant and release, before the reply"
    if kafka:
        where = "in a transaction on one broker, which does not sync its disk"
        return Side("Clew on Kafka", start, f"{every}, {where}", takes_batches=True)
    return Side("Clew", start, f"{every}, in SQLite, synced to disk", takes_batches=not released)


_RM = "yarn.resourcemanager"
_FOR_BOTH = {
    # The default store starts a chmod process for each file unless it has Hadoop's native library, which is in no jar.
    f"{_RM}.store.class": "org.apache.hadoop.yarn.server.resourcemanager.recovery.LeveldbRMStateStore",
    f"{_RM}.max-completed-applications": 1_000_000,
}
_NO_PAUSE = {f"{_RM}.work-preserving-recovery.scheduling-wait-ms": 0}
"""With recovery on, YARN grants nothing for its first 10 seconds. Only a cold start counts them."""
_QUEUES = {"maximum-applications": 1_000_000}


def _yarn(name: str, with_real_node: Settings, queues: Settings, java: Sequence[str], log_level: str) -> Side:
    classes = compiled([Path(__file__).with_name("YarnLoad.java")], class_path(SERVERS))

    @contextmanager
    def start(with_node: bool) -> Iterator[Running]:
        settings = {**_FOR_BOTH, **(with_real_node if with_node else _NO_PAUSE)}
        with real_yarn(settings, {**_QUEUES, **queues}, java, log_level) as yarn:
            yarn.start(with_node)
            daemons = [yarn.resource_manager, yarn.node_manager] if with_node else [yarn.resource_manager]
            client = [*yarn.client, "-cp", f"{classes}:{yarn.class_path}"]

            def crash_and_start() -> None:
                yarn.resource_manager.kill()
                yarn.start(node=False)

            with _rest(yarn.url) as rest:
                yield Running(
                    rest,
                    lambda: load_from([*client, "YarnLoad"]),
                    lambda: [daemon.pid for daemon in daemons],
                    crash_and_start,
                    [*client, "org.apache.hadoop.yarn.client.cli.ApplicationCLI", "application", "-list"],
                )

    durability = "applications and attempts, after the reply, in LevelDB, not synced; no grant or release"
    return Side(name, start, durability, warm_up=50_000)


def yarn_defaults() -> Side:
    return _yarn("YARN", {}, {}, [], "INFO")


def yarn_tuned() -> Side:
    """Faster heartbeats are used only with the real node. With thousands of nodes they would be the whole load."""
    heartbeats = {f"{_RM}.nodemanagers.heartbeat-interval-ms": 100, **_NO_PAUSE}
    scheduling = {"schedule-asynchronously.scheduling-interval-ms": 1}
    return _yarn("YARN tuned", heartbeats, scheduling, ["-XX:+UseParallelGC", "-Xms64m"], "WARN")
