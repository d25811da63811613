"""A process that forks supervisors, so that no launch waits for Python to start.

It never reads a launch spec itself, so a new supervisor has no secrets in its memory. Each supervisor runs the
containers that the agent sends it, one after another, until the agent closes its socket.

A running agent starts it by the name `supervision.fork_server.serve`, and does so again if it dies. By then Clew may
have been upgraded, so that name and the encoding of `LaunchSpec` must stay compatible with older agents.
"""

import gc
import os
import signal
import socket
import traceback
from collections.abc import Iterator
from typing import NoReturn

import msgspec

from .messages import ContainerPaths, LaunchSpec
from .supervisor import Supervisor, become_supervisor

_specs = msgspec.msgpack.Decoder(LaunchSpec)


def serve() -> None:
    """Standard input is a socket to the agent. Each message passes the socket of a new supervisor."""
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
            _supervise(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(descriptors: list[int]) -> NoReturn:
    try:
        # Close the agent's stderr, since whoever reads it waits until its last writer has closed it.
        os.dup2(1, 2)
        process = become_supervisor()
        for source, request_fd, notify_fd in _launches(descriptors):
            with open(source, "rb", buffering=0) as file:
                spec = _specs.decode(file.read())
            log = os.open(ContainerPaths(spec.root).supervisor_log, os.O_WRONLY)
            os.dup2(log, 2)
            os.close(log)
            if not Supervisor(spec, process, request_fd, notify_fd).run():
                break
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _launches(descriptors: list[int]) -> Iterator[list[int]]:
    """For each launch, a socket with its spec, and its two FIFOs. An agent of 0.1.0 sends those to the fork server."""
    if len(descriptors) > 1:
        yield descriptors
        return
    agent = socket.socket(fileno=descriptors[0])
    # A container must not be able to take the launches that follow its own.
    agent.set_inheritable(False)
    while launch := socket.recv_fds(agent, 1, 3)[1]:
        yield launch
