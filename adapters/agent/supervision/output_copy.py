"""`--output`: also append a container's output to a file that its submitter named.

A `tee` process for each stream does it, as the job's user and inside its cgroups. So the file is subject to that user's
permissions and quota, and a disk that hangs stalls the job and not its supervisor.
"""

import os
import shutil
import signal

_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def copy_output_to(path: str, env: dict[str, str]) -> None:
    """Redirect this process's stdout and stderr. Runs in the supervisor's child, just before exec. Raises OSError."""
    if not (tee := shutil.which("tee", path=os.defpath)):
        raise OSError("the node has no tee program")
    path = os.path.join(os.getcwd(), path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY, 0o666))
    for stream in (1, 2):
        source, sink = os.pipe()
        # Forked twice, so that the command has no child that it did not start.
        if (parent := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _become_tee(tee, path, source, stream, env)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(parent, 0)[1]:
            raise OSError("tee could not be started")
        os.dup2(sink, stream)
        os.close(source)
        os.close(sink)


def _become_tee(tee: str, path: str, source: int, stream: int, env: dict[str, str]) -> None:
    # It must outlast the command, and so it ignores the signals that warn or stop that. It exits at the end of input.
    for number in _CATCHABLE:
        signal.signal(number, signal.SIG_IGN)
    os.dup2(source, 0)
    os.dup2(stream, 1)
    os.execve(tee, ["tee", "-a", path], env)
