"""`clew serve --publish`: runs a publisher in a child process for as long as the server leads.

A process shares no GIL with the deciding thread, and a publisher that hangs or crashes costs the server nothing. The
child sends its status and its log messages as lines of JSON, and exits when its standard input is closed.
"""

import asyncio
import json
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from clew.adapters.api_contract import timestamps
from clew.adapters.child_process import command_line
from clew.adapters.publisher.metrics import PublisherStatus, register_metrics
from clew.adapters.publisher.publisher import Publisher
from clew.adapters.publisher.settings import PublishSettings
from clew.adapters.server.server import Server
from clew.core.errors import ClewError

log = logging.getLogger("clew.adapters.publisher")

_POLL_EVERY = 0.1
_FIRST_RESTART, _LONGEST_RESTART = 2.0, 60.0


class PublisherProcess:
    def __init__(self, server: Server, log_url: str, settings: PublishSettings, caches: Path) -> None:
        self._server, self._status = server, PublisherStatus()
        self._awaited_position, self._awaited_since = 0, 0
        """A position that the leader had committed before the child had published it, and when that was seen."""
        self._command = command_line(child_main, log_url, msgspec.json.encode(settings).decode(), str(caches))
        register_metrics(server.metrics.registry, self._checked_status)

    async def run(self) -> None:
        """Runs until it is cancelled. A standby reports position 0 and no lag."""
        while True:
            while not self._server.leader:
                await asyncio.sleep(_POLL_EVERY)
            publishing = asyncio.create_task(self._keep_running())
            try:
                while leader := self._server.leader:
                    if self._awaited_position <= self._status.position:
                        self._awaited_position, self._awaited_since = leader.committed, timestamps.now()
                    await asyncio.sleep(_POLL_EVERY)
            finally:
                publishing.cancel()
                await asyncio.gather(publishing, return_exceptions=True)
                self._status, self._awaited_position = PublisherStatus(), 0

    def _checked_status(self) -> PublisherStatus:
        """A child that has ended or hangs cannot report that it has fallen behind."""
        position, behind_since = self._status
        if behind_since is None and position < self._awaited_position:
            behind_since = self._awaited_since
        return PublisherStatus(position, behind_since)

    async def _keep_running(self) -> None:
        delay = _FIRST_RESTART
        while True:
            before = self._status.position
            try:
                await self._run_child()
            except OSError as error:
                log.error("The publisher could not be started: %s.", error)
            delay = _FIRST_RESTART if self._status.position > before else min(2 * delay, _LONGEST_RESTART)
            log.warning("The publisher has stopped. It is started again in %.0f s.", delay)
            await asyncio.sleep(delay)

    async def _run_child(self) -> None:
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(*self._command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert child.stdout is not None
        try:
            async for line in child.stdout:
                match json.loads(line):
                    case {"level": level, "message": message}:
                        log.log(level, "%s", message)
                    case status:
                        self._status = PublisherStatus(*status)
        finally:
            # Killing is safe: the next publisher aborts the open transaction.
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send({"level": record.levelno, "message": self.format(record)[:4_000]})


def _send(message: object) -> None:
    os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


def child_main(log_url: str, settings: str, caches: str) -> None:
    def exit_with_parent() -> None:
        sys.stdin.buffer.read()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_ToParent()])
    try:
        Publisher(log_url, msgspec.json.decode(settings, type=PublishSettings), Path(caches), _send).run()
    except ClewError as error:
        log.error("%s", error)
    except Exception:
        log.exception("The publisher failed.")
    # Exit at once, or a Kafka client's threads could keep the process alive.
    os._exit(1)
