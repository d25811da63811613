"""Saves each ended container's results in the store, and retries until the leader knows what became of them.

A marker file is written with the launch, and removed once the leader has acknowledged the outcome. A restarted agent
saves whatever still has one, and the node's clean-up spares it.

A container's exit is reported at once, with the state of its save. For the first seconds the report asks the leader to
wait, so that a job's results are usually in the store by the time that it is finished. It does not ask if the user's
earlier saves are overdue. A save that ends later is reported by itself.
"""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent import result_files
from clew.adapters.agent.event_loop import EventLoop
from clew.adapters.agent.link import LeaderLink
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.messages import read_state
from clew.adapters.agent.work_dir import WorkDir
from clew.adapters.store.interface import NotInStoreError, Store, StoreError
from clew.adapters.store.saved_results import container_key, store_id_key
from clew.core.errors import ClewError, UpgradeRequiredError
from clew.core.nodes.protocol import ContainerStatus, LaunchOrder, NodeStatus
from clew.core.results.commands import MAX_REPORTED
from clew.core.results.outcomes import PENDING_STATES, Results, ResultsState
from clew.core.values.cluster_ids import same_history

log = logging.getLogger(__name__)

WAIT_SECONDS = 10.0
"""How long the leader is asked to put off a container's end."""
_THREADS = 4
_THREADS_PER_USER = 3
"""One user's large results cannot keep every other user's waiting."""
_REPORT_SECONDS = 0.25
_PROBE_SECONDS = 2.0
_LEADER_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 300.0
_MAX_READ_FAILURES = 5
_MARKER = "unsaved"
_SAVING = Results(ResultsState.SAVING, "Its node is still writing them to the store.")


class _Marker(Struct, frozen=True):
    user: str
    keep: tuple[str, ...]


class _Save(Struct):
    marker: _Marker
    results: Results | None = None
    """None while the container runs."""
    wait_until: float = 0.0
    retry_at: float = 0.0
    failures: int = 0
    read_failures: int = 0
    reported: ResultsState | None = None


class _OutageError(Exception):
    """The store cannot take any container's results."""


class ResultSaver:
    """Its public methods are quick, and safe from any thread. With no store it does nothing."""

    def __init__(self, store: Store | None, work_dir: WorkDir, link: LeaderLink, loop: EventLoop) -> None:
        self._store, self._work_dir, self._link, self._loop = store, work_dir, link, loop
        self._lock = threading.Condition()
        self._closed = threading.Event()
        self._saves: dict[ContainerKey, _Save] = {}
        self._queue: dict[ContainerKey, _Save] = {}
        self._busy: Counter[str] = Counter()
        self._outage: Results | None = None
        """Set while the store is down. Only one save is then tried at a time, at `_probe_at`."""
        self._probe_at = 0.0
        self._on_change: Callable[[], None] = lambda: None
        for key in work_dir.containers() if store else ():
            try:
                self._saves[key] = _Save(msgspec.json.decode(self._marker(key).read_bytes(), type=_Marker))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, msgspec.DecodeError) as error:
                log.warning("Cannot tell which files of %s to keep: %s. Its output is saved.", key.container_id, error)
                self._saves[key] = _Save(_Marker("", ()))

    def start(
        self,
        is_live: Callable[[ContainerKey], bool],
        is_acknowledged: Callable[[ContainerKey], bool],
        on_change: Callable[[], None],
    ) -> None:
        """Take up an earlier agent's saves. `on_change` is called on the event loop when `annotate` has news."""
        if store := self._store:
            self._on_change = on_change
            for key in [key for key in self._saves if not is_live(key)]:
                state = read_state(self._work_dir.paths(key))
                self.container_ended(key, started=state is None or state.started)
            for _ in range(_THREADS):
                self._loop.in_background("save", lambda: self._work(store))
            self._loop.in_background("save-reports", lambda: self._report(is_acknowledged))

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._lock.notify_all()

    def container_launched(self, key: ContainerKey, launch: LaunchOrder) -> None:
        """Call once its directory exists. Raises OSError."""
        if self._store:
            marker = _Marker(launch.user, launch.keep)
            with open(os.open(self._marker(key), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(msgspec.json.encode(marker))
            with self._lock:
                self._saves[key] = _Save(marker)

    def container_ended(self, key: ContainerKey, *, started: bool) -> None:
        with self._lock:
            save = self._saves.get(key)
            if save is None or save.results:
                return
            if not started:
                # The leader may have marked them as lost, with its node.
                save.results = Results(ResultsState.NOT_SAVED, "The container never started, so it has none.")
                return
            save.wait_until = 0 if self._is_behind(save.marker.user) else time.monotonic() + WAIT_SECONDS
            save.results, self._queue[key] = self._outage or _SAVING, save
            self._lock.notify()

    def is_unsaved(self, key: ContainerKey) -> bool:
        save = self._saves.get(key)
        return save is not None and (save.results is None or save.results.state in PENDING_STATES)

    def annotate(self, report: NodeStatus) -> NodeStatus:
        """Add the state of each ended container's save."""
        cluster_id = self._work_dir.identity.cluster_id or ""

        def annotated(status: ContainerStatus) -> ContainerStatus:
            save = self._saves.get(ContainerKey(cluster_id, status.container_id))
            if save is None or status.exit_status is None or not status.started:
                return status
            results = save.results
            wait = results is _SAVING and time.monotonic() < save.wait_until
            return replace(status, results=results, wait_for_results=wait)

        return replace(report, containers=tuple(map(annotated, report.containers))) if self._saves else report

    def _is_behind(self, user: str) -> bool:
        """Whether one of the user's saves has used up its wait without starting, as when the store hangs."""
        now = time.monotonic()
        return not self._outage and any(
            save.results is _SAVING and save.wait_until <= now and save.marker.user == user
            for save in self._queue.values()
        )

    def _work(self, store: Store) -> None:
        while taken := self._take():
            key, save = taken
            try:
                results = self._save(store, key, save.marker)
            except _OutageError as error:
                results = self._note_outage(str(error))
            except StoreError as error:
                results = _delayed(str(error))
                save.failures += 1
                save.retry_at = time.monotonic() + min(2.0 ** min(save.failures, 20) / 2, _MAX_RETRY_SECONDS)
            except UpgradeRequiredError as error:
                results = Results(ResultsState.NOT_SAVED, str(error))
            except ClewError:  # The leader is away, so nobody could be told of a change.
                results = save.results or _SAVING
                self._closed.wait(_LEADER_RETRY_SECONDS)
            except OSError as error:
                problem = f"The node could not read them: {error.strerror or error}."
                save.read_failures += 1
                save.retry_at = time.monotonic() + 2**save.read_failures
                retry = save.read_failures < _MAX_READ_FAILURES
                results = _delayed(problem) if retry else Results(ResultsState.NOT_SAVED, problem)
            self._finish(key, save, results)

    def _take(self) -> tuple[ContainerKey, _Save] | None:
        """Wait for a save that is due. Returns None once closed."""
        with self._lock:
            while not self._closed.is_set():
                now = time.monotonic()
                for key, save in () if self._outage and now < self._probe_at else self._queue.items():
                    if save.retry_at <= now and self._busy[save.marker.user] < _THREADS_PER_USER:
                        self._busy[save.marker.user] += 1
                        self._probe_at = now + _PROBE_SECONDS
                        return key, self._queue.pop(key)
                self._lock.wait(_REPORT_SECONDS if self._queue else None)
        return None

    def _finish(self, key: ContainerKey, save: _Save, results: Results) -> None:
        if results != save.results and results.state is not ResultsState.SAVED and not self._outage:
            log.warning("The results of %s %s. %s", key.container_id, results.predicate, results.note)
        elif results.state is ResultsState.SAVED and save.results is not _SAVING:
            log.info("The results of %s %s, after a delay.", key.container_id, results.predicate)
        with self._lock:
            self._busy[save.marker.user] -= 1
            changed, save.results = results != save.results, results
            if results.state in PENDING_STATES:
                self._queue[key] = save
            else:
                self._probe_at = 0  # It may have had nothing to write, and so have told nothing of the store.
        if changed:
            self._loop.post(self._on_change)

    def _save(self, store: Store, key: ContainerKey, marker: _Marker) -> Results:
        paths = self._work_dir.paths(key)
        chosen = everything = result_files.select(paths, marker.keep)
        while chosen.max_bytes:
            allowance = self._link.claim_results(key.cluster_id, key.container_id, chosen.max_bytes)
            if allowance.refusal is not None:
                return Results(ResultsState.NOT_SAVED, allowance.refusal)
            if chosen.max_bytes <= allowance.available_bytes:
                self._require_same_store(store, key.cluster_id, allowance.store_id)
                break
            chosen = everything.within(allowance.available_bytes, allowance.limit_bytes)
        archive, name = result_files.ResultArchive(paths, chosen), container_key(*key)
        if chosen.max_bytes:
            store.put(name, archive.chunks())
        return archive.results(name)

    def _require_same_store(self, store: Store, cluster_id: str, expected: str) -> None:
        """This also finds a folder that is not mounted, in which results would be out of the servers' reach."""
        try:
            found = store.read(store_id_key(cluster_id), 0, 64).decode(errors="replace")
        except NotInStoreError:
            found = None
        except StoreError as error:
            raise _OutageError(str(error)) from None
        if not expected:
            raise _OutageError("The leader has not been able to reach its store. See its log.")
        if found != expected:
            raise _OutageError(f"The node's store, {store.url}, is not the servers' store, or is not mounted.")
        with self._lock:
            if self._outage:
                log.info("The store works again.")
                self._outage = None
                self._lock.notify_all()

    def _note_outage(self, problem: str) -> Results:
        delayed = _delayed(problem)
        with self._lock:
            if self._outage != delayed:
                log.warning("%s Results stay on this node until they can be saved.", problem)
                self._outage = delayed
                for save in self._queue.values():
                    save.results = delayed
        self._loop.post(self._on_change)
        return delayed

    def _report(self, is_acknowledged: Callable[[ContainerKey], bool]) -> None:
        """Tell the leader of each change that came after it had logged the container's end, or may have."""
        while not self._closed.wait(_REPORT_SECONDS):
            with self._lock:
                known = [(key, save, save.results) for key, save in self._saves.items() if save.results]
            now = time.monotonic()
            for _, save, results in known:
                if results is _SAVING and 0 < save.wait_until <= now:
                    save.wait_until = 0
                    self._loop.post(self._on_change)
            news = (each for each in known if each[2].state is not each[1].reported and is_acknowledged(each[0]))
            with suppress(ClewError):
                while batch := list(islice(news, MAX_REPORTED)):
                    self._send(batch)

    def _send(self, batch: list[tuple[ContainerKey, _Save, Results]]) -> None:
        cluster_id = self._work_dir.identity.cluster_id or ""
        own = {key.container_id: results for key, _, results in batch if same_history(key.cluster_id, cluster_id)}
        with suppress(UpgradeRequiredError):
            self._link.report_results(own)
        for key, save, results in batch:
            save.reported = results.state
            if results.state not in PENDING_STATES:
                with self._lock:
                    del self._saves[key]
                with suppress(OSError):
                    self._marker(key).unlink()

    def _marker(self, key: ContainerKey) -> Path:
        return Path(self._work_dir.paths(key).root, _MARKER)


def _delayed(problem: str) -> Results:
    return Results(ResultsState.DELAYED, f"{problem} The node keeps them, and tries again.")
