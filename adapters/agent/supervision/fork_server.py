"""A process that forks a supervisor for each container, so that no launch waits for Python to start.

It never reads a launch spec itself, so a supervisor cannot inherit another container's secrets in its memory.

A running agent starts it by the name `supervision.fork_server.serve`, and does so again if it dies. By then Clew may
have been upgraded, so that name and the encoding of `LaunchSpec` must stay compatible with older agents.
"""

import gc
import os
import signal
import socket
import traceback
from typing import NoReturn

import msgspec

from .messages import ContainerPaths, LaunchSpec
from .supervisor import Supervisor

_specs = msgspec.msgpack.Decoder(LaunchSpec)


def serve() -> None:
    """Standard input is a socket to the agent. Each message passes a socket with a spec, and the two FIFOs."""
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Containers must not inherit what `nohup` or a shell's `&` did to the agent.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while descriptors := socket.recv_fds(agent, 1, 3)[1]:
        if os.fork() == 0:
            agent.close()
            _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(source: int, request_fd: int, notify_fd: int) -> NoReturn:
    try:
        os.setsid()
        with open(source, "rb") as file:
            spec = _specs.decode(file.read())
        # Close the agent's stderr, since whoever reads it waits until its last writer has closed it.
        log = os.open(ContainerPaths(spec.root).supervisor_log, os.O_WRONLY)
        os.dup2(log, 2)
        os.close(log)
        Supervisor(spec, request_fd, notify_fd).run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
