"""The agent's end of the fork server."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil

from clew.adapters.agent.supervision.messages import Job, Layout

_BOOT = "import sys; sys.path += sys.argv[1:]; from supervision.fork_server import serve; serve()"
_PATIENCE_SECONDS = 30


class Spawner:
    def __init__(self) -> None:
        self._start()

    def spawn(self, job: Job) -> int:
        """Start a supervisor in a directory that exists. Gives the reading end of its bell."""
        if self._server.poll() is not None:
            self._socket.close()
            self._start()
        layout = Layout(job.root)
        with ExitStack() as stack:
            os.close(os.open(layout.supervisor_log, os.O_WRONLY | os.O_CREAT, 0o600))
            # The supervisor's ends are open from here on, so it counts as alive even before it is forked.
            pipes = []
            for path in (layout.inbox, layout.bell):
                os.mkfifo(path, 0o600)
                pipes.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
                stack.callback(os.close, pipes[-1])
            ours, theirs = map(stack.enter_context, socket.socketpair())
            bell = open_bell(layout)
            try:
                socket.send_fds(self._socket, [b"."], [theirs.fileno(), *pipes])
                theirs.close()
                ours.settimeout(_PATIENCE_SECONDS)
                ours.sendall(msgspec.msgpack.encode(job))
            except BaseException:
                os.close(bell)
                raise
            return bell

    def close(self) -> None:
        """The fork server ends once it has started all that it was sent."""
        self._socket.close()
        try:
            self._server.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()

    def _start(self) -> None:
        libraries = dict.fromkeys(str(Path(module.__path__[0]).parent) for module in (msgspec, psutil))
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE_SECONDS)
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


def open_bell(layout: Layout) -> int:
    return os.open(layout.bell, os.O_RDONLY | os.O_NONBLOCK)
