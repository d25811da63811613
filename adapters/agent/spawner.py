"""Hands each launch to a supervisor: one that has just finished a container of the same user, or else a new one.

New ones come from the fork server (`supervision/fork_server.py`), and one is always ready. A supervisor's memory keeps
the secrets of its earlier containers, so it never serves a second user.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from clew.adapters.agent.supervision.messages import ContainerPaths, LaunchSpec

REUSE_SECONDS = 1.0
"""A supervisor can be reused for about this long after a launch. Longer containers would gain nothing from it."""
_BOOT = "import sys; sys.path += sys.argv[1:]; from supervision.fork_server import serve; serve()"
_TIMEOUT_SECONDS = 30


class _Recent(NamedTuple):
    supervisor: socket.socket
    owner: Hashable
    launched: float


class Spawner:
    def __init__(self) -> None:
        self._recent: dict[str, _Recent] = {}
        """The supervisors of recent launches, by their containers' directories."""
        self._ended: dict[str, None] = {}
        """The directories of those whose containers have ended, oldest first."""
        self._start_server()
        self._spare: socket.socket | None = self._fork()

    def spawn(self, spec: LaunchSpec, owner: Hashable) -> int:
        """Have a supervisor run a container whose directory exists. Returns the reading end of its notify FIFO."""
        paths = ContainerPaths(spec.root)
        with ExitStack() as stack:
            os.close(os.open(paths.supervisor_log, os.O_WRONLY | os.O_CREAT, 0o600))
            # The supervisor's ends are open from here on, so it counts as alive even before it has received them.
            fifos = []
            for path in (paths.request_fifo, paths.notify_fifo):
                os.mkfifo(path, 0o600)
                fifos.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
                stack.callback(os.close, fifos[-1])
            ours, theirs = map(stack.enter_context, socket.socketpair())
            notify_fd = open_notify_fifo(paths)
            try:
                supervisor = self._send([theirs.fileno(), *fifos], owner)
                self._recent[spec.root] = _Recent(supervisor, owner, time.monotonic())
                theirs.close()
                ours.settimeout(_TIMEOUT_SECONDS)
                ours.sendall(msgspec.msgpack.encode(spec))
            except BaseException:
                os.close(notify_fd)
                raise
            return notify_fd

    def container_ended(self, paths: ContainerPaths, *, reusable: bool) -> None:
        if paths.root in self._recent:
            if reusable:
                self._ended[paths.root] = None
            else:
                self._recent.pop(paths.root).supervisor.close()

    def refresh(self) -> None:
        """Let the supervisors of older launches exit with their containers, and replace the spare if it was used."""
        oldest = time.monotonic() - REUSE_SECONDS
        for root in [root for root, each in self._recent.items() if each.launched < oldest]:
            self._ended.pop(root, None)
            self._recent.pop(root).supervisor.close()
        with suppress(OSError):
            self._spare = self._spare or self._fork()

    def close(self) -> None:
        """Each supervisor still runs the container that it was sent."""
        for each in (self._socket, self._spare, *(each.supervisor for each in self._recent.values())):
            if each:
                each.close()
        try:
            self._server.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()

    def _send(self, descriptors: list[int], owner: Hashable) -> socket.socket:
        while supervisor := self._take_idle(owner):
            try:
                socket.send_fds(supervisor, [b"."], descriptors)
                return supervisor
            except ConnectionError:  # It was killed while it waited.
                supervisor.close()
        supervisor = self._fork()
        socket.send_fds(supervisor, [b"."], descriptors)
        return supervisor

    def _take_idle(self, owner: Hashable) -> socket.socket | None:
        for root in self._ended:
            if self._recent[root].owner == owner:
                del self._ended[root]
                return self._recent.pop(root).supervisor
        spare, self._spare = self._spare, None
        return spare

    def _fork(self) -> socket.socket:
        """The socket of a new supervisor. It can be written to before the supervisor has started."""
        if self._server.poll() is not None:
            self._socket.close()
            self._start_server()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
        return ours

    def _start_server(self) -> None:
        libraries = dict.fromkeys(str(Path(module.__path__[0]).parent) for module in (msgspec, psutil))
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_TIMEOUT_SECONDS)
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(Path(__file__).parent), *libraries],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                # The agent's environment may hold its token. Python itself may need this one variable.
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )


def open_notify_fifo(paths: ContainerPaths) -> int:
    return os.open(paths.notify_fifo, os.O_RDONLY | os.O_NONBLOCK)
