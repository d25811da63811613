"""`Agent` connects the agent's parts and runs its main loop. See `__init__.py` for how they work together."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

from clew.adapters.agent import gpus, image_runtime, machine, parent_cgroup
from clew.adapters.agent.blob_cache import BlobCache
from clew.adapters.agent.event_loop import EventLoop
from clew.adapters.agent.file_reads import ReadHandler
from clew.adapters.agent.heartbeat import Heartbeater, ReceivedOrders
from clew.adapters.agent.launch_builder import LaunchBuilder
from clew.adapters.agent.link import LeaderLink
from clew.adapters.agent.map_outputs import MapOutputs
from clew.adapters.agent.node_cache import NodeCache
from clew.adapters.agent.process_runtime import ProcessRuntime
from clew.adapters.agent.reconciler import ContainerKey, Reconciler
from clew.adapters.agent.result_saver import ResultSaver
from clew.adapters.agent.settings import AgentSettings
from clew.adapters.agent.shipped_files import download
from clew.adapters.agent.supervision.messages import monotonic_ms
from clew.adapters.agent.work_dir import WorkDir
from clew.adapters.store.urls import open_store
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.nodes.protocol import CleanOrder, ListOrder, ReadOrder, ReadResult

log = logging.getLogger(__name__)

EXIT_GRACE_MS = 2000
_EXIT_TIMEOUT_SECONDS = 30
_REFRESH_SECONDS = 1.0
_MAX_SWEEP_INTERVAL_SECONDS = 600.0
_CLOCK_STEP_SECONDS = 60.0


class Agent:
    def __init__(self, settings: AgentSettings, link: LeaderLink) -> None:
        """Validate the settings, and lock the work directory until `run` returns. An agent can be run only once."""
        if settings.keep_output_ms < 0 or settings.max_output_bytes < 0:
            raise InvalidRequestError("--keep-output and --max-output cannot be negative.")
        machine.require_usable_account(settings.run_as)
        devices = gpus.detect(settings.gpus)
        self._settings = settings
        self._store = open_store(settings.store) if settings.store else None
        self._stopping = False
        self._closed = threading.Event()
        self._registration = 0
        self._ignored_epoch: int | None = None
        self._changed: set[ContainerKey] = set()
        self._new_reads: list[tuple[str, ReadOrder | ListOrder]] = []
        with ExitStack() as stack:
            self._work_dir = stack.enter_context(closing(WorkDir(settings.work_dir)))
            identity, path = self._work_dir.identity, self._work_dir.path.resolve()
            apptainer = image_runtime.detect(settings.run_as, path) if settings.images else None
            self.node = machine.describe(settings, identity.instance, len(devices), images=bool(apptainer))
            self.session = self._work_dir.session
            cgroup = parent_cgroup.parent_for_containers(settings.cgroup_parent) if settings.cgroups else None
            self._loop = stack.enter_context(closing(EventLoop()))
            blobs = BlobCache(self._work_dir.blobs, partial(download, link, self._store))
            self._cache = cache = stack.enter_context(closing(NodeCache(self._work_dir, blobs, settings.cache_bytes)))
            self._launch_builder = LaunchBuilder(settings, self.node.name, devices, cgroup, cache, apptainer)
            self._saver = saver = stack.enter_context(
                closing(ResultSaver(self._store, self._work_dir, link, self._loop))
            )
            self.map_outputs = MapOutputs(self._work_dir)
            runtime = ProcessRuntime(
                self._work_dir, self._launch_builder, cache, saver, self.map_outputs, self._loop, self._changed.add
            )
            self._runtime = stack.enter_context(closing(runtime))
            self._reconciler = Reconciler(runtime, monotonic_ms, identity.cluster_id, identity.epoch)
            self._reads = stack.enter_context(
                closing(ReadHandler(link, self._work_dir, self._loop, settings.keep_output_ms))
            )
            self._heartbeater = Heartbeater(link, self.node, self.map_outputs.some_applications)
            self._resources = stack.pop_all()

    def run(self, stop_containers_on_exit: bool = False) -> None:
        """Run until `stop` is called. Raises any error from the leader that is not retried, such as a refused token."""
        reason = "Stopped, because the node's agent was shut down." if stop_containers_on_exit else None
        with self._resources:
            try:
                self._loop.in_background("orders", lambda: self._heartbeater.receive_orders(self._post_orders))
                self._loop.in_background("reports", self._heartbeater.send_reports)
                self._loop.in_background("disk-limits", self._runtime.disk.enforce_limits)
                self._loop.in_background("disk-space", self._runtime.disk.keep_free_space)
                self._loop.in_background("cache", self._cache.keep_within_limit)
                self._loop.in_background("sweep", self._sweep)
                self._saver.start(self._runtime.is_live, self._runtime.is_acknowledged, self._reconciler.report_again)
                self._serve()
            except ConflictError:
                # The leader has marked this node's containers as lost, so no order will come to stop them.
                if self._work_dir.identity.node == self.node.name:
                    reason = f"Stopped, because another agent now serves as {self.node.name}."
                raise
            finally:
                self._closed.set()
                self._heartbeater.close()
                if reason:
                    self._stop_containers(reason)

    def stop(self) -> None:
        """Make `run` return. Safe from any thread and from a signal handler."""
        self._stopping = True
        self._loop.post(lambda: None)

    def _serve(self) -> None:
        refresh_at = time.monotonic() + _REFRESH_SECONDS
        while not self._stopping:
            self._loop.run_once(max(0.0, refresh_at - time.monotonic()))
            if time.monotonic() >= refresh_at:
                self._runtime.refresh()
                refresh_at = time.monotonic() + _REFRESH_SECONDS
            if report := self._reconciler.step():
                self._heartbeater.report(self._saver.annotate(report), self._registration)
                self._runtime.reconciled = True
            self._reads.update(self._reconciler.unfinished(), self._changed)
            self._changed.clear()
            while self._new_reads:
                self._reads.begin(*self._new_reads.pop(0))

    def _post_orders(self, received: ReceivedOrders) -> None:
        self._loop.post(lambda: self._receive(received))

    def _receive(self, received: ReceivedOrders) -> None:
        orders = received.orders
        self._new_reads += ((orders.cluster_id, read) for read in orders.reads + orders.listings)
        for cleaning in orders.cleanings:
            self._loop.in_background("clean", partial(self._clean, orders.cluster_id, cleaning))
        if not self._reconciler.receive(orders):
            newest = self._work_dir.identity.epoch
            if orders.epoch < newest and orders.epoch != self._ignored_epoch:
                self._ignored_epoch = orders.epoch
                log.warning(
                    "Ignoring a leader of epoch %d, having seen epoch %d. If the log was put back from a backup, "
                    "stop the servers and run `clew restore`.",
                    orders.epoch,
                    newest,
                )
            return
        if containers := self.map_outputs.release(orders.ended):
            self._loop.in_background("shuffle", partial(self._runtime.retained.remove_map_outputs, containers))
        if orders.time is not None:
            self._launch_builder.leader_clock.observe(orders.time, time.time_ns() // 1_000_000)
        if orders.containers is not None:
            self._work_dir.save_leader(self.node.name, orders.cluster_id, orders.epoch)
            self._launch_builder.server_env = received.server_env
            if received.registration != self._registration:
                self._registration = received.registration
                self._reconciler.report_again()

    def _clean(self, cluster_id: str, order: CleanOrder) -> None:
        try:
            freed = self._runtime.retained.remove_application(cluster_id, order.application_id, order.digests)
        except OSError as error:
            result = ReadResult(error=f"Could not remove the files: {error}.")
        else:
            log.info("Removed the files of %s, as the leader ordered.", order.application_id)
            result = ReadResult(freed_bytes=freed)
        self._reads.send_answer(order.read_id, result)

    def _sweep(self) -> None:
        keep_seconds = self._settings.keep_output_ms / 1000
        offset = time.time() - time.monotonic()
        while not self._closed.wait(min(max(keep_seconds / 10, _REFRESH_SECONDS), _MAX_SWEEP_INTERVAL_SECONDS)):
            now = time.time()
            before, offset = offset, now - time.monotonic()
            if abs(offset - before) > _CLOCK_STEP_SECONDS:
                continue  # The clock has stepped, and may step back.
            try:
                self._runtime.retained.expire(now - keep_seconds)
            except OSError as error:
                log.warning("Could not remove old output: %s", error)

    def _stop_containers(self, reason: str) -> None:
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while live := [key for key, status in self._runtime.statuses().items() if status.exit_status is None]:
            if time.monotonic() > deadline:
                log.warning("Exiting while %s are still being stopped.", ", ".join(key.container_id for key in live))
                return
            for key in live:
                self._runtime.abort(key, reason, EXIT_GRACE_MS)
            try:
                self._loop.run_once(0.1)
            except Exception as error:  # The server may be stopping too. That must not leave containers running.
                log.debug("While stopping: %s", error)
