"""The protocol between an agent and a supervisor: its messages, and the files that carry them.

A supervisor outlives the agent that started it, so the two may be of different releases. File names, tags and encoded
field names must therefore never change, and a new field needs a default.
"""

import errno
import os
import time
import zlib

import msgspec
from msgspec import Struct, field

COULD_NOT_START = 125
NOT_EXECUTABLE = 126
NOT_FOUND = 127
DISK_ERRORS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO})

_MAX_DIAGNOSTICS = 3000
_STATE_FILE_BYTES = 4096


class ContainerPaths:
    """The paths in a container's directory. The container owns `work`, and can replace nothing else."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.work = f"{root}/work"
        self.status = f"{root}/status.json"
        self.record = f"{root}/launch.json"
        self.state = f"{root}/progress"
        self.supervisor_log = f"{root}/supervisor.log"
        self.shuffle_secret = f"{root}/shuffle"
        # These are FIFOs, so that a restarted agent can reopen them. The supervisor reads lines of JSON from the first.
        # It writes a byte to the second when its state changes, and end of file there means that it has exited, with no
        # need to trust a process id.
        self.request_fifo = f"{root}/inbox"
        self.notify_fifo = f"{root}/bell"

    def output(self, stream: str) -> str:
        return f"{self.root}/{stream}"


class SignalRequest(Struct, frozen=True):
    """Send the container a signal, unless it has had one for this warning or a later one."""

    warning: int
    name: str
    command_only: bool


class DesiredState(Struct, frozen=True, kw_only=True, tag="Directive"):
    """The size, warnings and stop request that the leader has ordered. Sending it twice does no harm.

    Its times are by this node's clock.
    """

    resource: dict[str, int]
    version: int
    force: bool = False
    preempt_at: int | None = None
    stop_grace_ms: int | None = None
    time_limit_at: int | None = None
    drain_at: int | None = None
    signal: SignalRequest | None = None
    kill_grace_ms: int | None = None
    """The grace that the job asked for. It replaces that of each stop that the node begins with TERM."""


class Abort(Struct, frozen=True, tag=True):
    """Stop the container without an order from the leader."""

    reason: str
    grace_ms: int
    status: str = "ABORTED"
    """The name of the `ExitStatus` to end with. A supervisor that 0.1.0 started always ends with ABORTED."""


class WatchOutput(Struct, frozen=True, tag="Watch"):
    """Notify the agent once, when the stream is longer than `offset`."""

    stream: str
    offset: int


SupervisorRequest = DesiredState | Abort | WatchOutput


class CacheEntry(Struct, frozen=True):
    """A place in the node's cache for one user's tree of files. See `cache_entries.py`."""

    path: str
    boot: str
    """Differs each time the machine starts."""


class CachedFile(Struct, frozen=True):
    """A shipped file in the node's cache, and how to put it in the working directory."""

    blob: str
    name: str
    unpack: bool
    executable: bool
    entry: CacheEntry | None = None
    """Where an archive is unpacked. Without it, each container unpacks its own."""


class ImageSpec(Struct, frozen=True, kw_only=True):
    """The image to run a container's command in. See `images.py`."""

    runtime: str
    """The path of Apptainer."""
    runtime_env: dict[str, str]
    transport: str
    location: str
    blob: str | None
    """The image's file in the node's cache, if it was shipped."""
    entry: CacheEntry
    mounts: tuple[str, ...]
    """What the command must see of the node, besides its own directories."""


class YarnResource(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A file that a YARN container's script puts in its directory. See `yarn_launch.py`."""

    name: str
    source: str
    """A path on the node, or a URL that Hadoop's client reads. Nothing in it is percent-encoded."""
    timestamp: int
    """Its modification time in epoch milliseconds, or 0 if the submitter did not give it."""
    unpacker: str
    """The program that unpacks it. Empty if it is only copied."""
    entry: CacheEntry | None = None
    """Where it is unpacked."""
    download: CacheEntry | None = None
    """Where a URL is downloaded."""

    @property
    def is_remote(self) -> bool:
        return not self.source.startswith("/")


class CgroupSpec(Struct, frozen=True, kw_only=True):
    """Where a container's cgroups go, and what they enforce besides its size."""

    paths: dict[str, str] = {}
    """The group for each controller to use. Controllers of one hierarchy share a path."""
    supervisors: tuple[str, ...] = ()
    """Groups for the supervisor itself to move to."""
    cpu_quota: bool = False
    max_processes: int = 0


class LaunchSpec(Struct, frozen=True, kw_only=True):
    """How to start a container. It holds secrets, so it travels by socket and is never stored."""

    root: str
    command: tuple[str, ...]
    user: str | None
    """The account to run as, if the agent can choose."""
    inherited_env: dict[str, str]
    """The agent's own variables, which the account's and `env` override."""
    env: dict[str, str]
    chdir: str | None
    files: tuple[CachedFile, ...] = field(name="shipments")
    mark: str
    cgroups: CgroupSpec = CgroupSpec()
    """An agent of 0.1.0 does not send this. Its containers' memory is then enforced by watching processes."""
    output: str | None = None
    """A file to which the output is also appended."""
    max_output_bytes: int
    desired: DesiredState = field(name="directive")
    image: ImageSpec | None = None
    resources: tuple[YarnResource, ...] = ()

    def cache_entries(self) -> list[CacheEntry]:
        entries = [file.entry for file in self.files] + [resource.entry for resource in self.resources]
        return [*filter(None, entries), *([self.image.entry] if self.image else [])]

    def loan(self, number: int) -> str:
        """A name for the container's copy of an archive, unique on the node. Resources are numbered after files."""
        return f"{self.mark}.{number}"


class ExitInfo(Struct, frozen=True):
    """Why a container ended. `status` is an exit code, or the name of an `ExitStatus`."""

    status: int | str
    diagnostics: str = ""
    node_fault: bool = False
    """The container could not start because of this node's setup, and not because of the submission."""


class StartError(Exception):
    def __init__(self, status: int | str, diagnostics: str, node_fault: bool = False) -> None:
        self.exit = exit_info(status, diagnostics, node_fault)


class SupervisorState(Struct, kw_only=True):
    """What a supervisor knows about its container. The agent reads it from the state file."""

    started: bool = False
    pid: int | None = None
    create_time: float = field(default=0.0, name="born")
    """When process `pid` was created, which tells it from a later process with the same id."""
    version: int = 0
    refused_version: int | None = None
    memory_mb: int = 0
    peak_memory_mb: int = 0
    exit: ExitInfo | None = field(default=None, name="ending")
    cpu_ms: int | None = None
    """The CPU time of all the container's processes so far. A supervisor that 0.1.0 started does not measure it."""
    start_clock_ms: int | None = None
    """What `monotonic_ms` read when the command started. 0.1.0 records neither this nor `run_ms`."""
    run_ms: int | None = None
    """From the command's start until its last process exited. Set with `exit`."""
    reusable: bool = False
    """Set with `exit` if the supervisor waits for another launch."""


def monotonic_ms() -> int:
    """The machine's monotonic clock. All its processes share it, and setting the date does not move it."""
    return time.monotonic_ns() // 1_000_000


def exit_info(status: int | str, diagnostics: str, node_fault: bool = False) -> ExitInfo:
    """An `ExitInfo` whose text is valid UTF-8 and fits in the state file."""
    text = diagnostics.encode(errors="replace")
    if len(text) > _MAX_DIAGNOSTICS:
        half = _MAX_DIAGNOSTICS // 2
        text = text[:half] + b" [... cut ...] " + text[-half:]
    return ExitInfo(status, text.decode(errors="ignore"), node_fault)


def write_state(paths: ContainerPaths, state: SupervisorState) -> None:
    """Overwrite one block in place, so that an exit status can be kept on a disk that has since filled up."""
    body = msgspec.msgpack.encode(state)
    block = zlib.crc32(body).to_bytes(4) + len(body).to_bytes(4) + body
    file = os.open(paths.state, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(file, block.ljust(_STATE_FILE_BYTES, b"\0"))
    finally:
        os.close(file)


def read_state(paths: ContainerPaths) -> SupervisorState | None:
    """None if the file is missing or half written."""
    try:
        with open(paths.state, "rb") as file:
            block = file.read()
    except OSError:
        return None
    body = block[8 : 8 + int.from_bytes(block[4:8])]
    if not body or zlib.crc32(body) != int.from_bytes(block[:4]):
        return None
    return msgspec.msgpack.decode(body, type=SupervisorState)
