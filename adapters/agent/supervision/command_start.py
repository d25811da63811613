"""Starts a container's command, while its supervisor stays free to kill a child that hangs before exec.

In general the supervisor forks, and the child prepares (`container_exec.py`). Copying a Python process takes several
times the CPU time of a short command, so a command that needs no preparation is started with vfork, which copies
nothing. No Python can run in such a child, so it inherits its cgroups from a thread that has joined them.
"""

import os
import pwd
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from .container_cgroups import ContainerCgroups
from .container_exec import CLOCK_BYTES, EXECUTING, exec_container, start_failure
from .messages import ContainerPaths, ExitInfo, LaunchSpec, monotonic_ms


class CommandStart:
    def __init__(
        self,
        spec: LaunchSpec,
        account: pwd.struct_passwd | None,
        cgroups: ContainerCgroups,
        output: Sequence[int],
        private: Sequence[int],
    ) -> None:
        """`output` becomes the command's stdout and stderr. The child closes the `private` descriptors."""
        self._spec, self._account, self._cgroups, self._output, self._private = spec, account, cgroups, output, private
        self.pipe = -1
        """Call `read` when this is readable."""
        self.pid: int | None = None
        self.clock_ms: int | None = None
        """When the command was executed, if it was."""
        self.failure: ExitInfo | None = None
        self._received = b""
        self._thread: threading.Thread | None = None
        prepares = account or spec.files or spec.resources or spec.image or spec.output
        if prepares or sys.platform != "linux" or not cgroups.admit_a_thread():
            self._fork()
        else:
            self._start_thread()

    @property
    def awaits_pid(self) -> bool:
        """While this is true, no child may be reaped."""
        return self._thread is not None

    def read(self) -> bool:
        """Returns True when the start is over."""
        if text := os.read(self.pipe, 4096):
            self._received += text
            return False
        os.close(self.pipe)
        if self._thread:
            self._thread.join()
            self._thread = None
            return self.pid is not None or not self._fork_to_explain()
        failure = self._received
        if failure.startswith(EXECUTING):
            clock, failure = failure[1 : 1 + CLOCK_BYTES], failure[1 + CLOCK_BYTES :]
            self.clock_ms = None if failure else int.from_bytes(clock)
        if failure:
            self.failure = msgspec.msgpack.decode(failure, type=ExitInfo)
        return True

    def _start_thread(self) -> None:
        self.pipe, done = os.pipe()
        self._thread = threading.Thread(target=self._vfork, args=[done])
        try:
            self._thread.start()
        except RuntimeError:  # The node has too many threads.
            self._thread = None
            os.close(self.pipe)
            os.close(done)
            self._fork()

    def _vfork(self, done: int) -> None:
        spec, work = self._spec, ContainerPaths(self._spec.root).work
        try:
            with suppress(OSError, ValueError), self._cgroups.holding_this_thread():
                clock_ms = monotonic_ms()
                child = subprocess.Popen(
                    spec.command,
                    env=spec.inherited_env | spec.env,
                    cwd=os.path.join(work, spec.chdir) if spec.chdir else work,
                    stdout=self._output[0],
                    stderr=self._output[1],
                    start_new_session=True,
                )
                self.pid, self.clock_ms = child.pid, clock_ms
                child.returncode = 0  # Or `subprocess` would reap it, and take its status from the supervisor.
        finally:
            os.close(done)

    def _fork_to_explain(self) -> bool:
        """A failed vfork has not run the command. A forked child meets the same failure, and can say what it is."""
        try:
            self._fork()
        except OSError as error:
            self.failure = start_failure(error, "prepare the container", node_fault=True)
        return self.failure is None

    def _fork(self) -> None:
        self.pipe, exec_pipe = os.pipe()
        # With the supervisor's handler, the child would catch a TERM that should stop it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            self.pid = os.fork()
            if self.pid == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        if self.pid == 0:
            for descriptor in self._private:
                os.close(descriptor)
            os.dup2(self._output[0], 1)
            os.dup2(self._output[1], 2)
            exec_container(self._spec, self._account, self._cgroups, exec_pipe)
        os.close(exec_pipe)
