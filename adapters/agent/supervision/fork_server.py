"""A process that forks a supervisor for each container, so that none waits for Python to start.

It never reads a job, so no container's secrets are in the memory that the next one inherits.
"""

import gc
import os
import signal
import socket
import traceback
from typing import NoReturn

import msgspec

from .messages import Job, Layout
from .supervisor import Supervisor

_jobs = msgspec.msgpack.Decoder(Job)


def serve() -> None:
    """Standard input is a socket to the agent. Each message brings a job's socket, inbox and bell."""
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


def _supervise(source: int, inbox: int, bell: int) -> NoReturn:
    try:
        os.setsid()
        with open(source, "rb") as file:
            job = _jobs.decode(file.read())
        # Let go of the agent's stderr: whoever reads that waits for its last writer.
        log = os.open(Layout(job.root).supervisor_log, os.O_WRONLY)
        os.dup2(log, 2)
        os.close(log)
        Supervisor(job, inbox, bell).run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
