"""What an agent and a supervisor tell each other, and the files through which they do it."""

import errno
import os
import zlib

import msgspec
from msgspec import Struct

COULD_NOT_START = 125
NOT_EXECUTABLE = 126
NOT_FOUND = 127
DISK_ERRORS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO})

_MAX_DIAGNOSTICS = 3000
_PROGRESS_BYTES = 4096


class Layout:
    """A container's directory. The container owns `work`, and can replace nothing else."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.work = f"{root}/work"
        self.status = f"{root}/status.json"
        self.record = f"{root}/launch.json"
        self.progress = f"{root}/progress"
        self.supervisor_log = f"{root}/supervisor.log"
        # Two named pipes, so that a later agent can find them. The supervisor reads lines of JSON from `inbox`,
        # and writes a byte to `bell` when there is news. The end of `bell` is its death: no process id is involved.
        self.inbox = f"{root}/inbox"
        self.bell = f"{root}/bell"

    def output(self, stream: str) -> str:
        return f"{self.root}/{stream}"


class Directive(Struct, frozen=True, kw_only=True, tag=True):
    """All that the agent wants of a container. Repeating it does no harm."""

    resource: dict[str, int]
    version: int
    force: bool = False
    preempt_at: int | None = None
    stop_grace_ms: int | None = None


class Abort(Struct, frozen=True, tag=True):
    """Stop the container for a reason of the node's own."""

    reason: str
    grace_ms: int
    status: str = "ABORTED"
    """The name of the `ExitStatus` to end with. A supervisor that 0.1.0 started always ends with ABORTED."""


class Watch(Struct, frozen=True, tag=True):
    """Ring once when a stream is longer than `offset`."""

    stream: str
    offset: int


Request = Directive | Abort | Watch


class Shipment(Struct, frozen=True):
    """A cached blob, and what to make of it in the working directory."""

    blob: str
    name: str
    unpack: bool
    executable: bool


class CgroupPlan(Struct, frozen=True, kw_only=True):
    """Where a container's cgroups go, and what they enforce besides its size."""

    paths: dict[str, str] = {}
    """The group for each controller to use. Controllers of one hierarchy share a path."""
    supervisors: tuple[str, ...] = ()
    """Groups for the supervisor itself to move to."""
    cpu_quota: bool = False
    max_processes: int = 0


class Job(Struct, frozen=True, kw_only=True):
    """How to start a container. It holds secrets, so it travels by socket and is never stored."""

    root: str
    command: tuple[str, ...]
    user: str | None
    """The account to run as, if the agent can choose."""
    inherited_env: dict[str, str]
    """The agent's own variables, which the account's and `env` override."""
    env: dict[str, str]
    chdir: str | None
    shipments: tuple[Shipment, ...]
    mark: str
    cgroups: CgroupPlan
    max_output_bytes: int
    directive: Directive


class Ending(Struct, frozen=True):
    """Why a container is over. `status` is an exit code, or the name of an `ExitStatus`."""

    status: int | str
    diagnostics: str = ""
    node_fault: bool = False
    """The container did not start because of how this node is set up, and nothing that was submitted is the cause."""


class Progress(Struct, kw_only=True):
    """What a supervisor knows of its container."""

    started: bool = False
    pid: int | None = None
    born: float = 0.0
    """When process `pid` began, which tells it from a later one with the same id."""
    version: int = 0
    refused_version: int | None = None
    memory_mb: int = 0
    peak_memory_mb: int = 0
    ending: Ending | None = None
    cpu_ms: int | None = None
    """The CPU time of all the container's processes so far. A supervisor that 0.1.0 started does not measure it."""


def ending(status: int | str, diagnostics: str, node_fault: bool = False) -> Ending:
    """An ending whose text is valid UTF-8 and fits in the progress file."""
    text = diagnostics.encode(errors="replace")
    if len(text) > _MAX_DIAGNOSTICS:
        half = _MAX_DIAGNOSTICS // 2
        text = text[:half] + b" [... cut ...] " + text[-half:]
    return Ending(status, text.decode(errors="ignore"), node_fault)


def write_progress(layout: Layout, progress: Progress) -> None:
    """Overwrite one block in place, so that an exit status can be kept on a disk that has since filled up."""
    body = msgspec.msgpack.encode(progress)
    block = zlib.crc32(body).to_bytes(4) + len(body).to_bytes(4) + body
    file = os.open(layout.progress, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(file, block.ljust(_PROGRESS_BYTES, b"\0"))
    finally:
        os.close(file)


def read_progress(layout: Layout) -> Progress | None:
    """None if the file is missing or half written."""
    try:
        with open(layout.progress, "rb") as file:
            block = file.read()
    except OSError:
        return None
    body = block[8 : 8 + int.from_bytes(block[4:8])]
    if not body or zlib.crc32(body) != int.from_bytes(block[:4]):
        return None
    return msgspec.msgpack.decode(body, type=Progress)
