"""`Master`: the client of an application master, which asks for containers and launches them. Compare `AMRMClient`."""

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count as numbers
from typing import Self

from msgspec import Struct

from clew.adapters.api_contract.requests import MAX_FILE_BYTES, GetFile, LaunchWorker, PutFile
from clew.adapters.client.client import POLL_MS, Resize, resize
from clew.adapters.client.container_changes import all_changes
from clew.adapters.client.images import resolve_image
from clew.adapters.client.queries import members, names
from clew.adapters.client.shipping import ship
from clew.adapters.client.sources import Source
from clew.adapters.client.submission import Words, launch_of
from clew.adapters.client.transport import Transport
from clew.core.applications.asks import Demand
from clew.core.applications.images import ImageReference
from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.reports import GetAttempt
from clew.core.containers.lifecycle import COMPLETE, GRANTED
from clew.core.containers.lifecycle import ContainerState as State
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import ClewError, ConflictError, InvalidRequestError
from clew.core.masters import commands
from clew.core.masters.reports import AskCount, GetChanges, Registration
from clew.core.nodes.protocol import ShippedFile
from clew.core.resources import DEFAULT_CONTAINER, Resource
from clew.core.values.limits import truncate
from clew.core.values.units import FOREVER, format_size

RETRY_TIMEOUT = 600.0
HEARTBEAT_EVERY = 10.0


class MasterUpdate(Struct, frozen=True, kw_only=True):
    """What has happened since the last `poll`. Nothing is reported twice. It is falsy if all its lists are empty.

    A container that has ended appears only in `completed`, even if its grant or its start was never reported.
    """

    granted: list[ContainerReport]
    """Newly granted containers. Launch or release each within ten minutes."""
    started: list[ContainerReport]
    completed: list[ContainerReport]
    resized: list[ContainerReport]
    """Containers whose resize has finished. If it failed, `resize_problem` says why."""
    preempting: list[ContainerReport]
    """Containers that will be stopped at their `preempt_at`, unless the preemption is withdrawn."""
    spared: list[ContainerReport]
    """Containers whose preemption was withdrawn."""
    master_preempt_at: int | None
    """When the master's own container will be stopped. A change in this also ends a `poll`."""
    headroom: Resource
    """The resources that are free, within the limits of the queue and the user."""
    nodes: int

    def __bool__(self) -> bool:
        return any((self.granted, self.started, self.completed, self.resized, self.preempting, self.spared))


class Master:
    """A master's connection to the cluster. Inside a managed master's container, it needs no arguments.

    An unmanaged master passes the token from `Client.get_amrm_token`. Calls retry for up to `patience` seconds through
    a restart or a failover of the server. From `register` to `finish`, a thread sends a heartbeat every `heartbeat`
    seconds. Any thread may call any method, but only one at a time should call `poll`.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float = RETRY_TIMEOUT,
        heartbeat: float = HEARTBEAT_EVERY,
    ) -> None:
        self._transport = Transport(server, token=token, ca_file=ca_file, patience=patience)
        self._heartbeat = heartbeat
        self._registration: Registration | None = None
        self._containers: dict[str, ContainerReport] = {}
        self._inherited_grants: list[ContainerReport] = []
        self._position = 0
        self._master_preempt_at: int | None = None
        self._checkpoint: str | None = None
        self._demands: dict[str, Demand] = {}
        # Both are totals for the attempt, so a repeated ask or reply changes nothing.
        self._wanted: dict[str, int] = {}
        self._granted: dict[str, int] = {}
        self._lock = threading.Lock()
        self._done = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the heartbeat and disconnect. Unless `finish` was called first, the attempt will fail."""
        self._done.set()
        self._transport.close()

    @property
    def containers(self) -> list[ContainerReport]:
        """The master's live containers, as of the last `poll`."""
        return list(self._containers.values())

    def own_container(self) -> ContainerReport | None:
        """A managed master's own container, at whose `host` other nodes reach it. None for an unmanaged master."""
        attempt_id = self._registration.attempt_id if self._registration else os.environ.get("CLEW_ATTEMPT_ID")
        container_id = attempt_id and self._transport.send(GetAttempt(attempt_id)).master_container_id
        return self._transport.send(GetContainer(container_id)) if container_id else None

    def register(self, host: str = "", rpc_port: int = -1, tracking_url: str = "") -> Registration:
        """Register the master. Call it again to change the address.

        The reply lists the containers that were kept from an earlier attempt.
        """
        registration = self._transport.send(commands.RegisterMaster(host, rpc_port, tracking_url))
        with self._lock:
            if self._registration is None:
                self._position, self._checkpoint = registration.position, registration.checkpoint
                self._inherited_grants = [each for each in registration.containers if each.phase is GRANTED]
                self._containers = {
                    each.container_id: each for each in registration.containers if each.phase != GRANTED
                }
                self._wanted = {key: max(ask.count, ask.granted) for key, ask in registration.asks.items()}
                self._granted = {key: ask.granted for key, ask in registration.asks.items()}
                self._registration = registration
                threading.Thread(target=self._send_heartbeats, name="clew-heartbeat", daemon=True).start()
        return registration

    def ask(
        self,
        resource: Resource = DEFAULT_CONTAINER,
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
        """Ask for `count` more containers, and return the key that their reports will have. Lower priorities go first.

        A key stands for one kind of container. Asking for another kind under the same key also changes those that are
        still waiting.
        """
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
        with self._lock:
            key = key or self._key_for(demand)
            total = self._wanted.get(key, 0) + count
            self._transport.send(commands.PlaceAsks((commands.AskUpdate(key, demand, total),)))
            self._demands[key], self._wanted[key] = demand, total
        return key

    def pending(self, key: str) -> int:
        """How many of the containers asked for under a key have not yet been reported by `poll`."""
        return max(self._wanted.get(key, 0) - self._granted.get(key, 0), 0)

    def cancel(self, key: str) -> None:
        """Withdraw the outstanding asks under a key. Containers that were already granted still arrive."""
        with self._lock:
            if key not in self._wanted:
                raise InvalidRequestError(f"Nothing was asked for under the key {key!r}. Use the one that `ask` gave.")
            self._transport.send(commands.PlaceAsks((commands.AskUpdate(key, self._demands.get(key, Demand()), 0),)))
            self._wanted[key] = self._transport.send(GetChanges(FOREVER)).asks[key].granted

    def blacklist(self, places: Iterable[str]) -> None:
        """Replace the list of nodes, hosts and racks on which no more containers are wanted."""
        self._transport.send(commands.PlaceAsks(blacklist=names(places)))

    def poll(self, timeout: float | None = None) -> MasterUpdate:
        """Return as soon as there is something to report, or after `timeout` seconds."""
        self._require_registered()
        started = time.monotonic()
        while True:
            if self._done.is_set():
                raise ConflictError("The master has finished or was closed, so there is nothing more to wait for.")
            left_ms = POLL_MS if timeout is None else int((started + timeout - time.monotonic()) * 1000)
            preempt_at = self._master_preempt_at
            update = self._fetch(0 if self._inherited_grants else min(max(left_ms, 0), POLL_MS))
            if update or left_ms <= 0 or update.master_preempt_at != preempt_at:
                return update

    def launch(
        self,
        container: ContainerReport | str,
        command: Words,
        *,
        env: Mapping[str, str] | None = None,
        files: Sequence[Source | ShippedFile] = (),
        archives: Sequence[Source] = (),
        chdir: str | os.PathLike[str] | None = None,
        disk_mb: int | None = None,
        image: str | os.PathLike[str] | None = None,
    ) -> None:
        """Start a command in a granted container.

        `files` may include those of `Registration.files`, which are passed on without another upload. `disk_mb` limits
        the size of the container's folder. `image` is as in `Submission`, or `Registration.image` for the master's own.
        """
        stored = tuple(each for each in files if isinstance(each, ShippedFile))
        local = files if isinstance(files, str) else [each for each in files if not isinstance(each, ShippedFile)]
        reference, image_files = (None, ()) if image is None else self._ship_image(image)
        shipped = stored + ship(self._transport, local, archives)
        shipped += tuple(each for each in image_files if each not in shipped)
        launch = launch_of(command, shipped, chdir, disk_mb, reference)
        self._transport.send(LaunchWorker(_id(container), launch, dict(env or {})))

    def _ship_image(self, image: str | os.PathLike[str]) -> tuple[str, tuple[ShippedFile, ...]]:
        """The image's reference, and its file if it has one."""
        if (own := self._registration) and own.image and image == own.image:
            return own.image, tuple(each for each in own.files if each.name == ImageReference.parse(own.image).location)
        reference, local_file = resolve_image(image)
        return reference, ship(self._transport, [local_file] if local_file else [], ())

    def release(self, container: ContainerReport | str) -> None:
        """Give a container back, and stop it if it is running. It later appears in `completed`, as ABORTED."""
        self._transport.send(commands.ReleaseContainer(_id(container)))

    def resize(
        self, container: ContainerReport | str | Resize, capability: Resource | None = None, *, force: bool = False
    ) -> ContainerReport:
        """Like `Client.resize_container`. An increase that has to wait for capacity later appears in `resized`."""
        change = container.container_id if isinstance(container, ContainerReport) else container
        return resize(self._transport, change, capability, force)

    def progress(self, fraction: float, note: str = "") -> None:
        """Report progress, from 0 to 1. Reports show it at once. It is logged, with the note, at every 5%."""
        self._transport.send(commands.ReportProgress(commands.ReportProgress(fraction).fraction, note))

    def save_checkpoint(self, data: bytes, note: str = "") -> None:
        """Store bytes for a later attempt. They are durable on return, and replace the last checkpoint."""
        if len(data) > MAX_FILE_BYTES:
            raise InvalidRequestError(
                f"The checkpoint is {len(data):,} bytes, and the limit is {format_size(MAX_FILE_BYTES >> 20)}. Keep "
                "large state on storage that the nodes can read, and save its path."
            )
        digest = self._transport.send(PutFile(data))
        self._transport.send(commands.SaveCheckpoint(digest, note))
        self._checkpoint = digest

    def load_checkpoint(self) -> bytes | None:
        """The last checkpoint that this attempt or an earlier one saved, if any."""
        self._require_registered()
        return self._transport.send(GetFile(self._checkpoint)) if self._checkpoint else None

    def finish(self, final_status: str = "SUCCEEDED", diagnostics: str = "", tracking_url: str | None = None) -> None:
        """Set the application's final status. Its other containers are stopped, and the master should then exit."""
        (status,) = members(FinalStatus, final_status)
        self._transport.send(commands.FinishApplication(status, truncate(diagnostics), tracking_url))
        self._done.set()

    def _require_registered(self) -> None:
        if self._registration is None:
            raise ConflictError("The master has not registered. Call register first.")

    def _key_for(self, demand: Demand) -> str:
        same_demand = (key for key, each in self._demands.items() if each == demand and key.startswith("ask-"))
        return next(same_demand, None) or next(
            key for number in numbers(1) if (key := f"ask-{number}") not in self._wanted
        )

    def _fetch(self, wait_ms: int) -> MasterUpdate:
        changes = all_changes(lambda after: self._transport.send(GetChanges(after, wait_ms=wait_ms)), self._position)
        self._resend_stale_asks(changes.asks)
        changed = {each.container_id: each for each in (*self._inherited_grants, *changes.containers)}
        live = [(self._containers.get(key), new) for key, new in changed.items() if new.phase is not COMPLETE]
        self._containers = {key: each for key, each in (self._containers | changed).items() if each.phase != COMPLETE}
        self._position, self._master_preempt_at = changes.position, changes.master_preempt_at
        self._granted, self._inherited_grants = {key: ask.granted for key, ask in changes.asks.items()}, []
        return MasterUpdate(
            granted=[new for old, new in live if old is None and new.phase is GRANTED],
            started=[new for old, new in live if new.state is State.RUNNING and (not old or old.state is State.NEW)],
            completed=[new for new in changed.values() if new.phase is COMPLETE],
            resized=[new for old, new in live if old and _settled_size(new) not in (None, _settled_size(old))],
            preempting=[new for old, new in live if new.preempt_at and (not old or old.preempt_at != new.preempt_at)],
            spared=[new for old, new in live if old and old.preempt_at and not new.preempt_at],
            master_preempt_at=changes.master_preempt_at,
            headroom=changes.headroom,
            nodes=changes.nodes,
        )

    def _resend_stale_asks(self, asks: Mapping[str, AskCount]) -> None:
        """Correct the cluster's counts, in case a delayed copy of an earlier ask arrived after the latest one."""
        with self._lock:
            for key, demand in self._demands.items():
                ask, wanted = asks.get(key), self._wanted[key]
                if ask and max(ask.count, ask.granted) != max(wanted, ask.granted):
                    self._transport.send(commands.PlaceAsks((commands.AskUpdate(key, demand, wanted),)))

    def _send_heartbeats(self) -> None:
        while not self._done.wait(self._heartbeat):
            with suppress(ClewError):
                self._transport.send(GetChanges(FOREVER))


def _settled_size(container: ContainerReport) -> int | None:
    return None if container.resizing_to or not container.version else container.version


def _id(container: ContainerReport | str) -> str:
    return container.container_id if isinstance(container, ContainerReport) else str(container)
