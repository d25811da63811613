"""Start supervisors, by sending launch specs to the fork server (`supervision/fork_server.py`)."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil

from clew.adapters.agent.supervision.messages import ContainerPaths, LaunchSpec

_BOOT = "import sys; sys.path += sys.argv[1:]; from supervision.fork_server import serve; serve()"
_TIMEOUT_SECONDS = 30


class Spawner:
    def __init__(self) -> None:
        self._start()

    def spawn(self, spec: LaunchSpec) -> int:
        """Start a supervisor in an existing container directory. Returns the reading end of its notify FIFO."""
        if self._server.poll() is not None:
            self._socket.close()
            self._start()
        paths = ContainerPaths(spec.root)
        with ExitStack() as stack:
            os.close(os.open(paths.supervisor_log, os.O_WRONLY | os.O_CREAT, 0o600))
            # The supervisor's ends are open from here on, so it counts as alive even before it is forked.
            fifos = []
            for path in (paths.request_fifo, paths.notify_fifo):
                os.mkfifo(path, 0o600)
                fifos.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
                stack.callback(os.close, fifos[-1])
            ours, theirs = map(stack.enter_context, socket.socketpair())
            notify_fd = open_notify_fifo(paths)
            try:
                socket.send_fds(self._socket, [b"."], [theirs.fileno(), *fifos])
                theirs.close()
                ours.settimeout(_TIMEOUT_SECONDS)
                ours.sendall(msgspec.msgpack.encode(spec))
            except BaseException:
                os.close(notify_fd)
                raise
            return notify_fd

    def close(self) -> None:
        """Stop the fork server, which first starts every supervisor that it was sent."""
        self._socket.close()
        try:
            self._server.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()

    def _start(self) -> None:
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
