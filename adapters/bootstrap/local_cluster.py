"""`LocalCluster`: a real cluster in this process, for tests and demonstrations."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from clew.adapters.agent.settings import AgentSettings
from clew.adapters.bootstrap.agent_runner import AgentRunner
from clew.adapters.bootstrap.server_runner import ServerRunner
from clew.adapters.client.client import Client
from clew.adapters.queue_files.load import load_queue_file
from clew.adapters.server.credentials import own_user
from clew.adapters.server.settings import Auth, ServerSettings
from clew.core.errors import WaitTimeoutError
from clew.core.nodes.lifecycle import NodeState
from clew.core.resources import Resource

_START_TIMEOUT = 60.0


class LocalCluster:
    """A server and `nodes` agents on 127.0.0.1. Use it in a `with` block, whose end stops them and all their jobs.

    `queues` is the path of a queue file, and `log` is a log's URL. Without a `home`, a temporary folder is used and
    then removed. `format_level` is the level of a new log, by default the newest. `registry` is the URL of a schema
    registry, as for `clew serve --registry`, and `store` is the URL of a store, as for `--store`.
    """

    def __init__(
        self,
        nodes: int = 1,
        *,
        capacity: Resource = Resource(memory_mb=8192, vcores=8),  # noqa: B008
        queues: str | os.PathLike[str] | None = None,
        log: str | None = None,
        home: str | os.PathLike[str] | None = None,
        auth: str = "token",
        format_level: int | None = None,
        registry: str | None = None,
        store: str | None = None,
    ) -> None:
        self._format_level, self._registry, self._store = format_level, registry, store
        self._nodes, self._capacity, self._log, self._auth = nodes, capacity, log, Auth(auth)
        self._queues = load_queue_file(Path(queues)).config if queues else None
        self._home = Path(home) if home else None
        self._running = ExitStack()
        self._added = 0

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._running.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    @property
    def url(self) -> str:
        return self._server.url

    @property
    def token(self) -> str:
        """An administrator's token."""
        return self._server.token or ""

    @property
    def home(self) -> Path:
        return self._server.home.path

    @property
    def log_url(self) -> str:
        return self._log or self._server.home.log_url

    def client(self, user: str | None = None, groups: Iterable[str] = ()) -> Client:
        """A client for the user, or for an administrator if none is named. It is closed with the cluster."""
        token = self._admin.create_token(user=user, groups=groups).token if user else self.token
        return self._running.enter_context(Client(self.url, token=token))

    def add_node(self, capacity: Resource | None = None, *, name: str | None = None, labels: Iterable[str] = ()) -> str:
        """Start another agent, and return its node's name once it is running. Its jobs run as this process's user."""
        self._added += 1
        name, capacity = name or f"node{self._added}", capacity or self._capacity
        settings = AgentSettings(
            work_dir=self.home / "nodes" / name,
            name=name,
            memory_mb=capacity.memory_mb,
            vcores=capacity.vcores,
            gpus=capacity.gpus,
            labels=tuple(labels),
            advertise="127.0.0.1",
            run_as=own_user() if os.geteuid() == 0 else None,
            store=self._store,
        )
        node = AgentRunner(settings, self.url, self._admin.create_token(agent=name).token)
        ended = self._in_thread(lambda: node.run(stop_containers_on_exit=True), node.stop)
        _wait(lambda: any(each.name == name for each in self._admin.get_node_reports(NodeState.RUNNING)), ended)
        return name

    def _start(self) -> None:
        home = self._home or Path(tempfile.mkdtemp(prefix="clew-"))
        if self._home is None:
            self._running.callback(shutil.rmtree, home, ignore_errors=True)
        self._server = ServerRunner(
            ServerSettings(
                home=home,
                port=0,
                log=self._log,
                queues=self._queues,
                auth=self._auth,
                format_level=self._format_level,
                registry=self._registry,
                store=self._store,
            )
        )
        ready = threading.Event()
        _wait(ready.is_set, self._in_thread(lambda: self._server.run(ready.set), self._server.stop))
        self._admin = self.client()
        for _ in range(self._nodes):
            self.add_node()

    def _in_thread(self, run: Callable[[], None], stop: Callable[[], None]) -> Future[None]:
        ended: Future[None] = Future()

        def work() -> None:
            try:
                run()
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=work, name="clew-local", daemon=True).start()
        self._running.callback(ended.result)
        self._running.callback(stop)
        return ended


def _wait(condition: Callable[[], bool], ended: Future[None]) -> None:
    deadline = time.monotonic() + _START_TIMEOUT
    while not condition():
        if ended.done():
            ended.result()
        if time.monotonic() > deadline:
            raise WaitTimeoutError(f"The local cluster did not start within {_START_TIMEOUT:g} seconds.")
        time.sleep(0.005)
