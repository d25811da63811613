"""The longest pause of a real server's deciding thread, for each kind of large request. The target is 100 ms or less.

There are two clusters, each with 10,000 nodes and 5,000 queues. The busy one has a finished job of 100,000 tasks, a
master that runs 100,000 containers, and 100,000 live applications. The idle one has no work until a case submits some.
To add a case, write a function under `@case`. Only the part inside `with bench.measuring(...)` counts.
"""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from clew import Master, Resource, Submission
from clew.adapters.api_contract.routes import ROUTES
from clew.adapters.client.transport import Transport
from clew.adapters.serialization import to_json
from clew.adapters.server import credentials
from clew.adapters.server.keys import Keys
from clew.adapters.yarn.rpc import convert, tokens
from clew.core import ids
from clew.core.applications.asks import Demand
from clew.core.formats.versions import VERSION
from clew.core.masters.commands import AskUpdate, PlaceAsks, RegisterMaster
from clew.core.nodes.commands import RegisterNode
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import DEFAULT_CONTAINER
from clew.core.values import limits
from clew.core.values.request import Request
from clew.core.values.units import plural
from tests.adapters.yarn.rpc.client import RpcClient
from tests.adapters.yarn.rpc.masters import ScriptedMaster, ids_of, row
from tests.processes import Daemon, Processes, ServerProcess, eventually, free_port
from tools.large_cluster import FINISHED, HOLDER, WAITING, Size, write_large_cluster
from tools.timed_server import pauses_in

TARGET_MS = 100
TIMEOUT = 3_600
BUSY, IDLE = "busy", "idle"
YARN = "/ws/v1/cluster"


class Bench:
    """A server that leads one of the two clusters, and the ways to call it."""

    def __init__(self, cluster: Processes, size: Size, stack: ExitStack) -> None:
        self.size, self.missed, self._stack, self._pauses = size, [], stack, cluster.folder / "pauses"
        options = ["--node-timeout", "30d", "--master-timeout", "30d", "--max-applications", 2 * size.applications]
        options += ["--max-user-applications", 10**9, "--max-user-backlog", "256M"]
        arguments = ["serve", "--log", cluster.log_url, "--rpc-port", port := free_port(), *options]
        program = [sys.executable, "-m", "tools.timed_server"]
        self.server = ServerProcess(cluster.folder / "server", arguments, {"PAUSES_FILE": str(self._pauses)}, program)
        self.server.rpc_port = port
        cluster.servers.append(self.server)
        self._http = stack.enter_context(httpx.Client(base_url=self.server.url, timeout=TIMEOUT))
        Daemon.start(self.server)
        with self.measuring("taking over, and the first pass of the scheduler"):
            eventually(self.server.is_ready, timeout=TIMEOUT)
            self.client = cluster.client(patience=TIMEOUT)
            self.wait_for_the_scheduler()
            self.get("/v1/log-span")

    @contextmanager
    def measuring(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        took = time.monotonic() - began
        # A reply is freed after it has been sent.
        time.sleep(0.1)
        eventually(self.server.is_ready, timeout=TIMEOUT)
        pauses = [each for each in pauses_in(self._pauses) if each.end > began]
        cpu, elapsed = (1000 * max((getattr(each, kind) for each in pauses), default=0) for kind in ("cpu", "elapsed"))
        self.missed += [name] if cpu > TARGET_MS else []
        print(f"{name:64}{cpu:8.0f}{elapsed:9.0f}{took:9.1f} s  {'MISSED' if cpu > TARGET_MS else 'met'}", flush=True)

    def add_node(self, capacity: Resource) -> str:
        name = f"new{self.position}"
        description = NodeDescription(name=name, instance=name, host=name, capacity=capacity, version=VERSION)
        self.send(RegisterNode(description), self.client.create_token(agent=name).token)
        return name

    def wait_for_the_scheduler(self) -> None:
        """It has caught up once it has given a new node to the backlog, if there is one."""
        if self.client.get_queue_info("root").pending:
            node = self.add_node(DEFAULT_CONTAINER)
            eventually(lambda: self.client.get_node_report(node).containers, TIMEOUT)

    def kill_unlaunched(self, application_id: str) -> None:
        self.client.kill_application(application_id)
        self.wait_for_containers(application_id, 0)

    def place(self, application_id: str, **fields: Any) -> None:
        token = self.master_token(application_id)
        self.send(RegisterMaster(), token)
        self.send(PlaceAsks(**fields), token)

    def wait_for_containers(self, application_id: str, count: int) -> None:
        eventually(lambda: self.client.get_application_report(application_id).containers == count, TIMEOUT)

    def wait_for_events(self, count: int, after: int) -> None:
        eventually(lambda: self.position >= after + count, TIMEOUT)

    @property
    def position(self) -> int:
        return int(self.get("/readyz").json()["position"])

    def get(self, path: str, token: str | None = None) -> httpx.Response:
        """GET as a 0.1.0 client would, without paging."""
        return self._http.get(path, headers=_bearer(token or self.server.token)).raise_for_status()

    def send(self, request: Request[Any], token: str) -> None:
        """Send a request once, with no retry, however long it takes."""
        route = next(each for each in ROUTES if each.request is type(request))
        self._http.request(
            route.method, route.path, content=to_json(request), headers=_bearer(token)
        ).raise_for_status()

    def measure_gets(self, paths: dict[str, str]) -> None:
        for name, path in paths.items():
            with self.measuring(name):
                self.get(path)

    def rpc_client(self) -> RpcClient:
        """A connection for Hadoop RPC that has yet to log in."""
        rpc = self._stack.enter_context(RpcClient(self.server))
        rpc.socket.settimeout(TIMEOUT)
        return rpc

    def master_token(self, application_id: str) -> str:
        keys, cluster = Keys.load(self.server.home / "key", create=False), self.client.get_cluster_metrics()
        return credentials.token_for(keys, cluster.cluster_id, ids.attempt_id(application_id, 1))

    def hadoop_master(self, application_id: str) -> ScriptedMaster:
        master = ScriptedMaster(application_id, tokens.master_token(self.master_token(application_id)))
        master.connect(self.rpc_client())
        return master


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


Case = Callable[[Bench], None]
CASES: dict[str, list[Case]] = {BUSY: [], IDLE: []}


def case(cluster: str) -> Callable[[Case], Case]:
    """Cases run in the order in which they are written. One in the idle cluster must leave it idle."""

    def register(function: Case) -> Case:
        CASES[cluster].append(function)
        return function

    return register


@case(BUSY)
def changes(bench: Bench) -> None:
    for name, app in ("finished", FINISHED), ("running", HOLDER):
        with bench.measuring(f"changes of a {name} job, in pages"):
            assert len(bench.client.watch_application(app).containers) == bench.size.containers
        with bench.measuring(f"changes of a {name} job, at once for 0.1.0"):
            reply = bench.get(f"/v1/applications/{app}/changes?after=0")
        assert len(reply.json()["containers"]) == bench.size.containers


@case(BUSY)
def masters(bench: Bench) -> None:
    token = bench.master_token(HOLDER)
    with bench.measuring("a master's changes, at once for 0.1.0"):
        bench.get("/v1/master/changes?after=0", token)
    with Master(bench.server.url, token=token) as master, bench.measuring("a master registers again"):
        assert len(master.register().containers) == bench.size.containers
    master = bench.hadoop_master(HOLDER)
    with bench.measuring("Hadoop RPC: a master registers again, and allocates"):
        master.register()
        master.allocate()


@case(BUSY)
def containers(bench: Bench) -> None:
    rpc = bench.rpc_client().log_in(bench.server.token)
    for name, app in ("finished", FINISHED), ("running", HOLDER):
        attempt = ids.attempt_id(app, 1)
        with bench.measuring(f"containers of a {name} job"):
            assert len(bench.client.get_containers(app)) == bench.size.containers
        with bench.measuring(f"Hadoop RPC: containers of a {name} job"):
            found = rpc.call("getContainers", application_attempt_id=convert.attempt_id(attempt))
            assert len(found.containers) == bench.size.containers
    # As in YARN, this lists only those that are live.
    with bench.measuring("YARN REST: containers of a running job"):
        reply = bench.get(f"{YARN}/apps/{HOLDER}/appattempts/{ids.attempt_id(HOLDER, 1)}/containers")
    assert len(reply.json()["containers"]["container"]) == bench.size.containers


@case(BUSY)
def queries(bench: Bench) -> None:
    bench.measure_gets(
        {
            "cluster": "/v1/cluster",
            "10,000 applications": "/v1/applications?limit=10000",
            "a search of applications that finds nothing": "/v1/applications?search=no-such-name",
            "why": f"/v1/applications/{WAITING}/why",
            "nodes": "/v1/nodes",
            "queues": "/v1/queues",
            "the root queue": "/v1/queues/root",
            "queue ACLs": "/v1/queue-acls",
            "queue configuration": "/v1/queue-config",
            "a queue's pool": "/v1/queues/default/pool",
            "fairness": "/v1/fairness",
            "usage by application": "/v1/usage?by=app",
            "/metrics": "/metrics",
        }
    )


@case(BUSY)
def past(bench: Bench) -> None:
    """The total time matters here too: a short query must not wait behind long ones, which restore a large state."""
    ann, bob = (bench.client.create_token(user=user).token for user in ("ann", "bob"))
    short, end = "/v1/cluster?at=2", bench.position

    def ask_long_queries(stack: ExitStack) -> None:
        for number in range(20):
            connection = stack.enter_context(closing(HTTPConnection(bench.server.url.removeprefix("http://"))))
            connection.request("GET", f"/v1/nodes?at={end - end * number // 50}", headers=_bearer(ann))
        eventually(bench.server.is_ready)

    with bench.measuring("--at: a short query, alone"):
        bench.get(short, bob)
    with ExitStack() as connections:
        ask_long_queries(connections)
        with bench.measuring("--at: the same, behind another user's 20 long ones"):
            bench.get(short, bob)
    with bench.measuring("--at: the same, after abandoning those 20"):
        bench.get(short, ann)


@case(BUSY)
def console(bench: Bench) -> None:
    pages = ["/", "/queues", "/apps", "/nodes", "/reservations", "/events"]
    apps = {"finished": FINISHED, "running": HOLDER, "waiting": WAITING}
    bench.measure_gets({f"console: {page}": page for page in pages})
    bench.measure_gets({f"console: a {name} job": f"/apps/{app}" for name, app in apps.items()})


@case(BUSY)
def yarn(bench: Bench) -> None:
    paths = ["metrics", "scheduler", "nodes", "apps", "appstatistics?applicationTypes=yarn"]
    bench.measure_gets({f"YARN REST: {path}": f"{YARN}/{path}" for path in paths})
    rpc = bench.rpc_client().log_in(bench.server.token)
    whole_tree = {"queue_name": "root", "include_applications": True, "include_child_queues": True, "recursive": True}
    calls = {"getApplications": {}, "getClusterNodes": {}, "getQueueInfo": whole_tree, "getQueueUserAcls": {}}
    for method, fields in calls.items():
        with bench.measuring(f"Hadoop RPC: {method}"):
            rpc.call(method, **fields)


@case(BUSY)
def snapshots(bench: Bench) -> None:
    """A master changes asks for no containers, until there are enough events to trigger a snapshot."""
    caches, start = next((bench.server.home / "cache").iterdir()), bench.client.get_cluster_metrics().position
    transport = Transport(bench.server.url, token=bench.master_token(HOLDER))
    with closing(transport), bench.measuring("60,000 more events, and a snapshot"):
        for priority in range(600):
            transport.send(PlaceAsks(tuple(AskUpdate(f"key{key}", Demand(priority=priority), 0) for key in range(100))))
        eventually(lambda: any(int(each.name.split("-")[0]) > start for each in caches.glob("*.snapshot")), TIMEOUT)


@case(BUSY)
def join(bench: Bench) -> None:
    with bench.measuring("a node joins, with the backlog"):
        bench.wait_for_the_scheduler()


@case(BUSY)
def configure(bench: Bench) -> None:
    config = bench.client.get_queue_config()
    with bench.measuring("queue apply, with the backlog"):
        bench.client.configure_queues(replace(config, preemption_grace_ms=config.preemption_grace_ms + 1))
    with bench.measuring("the scheduler's first pass after that"):
        bench.wait_for_the_scheduler()


@case(BUSY)
def garbage(bench: Bench) -> None:
    with bench.measuring("a full garbage collection"):
        bench.server.signal(signal.SIGUSR1)


@case(BUSY)
def overtake(bench: Bench) -> None:
    """This runs last, since every waiting queue is given a hold, and it does not wait for them all."""
    tiny = Resource(memory_mb=1)
    bench.add_node(tiny)
    before = bench.position
    with bench.measuring("a small job overtakes the backlog"):
        bench.client.submit_application(Submission(command=["true"], resource=tiny))
        bench.wait_for_events(bench.size.queues // 20, after=before)


@case(IDLE)
def asks(bench: Bench) -> None:
    count = min(limits.MAX_ASKS, bench.size.containers)
    for keys in 1, count:
        app = bench.client.submit_application(Submission(unmanaged=True))
        with bench.measuring(f"{count:,} grants under {plural(keys, 'ask key')}"):
            bench.place(app, asks=tuple(AskUpdate(f"key{key}", Demand(), count // keys) for key in range(keys)))
            bench.wait_for_containers(app, count)
        bench.kill_unlaunched(app)
    app = bench.client.submit_application(Submission(unmanaged=True))
    master = bench.hadoop_master(app)
    master.register()
    with bench.measuring(f"Hadoop RPC: {count:,} grants under {count:,} request ids"):
        master.allocate(ask=[row(1, allocation_request_id=number) for number in range(count)])
        master.until(lambda: len(master.granted) == count)
    bench.kill_unlaunched(app)


@case(IDLE)
def allocate(bench: Bench) -> None:
    app = bench.client.submit_application(Submission(unmanaged=True))
    master, count = bench.hadoop_master(app), bench.size.containers
    master.register()
    with bench.measuring("granting every slot to one ask"):
        master.allocate(ask=[row(count, memory=1024)])
        bench.wait_for_containers(app, count)
    with bench.measuring("Hadoop RPC: allocate reports them all"):
        eventually(lambda: master.allocate() and len(master.granted) == count, TIMEOUT)
    by_http, by_rpc = master.granted[: count // 10], master.granted[count // 10 :]
    with bench.measuring("a master releases a tenth of them in one call"):
        bench.place(app, release=tuple(ids_of(by_http)))
    with bench.measuring("Hadoop RPC: allocate releases the rest in one call"):
        master.allocate(release=[each.id for each in by_rpc])
        eventually(lambda: master.allocate() and len(master.ended) == count, TIMEOUT)
    bench.kill_unlaunched(app)


@case(IDLE)
def gang(bench: Bench) -> None:
    app = bench.client.submit_application(Submission(unmanaged=True))
    count = bench.size.containers * limits.MAX_GANG // limits.MAX_TASKS
    with bench.measuring(f"granting a gang of {count:,}"):
        bench.place(app, asks=(AskUpdate("gang", Demand(gang=True), count),))
        bench.wait_for_containers(app, count)
    bench.kill_unlaunched(app)


@case(IDLE)
def tasks(bench: Bench) -> None:
    """This runs last, since no agent reports that the tasks have stopped."""
    count = bench.size.containers
    with bench.measuring(f"granting and launching {count:,} tasks"):
        app = bench.client.submit_application(Submission(command=["true"], tasks=count))
        bench.wait_for_containers(app, count)
    with bench.measuring("moving them to another queue"):
        bench.client.move_application_across_queues(app, "team0")
    before = bench.position
    with bench.measuring("killing them"):
        bench.client.kill_application(app)
        bench.wait_for_events(count, after=before)


def run(name: str, cases: list[Case], size: Size) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as cluster, ExitStack() as stack:
        write_large_cluster(cluster.log_url, size, busy=name == BUSY)
        print(f"\n{f'The {name} cluster. Longest pause, in ms:':64}{'CPU':>8}{'elapsed':>9}{'in all':>11}")
        bench = Bench(cluster, size, stack)
        for each in cases:
            each(bench)
        return bench.missed


def main() -> None:
    names = [each.__name__ for cases in CASES.values() for each in cases]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)}; all of them unless given")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the documented limits")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case named {', '.join(sorted(unknown))}")
    size, missed = Size.at(options.scale), []
    print(f"{size.nodes:,} nodes, {size.queues:,} queues, {size.containers:,} containers in a job.")
    for name, cases in CASES.items():
        if chosen := [each for each in cases if each.__name__ in (options.cases or names)]:
            missed += run(name, chosen, size)
    print(f"\nOver {TARGET_MS} ms of CPU: {'; '.join(missed) or 'none'}.")


if __name__ == "__main__":
    main()
