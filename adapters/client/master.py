"""`Master`: the side of an application master, which asks for containers and launches them."""

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from msgspec import Struct

from clew.adapters.api.requests import GetFile, LaunchWorker, PutFile
from clew.adapters.client.client import POLL_MS, Resize, resize
from clew.adapters.client.queries import members, names
from clew.adapters.client.shipping import Source, ship
from clew.adapters.client.submission import Words, launch_of
from clew.adapters.client.transport import Transport
from clew.core.applications.asks import Demand
from clew.core.applications.lifecycle import FinalStatus
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.lifecycle import ContainerState as State
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError, ConflictError, InvalidRequestError
from clew.core.limits import cut
from clew.core.masters import commands
from clew.core.masters.updates import GetChanges, Registration
from clew.core.resources import STANDARD, Resource
from clew.core.units import FOREVER

PATIENCE = 600.0
HEARTBEAT = 10.0


class MasterUpdate(Struct, frozen=True, kw_only=True):
    """What happened since the last one. Each grant, start and end is told once. False if there is nothing to tell."""

    granted: list[ContainerReport]
    """Launch or release each within ten minutes."""
    started: list[ContainerReport]
    completed: list[ContainerReport]
    resized: list[ContainerReport]
    """A resize took effect, or did not: see `resize_problem`."""
    preempting: list[ContainerReport]
    """Each is stopped at its `preempt_at`, unless that is withdrawn."""
    master_preempt_at: int | None
    headroom: Resource
    nodes: int

    def __bool__(self) -> bool:
        return bool(self.granted or self.started or self.completed or self.resized or self.preempting)


class Master:
    """In a managed master's container it needs no arguments. An unmanaged one is given `get_amrm_token`'s token.

    Calls wait through a restart or a failover of the server. A thread tells the cluster that the master is alive.
    Any thread may call any method, but only one at a time should call `poll`.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float = PATIENCE,
    ) -> None:
        self._transport = Transport(server, token=token, ca_file=ca_file, patience=patience)
        self._registration: Registration | None = None
        self._containers: dict[str, ContainerReport] = {}
        self._position = 0
        self._master_preempt_at: int | None = None
        self._asks: dict[str, commands.Wanted] = {}
        self._counts: dict[str, int] = {}
        self._asking = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Without `finish` first, the attempt has failed."""
        self._closed.set()
        self._transport.close()

    @property
    def containers(self) -> list[ContainerReport]:
        """The master's live containers, as of the last `poll`."""
        return list(self._containers.values())

    def register(self, host: str = "", rpc_port: int = -1, tracking_url: str = "") -> Registration:
        """The reply has the containers that were kept from an earlier attempt."""
        registration = self._transport.send(commands.RegisterMaster(host, rpc_port, tracking_url))
        if self._registration is None:
            self._registration, self._position = registration, registration.position
            self._containers = {each.container_id: each for each in registration.containers}
            self._counts = {key: ask.count for key, ask in registration.asks.items()}
            threading.Thread(target=self._beat, name="clew-heartbeat", daemon=True).start()
        return registration

    def ask(
        self,
        resource: Resource = STANDARD,
        count: int = 1,
        *,
        key: str | None = None,
        priority: int = 0,
        hosts: Iterable[str] = (),
        racks: Iterable[str] = (),
        relax_locality: bool = True,
        labels: Iterable[str] = (),
        gang: bool = False,
    ) -> str:
        """Ask for `count` more containers. Gives the key that their reports will have. Lower priorities go first."""
        if count < 1:
            raise InvalidRequestError(f"Ask for at least 1 container, and not {count}. `cancel` withdraws an ask.")
        demand = Demand(
            resource=resource,
            priority=priority,
            labels=names(labels),
            hosts=names(hosts),
            racks=names(racks),
            relax_locality=relax_locality,
            gang=gang,
        )
        with self._asking:
            alike = (each.key for each in self._asks.values() if each.demand == demand and each.key.startswith("ask-"))
            key = key or next(alike, f"ask-{len(self._counts) + 1}")
            self._want(commands.Wanted(key, demand, self._counts.get(key, 0) + count))
        return key

    def cancel(self, key: str) -> None:
        """Withdraw what is still wanted under a key. Grants that were already made still arrive."""
        with self._asking:
            if wanted := self._asks.get(key):
                self._want(commands.Wanted(key, wanted.demand, 0))
                self._counts[key] = self._transport.send(GetChanges(FOREVER)).asks[key].granted

    def blacklist(self, places: Iterable[str]) -> None:
        """Name all the nodes, hosts and racks on which no more containers are wanted."""
        self._transport.send(commands.PlaceAsks(blacklist=names(places)))

    def poll(self, timeout: float | None = None) -> MasterUpdate:
        """Returns as soon as there is something to tell, or after `timeout` seconds."""
        if self._registration is None:
            raise ConflictError("The master has not registered. Call register first.")
        started = time.monotonic()
        while True:
            left_ms = POLL_MS if timeout is None else int((started + timeout - time.monotonic()) * 1000)
            warned = self._master_preempt_at
            update = self._fetch(min(max(left_ms, 0), POLL_MS))
            if update or left_ms <= 0 or update.master_preempt_at != warned:
                return update

    def launch(
        self,
        container: ContainerReport | str,
        command: Words,
        *,
        env: Mapping[str, str] | None = None,
        files: Sequence[Source] = (),
        archives: Sequence[Source] = (),
        chdir: str | os.PathLike[str] | None = None,
    ) -> None:
        launch = launch_of(command, ship(self._transport, files, archives), chdir)
        self._transport.send(LaunchWorker(_id(container), launch, dict(env or {})))

    def release(self, container: ContainerReport | str) -> None:
        """Give a container back, stopping it if it runs. It is then among the completed, as ABORTED."""
        self._transport.send(commands.ReleaseContainer(_id(container)))

    def resize(
        self, container: ContainerReport | str | Resize, capability: Resource | None = None, *, force: bool = False
    ) -> ContainerReport:
        change = container.container_id if isinstance(container, ContainerReport) else container
        return resize(self._transport, change, capability, force)

    def progress(self, fraction: float, note: str = "") -> None:
        self._transport.send(commands.ReportProgress(commands.ReportProgress(fraction).fraction, note))

    def save_checkpoint(self, data: bytes, note: str = "") -> None:
        """Store bytes for a later attempt. They are durable on return, and replace the last checkpoint."""
        self._transport.send(commands.SaveCheckpoint(self._transport.send(PutFile(data)), note))

    def load_checkpoint(self) -> bytes | None:
        """What an earlier attempt last saved."""
        digest = self._registration.checkpoint if self._registration else None
        return self._transport.send(GetFile(digest)) if digest else None

    def finish(self, final_status: str = "SUCCEEDED", diagnostics: str = "", tracking_url: str | None = None) -> None:
        """Give the application's verdict. Its other containers are stopped, and the master should then exit."""
        (status,) = members(FinalStatus, final_status)
        self._transport.send(commands.FinishApplication(status, cut(diagnostics), tracking_url))

    def _want(self, wanted: commands.Wanted) -> None:
        self._transport.send(commands.PlaceAsks((wanted,)))
        self._asks[wanted.key], self._counts[wanted.key] = wanted, wanted.count

    def _fetch(self, wait_ms: int) -> MasterUpdate:
        changes = self._transport.send(GetChanges(self._position, wait_ms=wait_ms))
        self._position, self._master_preempt_at = changes.position, changes.master_preempt_at
        pairs = [(self._containers.get(each.container_id), each) for each in changes.containers]
        live = [(old, new) for old, new in pairs if new.phase is not COMPLETE]
        for _, new in pairs:
            self._containers[new.container_id] = new
            if new.phase is COMPLETE:
                del self._containers[new.container_id]
        return MasterUpdate(
            granted=[new for old, new in live if old is None and new.phase is GRANTED],
            started=[new for old, new in live if new.state is State.RUNNING and (not old or old.state is State.NEW)],
            completed=[new for _, new in pairs if new.phase is COMPLETE],
            resized=[new for old, new in live if old and _settled_size(new) not in (None, _settled_size(old))],
            preempting=[new for old, new in live if new.preempt_at and (not old or old.preempt_at != new.preempt_at)],
            master_preempt_at=changes.master_preempt_at,
            headroom=changes.headroom,
            nodes=changes.nodes,
        )

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT):
            with suppress(ClewError):
                self._transport.send(GetChanges(FOREVER))


def _settled_size(container: ContainerReport) -> int | None:
    return None if container.resizing_to or not container.version else container.version


def _id(container: ContainerReport | str) -> str:
    return container.container_id if isinstance(container, ContainerReport) else str(container)
