"""`Supervisor` runs one container, from its start until its last process has exited."""

import ctypes
import math
import os
import pwd
import resource
import select
import signal
import sys
import time
from contextlib import suppress

import msgspec
import psutil

from .archive_returns import return_archives
from .cgroup import Cgroup
from .command_start import CommandStart
from .container_cgroups import ContainerCgroups
from .container_exec import other_account, start_failure
from .cpu_time import CpuMeter
from .images import inside_image
from .memory import memory_used
from .messages import (
    Abort,
    ContainerPaths,
    DesiredState,
    ExitInfo,
    LaunchSpec,
    SupervisorRequest,
    SupervisorState,
    WatchOutput,
    exit_info,
    monotonic_ms,
    write_state,
)
from .output_capture import OutputCapture
from .processes import LISTS_CHILDREN, descendants, find_container_processes, read_stat, send_signal
from .warning_signals import WarningSignals

LEFTOVER_GRACE_MS = 2000
_SHUTDOWN_GRACE_MS = 25_000
"""Less than TimeoutStopSec in clew-containers.service, so that the end can be recorded."""
_MIB = 2**20
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_SAMPLE_SECONDS = 0.2
_SAMPLING_SHARE = 0.02
"""The most of one CPU that measuring may take. Large process trees are measured less often."""
_RECHECK_SECONDS = 0.05
_ANNOUNCE_SECONDS = 0.02
"""How long the agent's notice of a start waits. A command that ends sooner needs only one notice, and one report."""
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_requests = msgspec.json.Decoder(SupervisorRequest)


class SupervisorProcess(msgspec.Struct):
    """What a supervisor's process keeps from one container to the next."""

    child_exits: int
    """A pipe that becomes readable when a child exits."""
    is_subreaper: bool
    """A subreaper inherits every orphan, so no daemon can leave its tree."""
    cgroups: tuple[str, ...] = ()
    """The groups that it has moved to."""


def become_supervisor() -> SupervisorProcess:
    os.setsid()
    child_exits, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    return SupervisorProcess(child_exits, _prctl is not None and _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class Supervisor:
    def __init__(self, spec: LaunchSpec, process: SupervisorProcess, request_fd: int, notify_fd: int) -> None:
        self._spec = spec
        self._process = process
        self._paths = ContainerPaths(spec.root)
        self._request_fd = request_fd
        self._notify_fd = notify_fd
        self._partial_request = b""
        self._state = SupervisorState(version=spec.desired.version, cpu_ms=0)
        self._cpu = CpuMeter()
        self._resource = spec.desired.resource
        self._desired = spec.desired
        self._warnings = WarningSignals()
        self._warnings.request(spec.desired.signal)
        self._status = b""
        self._account: pwd.struct_passwd | None = None
        self._cgroups = ContainerCgroups(spec.cgroups, _log_dropped_controller)
        self._captures: dict[str, OutputCapture] = {}
        self._watches: dict[str, int] = {}
        self._start: CommandStart | None = None
        """Set until the command has been executed, or has failed to be."""
        self._known_processes: list[psutil.Process] = []
        self._exit_code: int | None = None
        self._exit_override: ExitInfo | None = None
        """The exit to report instead of the command's exit code, such as a kill for memory."""
        self._kill_at = math.inf
        self._announced_kill_at: int | None = None
        """The same time by the wall clock, for the status file."""
        self._sample_at = time.monotonic() + _RECHECK_SECONDS
        self._announce_at = math.inf
        self._was_over = False
        self._terminated = False
        self._subreaper = process.is_subreaper

    def run(self) -> bool:
        """Returns whether this process may run another container, as its last state tells the agent."""
        try:
            self._prepare()
            signal.signal(signal.SIGTERM, self._on_term)
            output, private = [each.sink for each in self._captures.values()], [self._request_fd, self._notify_fd]
            self._start = CommandStart(self._spec, self._account, self._cgroups, output, private)
            if not self._start.awaits_pid:
                self._note_child(self._start)
        except Exception as error:
            self._exit_override = start_failure(error, "prepare the container", node_fault=True)
        else:
            self._monitor(self._process.child_exits)
        if self._state.start_clock_ms is not None:
            self._state.run_ms = monotonic_ms() - self._state.start_clock_ms
        self._state.memory_mb = 0
        self._state.exit = self._exit_info()
        self._cgroups.remove()
        return_archives(self._spec, self._account)
        self._state.reusable = self._state.started and not self._terminated
        self._publish()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for capture in self._captures.values():
            capture.close()
        os.close(self._request_fd)
        os.close(self._notify_fd)
        return self._state.reusable and not self._terminated

    def _prepare(self) -> None:
        # The directory is the record that this container was launched. It must survive a power cut.
        containers = os.open(os.path.dirname(self._paths.root), os.O_RDONLY)
        os.fsync(containers)
        os.close(containers)
        self._account = other_account(self._spec.user)
        os.mkdir(self._paths.work, 0o700)
        self._chown(self._paths.work)
        for stream in ("stdout", "stderr"):
            self._captures[stream] = OutputCapture(self._paths.output(stream), self._spec.max_output_bytes)
            # Opening /dev/stdout checks the owner of the pipe.
            with suppress(OSError):
                self._chown(self._captures[stream].sink)
        self._write_status()
        try:
            if self._process.cgroups != self._spec.cgroups.supervisors:
                for path in self._spec.cgroups.supervisors:
                    Cgroup.at(path).join()
                self._process.cgroups = self._spec.cgroups.supervisors
        except OSError as error:
            print(f"The supervisor stays in the agent's cgroup: {error}", file=sys.stderr)
        self._cgroups.create(self._limit_mb * _MIB, self._resource.get("vcores", 0))

    def _note_child(self, start: CommandStart) -> None:
        if start.pid is not None and self._state.pid is None:
            self._known_processes = [psutil.Process(start.pid)]
            self._state.pid, self._state.create_time = start.pid, self._known_processes[0].create_time()

    def _monitor(self, child_exits: int) -> None:
        while (self._start and self._start.awaits_pid) or self._reap() or self._start:
            if self._terminated:
                self._stop(self._grace_or(_SHUTDOWN_GRACE_MS))
            now = time.monotonic()
            if now >= self._kill_at:
                # Repeat the kill, since a process may fork between being found and being killed.
                send_signal(self._processes(), signal.SIGKILL)
                # Not before the kill, or the command could exit on a failed fork with a status of its own.
                self._cgroups.forbid_forks()
                self._kill_at = now + _RECHECK_SECONDS
            if now >= self._announce_at:
                self._notify()
            if now >= self._sample_at:
                self._sample()
                self._check_directory()
                self._warn()
            captures = [capture for capture in self._captures.values() if capture.open]
            sources = [child_exits, self._request_fd, *(capture.source for capture in captures)]
            if self._start:
                sources.append(self._start.pipe)
            timeout = max(0.0, min(self._kill_at, self._sample_at, self._announce_at) - time.monotonic())
            ready, _, _ = select.select(sources, [], [], timeout)
            if child_exits in ready:
                os.read(child_exits, 4096)
            if self._start and self._start.pipe in ready:
                self._follow_start(self._start)
            for capture in captures:
                if capture.source in ready:
                    capture.copy()
            if self._request_fd in ready:
                self._read_requests()
            for stream, offset in list(self._watches.items()):
                if self._captures[stream].size > offset:
                    del self._watches[stream]
                    self._notify()
        self._check_kernel_kill()
        self._note_cpu(max(self._cpu.milliseconds({}), self._cgroups.cpu_ms() or 0))
        for capture in self._captures.values():
            capture.drain()

    def _on_term(self, *_: object) -> None:
        self._terminated = True
        if self._exit_code is None:
            reason = (
                "Stopped, because the container's supervisor received TERM. "
                "The node is shutting down, or a process sent it, as `kill $PPID` does."
            )
            self._exit_override = self._exit_override or ExitInfo("ABORTED", reason)

    def _follow_start(self, start: CommandStart) -> None:
        is_over, was_unknown = start.read(), self._state.pid is None
        self._note_child(start)
        if was_unknown and self._kill_at < math.inf:
            # The stop may have begun before there was a child to signal.
            send_signal(self._known_processes, signal.SIGTERM)
        if not is_over:
            return
        self._start = None
        for capture in self._captures.values():
            os.close(capture.sink)
        self._exit_override = start.failure or self._exit_override
        if start.clock_ms is not None:
            self._state.started, self._state.start_clock_ms = True, start.clock_ms
            self._save()
            self._announce_at = time.monotonic() + _ANNOUNCE_SECONDS

    def _reap(self) -> bool:
        """Reap exited children. Returns True while any process of the container remains."""
        try:
            while (exited := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = exited
                self._note_peak(usage.ru_maxrss)
                self._cpu.note_reaped(pid)
                if pid == self._state.pid and self._exit_code is None:
                    self._exit_code = os.waitstatus_to_exitcode(status)
            remains = True
        except ChildProcessError:
            remains = not self._subreaper and bool(self._processes())
        if remains and self._exit_code is not None and self._kill_at == math.inf:
            self._stop(self._grace_or(LEFTOVER_GRACE_MS))
        return remains

    def _processes(self) -> list[psutil.Process]:
        if self._subreaper:
            return psutil.Process().children(recursive=True)
        # Until the child has exec'd, it may still share this process's session.
        if self._start is None:
            self._known_processes = find_container_processes(self._spec.mark, self._known_processes)
        return self._known_processes

    def _pids(self) -> list[int]:
        """Quicker than `_processes`, but may miss a process while another exits."""
        if self._subreaper and LISTS_CHILDREN:
            return descendants(os.getpid())
        return [process.pid for process in self._processes()]

    def _stop(self, grace_ms: int) -> None:
        """Send TERM, once, and set the time of KILL. A later call can only bring that forward."""
        kill_at = time.monotonic() + grace_ms / 1000
        if grace_ms and kill_at < self._kill_at:
            self._announced_kill_at = time.time_ns() // 1_000_000 + grace_ms
            self._update_status()
            if self._kill_at == math.inf:
                processes = self._processes()
                own, _ = self._own([each.pid for each in processes])
                send_signal([each for each in processes if each.pid in own] or processes, signal.SIGTERM)
                send_signal(processes, signal.SIGCONT)
        self._kill_at = min(self._kill_at, kill_at)

    def _grace_or(self, default_ms: int) -> int:
        return default_ms if self._desired.kill_grace_ms is None else self._desired.kill_grace_ms

    def _warn(self) -> None:
        # Until the child has exec'd, the handlers that it has are this program's.
        if self._warnings.pending and self._state.started and self._warnings.targets(*self._own(self._pids())):
            processes = self._processes()
            own, command = self._own([each.pid for each in processes])
            self._warnings.deliver([each for each in processes if each.pid in own], command)

    def _own(self, pids: list[int]) -> tuple[set[int], int | None]:
        """Which of these processes are the job's own and not an image runtime's, and which runs the command."""
        if self._spec.image and self._state.pid:
            return inside_image(pids, self._state.pid)
        return set(pids), self._state.pid

    def _read_requests(self) -> None:
        *lines, self._partial_request = (self._partial_request + os.read(self._request_fd, 2**16)).split(b"\n")
        for line in lines:
            match _requests.decode(line):
                case WatchOutput(stream, offset):
                    self._watches[stream] = min(offset, self._watches.get(stream, offset))
                case Abort(reason, grace_ms, status):
                    if self._exit_code is None:
                        self._exit_override = self._exit_override or exit_info(status, reason)
                    self._stop(grace_ms and self._grace_or(grace_ms))
                case DesiredState() as desired:
                    self._apply(desired)

    def _apply(self, desired: DesiredState) -> None:
        self._desired = desired
        refused = desired.version == self._state.refused_version and not desired.force
        if desired.version > self._state.version and not refused:
            self._resize(desired)
        # The file first, so that a signal handler finds the cause in it.
        self._update_status()
        self._warnings.request(desired.signal)
        self._warn()
        if desired.stop_grace_ms is not None:
            self._stop(desired.stop_grace_ms)
        self._publish()

    def _resize(self, desired: DesiredState) -> None:
        limit_mb = desired.resource["memory_mb"]
        used_mb = self._measure()
        fits = limit_mb >= min(used_mb, self._limit_mb)
        if fits and limit_mb != self._limit_mb:
            fits = self._cgroups.resize_memory(limit_mb * _MIB)
        if not fits and not desired.force:
            self._state.refused_version = desired.version
            return
        self._resource = desired.resource
        self._cgroups.resize_cpu(self._resource.get("vcores", 0))
        self._state.version, self._state.refused_version = desired.version, None
        if not fits:
            # The kernel also counts its own memory for the container, such as pipes and page tables.
            used = f"{used_mb:,} MiB" if used_mb > limit_mb else "too much"
            self._kill_for_memory(f"used {used} when its limit was lowered by force to {limit_mb:,} MiB")

    @property
    def _limit_mb(self) -> int:
        return self._resource["memory_mb"]

    def _measure(self) -> int:
        """Update the figures for CPU time and memory. Returns the memory in MiB."""
        cpu_ms, used = self._cgroups.cpu_ms(), self._cgroups.memory_used()
        if cpu_ms is None or used is None:
            processes = {pid: read_stat(pid) for pid in self._pids()}
            cpu_ms = self._cpu.milliseconds(processes) if cpu_ms is None else cpu_ms
            used = memory_used(processes) if used is None else used
        self._note_cpu(cpu_ms)
        self._state.memory_mb = math.ceil(used / _MIB)
        return self._state.memory_mb

    def _note_cpu(self, cpu_ms: int) -> None:
        # A sample can miss a process that is exiting, and the figure must never fall.
        self._state.cpu_ms = max(self._state.cpu_ms or 0, cpu_ms)

    def _sample(self) -> None:
        began, before = time.process_time(), (self._state.memory_mb, self._state.cpu_ms)
        used_mb = self._measure()
        pause = max(_SAMPLE_SECONDS, (time.process_time() - began) / _SAMPLING_SHARE)
        watched = "memory" not in self._cgroups.controllers
        over = watched and self._state.started and used_mb > self._limit_mb
        if over and not self._was_over:
            # Shared pages can count twice if a process exits during the measurement, so look again.
            pause = _RECHECK_SECONDS
        else:
            self._state.peak_memory_mb = max(self._state.peak_memory_mb, used_mb)
            if over:
                self._kill_for_memory(f"used {used_mb:,} MiB, and its limit is {self._limit_mb:,} MiB")
        self._was_over = over
        self._check_kernel_kill()
        self._sample_at = time.monotonic() + pause
        if (used_mb, self._state.cpu_ms) != before:
            self._save()

    def _check_directory(self) -> None:
        """No agent can reach a container whose directory is gone, so nothing else would ever stop it."""
        if os.fstat(self._request_fd).st_nlink == 0 and not os.path.exists(self._paths.request_fifo):
            reason = "The container's directory was removed from the node while it ran."
            self._exit_override = self._exit_override or ExitInfo("ABORTED", reason)
            self._stop(0)

    def _note_peak(self, maxrss: int) -> None:
        """Count an exited process's peak RSS, which sampling can miss. A forked child starts at this process's size."""
        if maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 2:
            # Peak RSS includes mapped files, which the limit does not.
            peak_mb = min(maxrss * _MAXRSS_UNIT // _MIB, self._limit_mb)
            self._state.peak_memory_mb = max(self._state.peak_memory_mb, peak_mb)

    def _check_kernel_kill(self) -> None:
        if self._cgroups.killed_at_limit():
            self._state.peak_memory_mb = max(self._state.peak_memory_mb, self._limit_mb)
            self._kill_for_memory(f"needed more than its limit of {self._limit_mb:,} MiB")

    def _kill_for_memory(self, what: str) -> None:
        reason = f"Killed for its use of memory: the container {what}. Ask for more with --memory."
        self._exit_override = self._exit_override or ExitInfo("KILLED_EXCEEDED_PMEM", reason)
        self._state.peak_memory_mb = max(self._state.peak_memory_mb, self._state.memory_mb)
        self._stop(0)

    def _exit_info(self) -> ExitInfo:
        if self._exit_override:
            return self._exit_override
        assert self._exit_code is not None
        status, notes = self._exit_code, []
        if status < 0:
            notes.append(f"The process was ended by signal {-status} ({signal.strsignal(-status)}).")
            status = 128 - status
        if self._cgroups.refused_forks():
            notes.append(
                "A process or thread could not be created, because the container or its node had too many. "
                f"The agent's --max-processes is {self._spec.cgroups.max_processes:,}."
            )
        for stream, capture in self._captures.items():
            if capture.write_error:
                notes.append(f"Its {stream} is cut at {capture.size:,} bytes: {capture.write_error}.")
        return ExitInfo(status, " ".join(notes))

    def _chown(self, file: str | int) -> None:
        if self._account:
            os.chown(file, self._account.pw_uid, self._account.pw_gid)

    def _write_status(self) -> None:
        status = msgspec.json.encode(
            {
                "resource": self._resource,
                "version": self._state.version,
                "preempt_at": self._desired.preempt_at,
                "time_limit_at": self._desired.time_limit_at,
                "drain_at": self._desired.drain_at,
                "kill_at": self._announced_kill_at,
            }
        )
        if status == self._status:
            return
        temporary = f"{self._paths.status}.new"
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(status + b"\n")
            self._chown(file.fileno())
        os.replace(temporary, self._paths.status)
        self._status = status

    def _update_status(self) -> None:
        try:
            self._write_status()
        except OSError as error:
            print(f"Could not rewrite {self._paths.status}: {error}", file=sys.stderr)

    def _save(self) -> None:
        try:
            write_state(self._paths, self._state)
        except OSError as error:
            print(f"Could not write {self._paths.state}: {error}", file=sys.stderr)

    def _publish(self) -> None:
        self._save()
        self._notify()

    def _notify(self) -> None:
        self._announce_at = math.inf
        # The pipe fills up only while no agent is listening.
        with suppress(BlockingIOError):
            os.write(self._notify_fd, b".")


def _log_dropped_controller(controller: str, error: OSError) -> None:
    print(f"Continuing without the {controller} cgroup controller: {error}", file=sys.stderr)
