"""The messages between an agent and the leader.

The agent long-polls for `Orders` and sends a `NodeStatus`. Each carries the full current state, not what changed, so a
lost or repeated message does no harm.
"""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from clew.core.containers.file_listing import FilePage, FileSelection
from clew.core.formats.versions import Ignorable
from clew.core.resources import Resource
from clew.core.results.outcomes import Results

DEFAULT_POLL_WAIT_MS = 5_000
"""How long a poll for orders stays open. The next poll is the agent's heartbeat."""
REPORT_EVERY_MS = 3_000
"""How often a node that has containers reports. Starts, exits and problems are reported at once."""


class NodeDescription(Struct, frozen=True, kw_only=True):
    """A machine, as its agent registers it."""

    name: str
    instance: str
    """The id of the agent's work directory. An agent with a new one knows nothing of the earlier containers."""
    host: str
    """Where other machines reach this one's containers."""
    capacity: Resource
    labels: tuple[str, ...] = ()
    rack: str = "/default-rack"
    version: Ignorable[str | None] = None
    """The release of Clew that its agent runs. The leader takes it from the agent's calls."""
    features: Ignorable[tuple[str, ...]] = ()
    """What it can do that not every node can, such as `images`."""
    rpc_port: Ignorable[int | None] = None
    """The port on `host` at which it relays Hadoop RPC to the leader, if it does."""
    shuffle_port: Ignorable[int | None] = None
    """The port on `host` at which it serves MapReduce's map output, if it does."""


class ShippedFile(Struct, frozen=True):
    """A blob to put in a container's directory."""

    name: str
    """A path inside the directory."""
    digest: str
    unpack: bool = False
    """The blob is a tar or zip archive, and `name` is the directory to unpack it into."""
    executable: bool = False


class LaunchOrder(Struct, frozen=True, kw_only=True):
    """How to start a container's process."""

    user: str
    command: tuple[str, ...]
    env: dict[str, str] = {}
    """The submitter's variables and Clew's own. The agent adds those that only it can know."""
    files: tuple[ShippedFile, ...] = ()
    chdir: str | None = None
    port_variables: tuple[str, ...] = ()
    """If any, the agent finds a free port, sets these variables to it, and reports it."""
    disk_mb: int | None = None
    """The most that the container's directory may hold."""
    keep: tuple[str, ...] = ()
    """Patterns for the files to save in the store when it ends."""
    output: str | None = None
    """A path to which its output is also written."""
    image: str | None = None


class OwnLaunch(Struct, frozen=True):
    """What one container adds to a launch that it shares with others."""

    env: dict[str, str]
    port_variables: tuple[str, ...] = ()
    output: str | None = None

    def complete(self, shared: LaunchOrder) -> LaunchOrder:
        return replace(shared, env=shared.env | self.env, port_variables=self.port_variables, output=self.output)


class SharedLaunch(Struct, frozen=True):
    """A launch, and by their ids the containers to start with it."""

    launch: LaunchOrder
    containers: dict[str, OwnLaunch]


class SignalOrder(Struct, frozen=True):
    """A signal that a container must get once, however often this order is repeated."""

    warning: int
    """The position of the event that warned it. A higher one is a new warning."""
    name: str
    command_only: bool = False


class ContainerOrder(Struct, frozen=True, kw_only=True):
    """A container that the leader counts as being on this node."""

    container_id: str
    resource: Resource
    version: int = 0
    """Rises with each change of `resource`."""
    force: bool = False
    """Apply this size even if the processes are using more."""
    launch: LaunchOrder | None = None
    """Sent until the start has been reported, unless the orders are paged."""
    launching: bool = False
    """True until its start is reported. In paged orders, its launch may be in this reply, an earlier or a later one."""
    preempt_at: int | None = None
    stop_grace_ms: int | None = None
    """If set, stop the container: TERM now, and KILL after this long."""
    time_limit_at: int | None = None
    drain_at: int | None = None
    signal: SignalOrder | None = None
    """Set while a warning stands."""
    kill_grace_ms: int | None = None
    """The grace that its application asked for, for the stops that the node begins itself."""


class Stream(StrEnum):
    """What to read from a container."""

    STDOUT = "stdout"
    STDERR = "stderr"
    FILE = "file"


class ReadOrder(Struct, frozen=True, kw_only=True):
    """A waiting caller's request to read part of a container's output, or of a file that it left."""

    read_id: str
    container_id: str
    stream: Stream
    path: str = ""
    offset: int = 0
    limit: int = 2**20
    wait_ms: int = 0
    """How long to wait for output past `offset` while the container runs."""


class CleanOrder(Struct, frozen=True, kw_only=True):
    """A waiting caller's request to remove a finished application's files. The agent answers it like a read."""

    read_id: str
    application_id: str
    digests: tuple[str, ...] = ()
    """Its shipped files, to drop from the cache unless another container needs them."""


class ListOrder(Struct, frozen=True, kw_only=True):
    """A waiting caller's request for a page of a container's files. The agent answers it like a read."""

    read_id: str
    container_id: str
    selection: FileSelection


class Chunk(Struct, frozen=True):
    """A piece of output or of a file."""

    data: bytes = b""
    at_end: bool = False
    """Whether this is the end, and nothing more will be written."""
    size: int = 0
    """The total size so far, in bytes."""
    version: str = ""
    """Set for a running container's file. It changes if the container replaces the file with another."""


class ReadResult(Struct, frozen=True):
    """An agent's answer to a read."""

    chunk: Chunk = Chunk()
    error: str | None = None
    freed_bytes: int = 0
    """How much a `CleanOrder` removed."""
    page: FilePage | None = None
    """The answer to a `ListOrder`."""
    gone: bool = False
    """The error is that the node no longer has the container's files."""


class Orders(Struct, frozen=True, kw_only=True):
    """Everything that should be on a node, as of a position in the log."""

    cluster_id: str
    epoch: int
    position: int
    containers: tuple[ContainerOrder, ...] | None
    """None if nothing has changed since the position that the agent named."""
    reads: tuple[ReadOrder, ...] = ()
    next_wait_ms: int = DEFAULT_POLL_WAIT_MS
    """How long the agent should wait for its next orders."""
    report_every_ms: int = REPORT_EVERY_MS
    launches: tuple[SharedLaunch, ...] = ()
    """In paged orders, the launches that are new since the position that the agent named."""
    more_after: int | None = None
    """Set if some launches did not fit. Name this position in the next call, in place of `position`."""
    cleanings: tuple[CleanOrder, ...] = ()
    listings: tuple[ListOrder, ...] = ()
    time: int | None = None
    """The leader's clock when it sent these orders. The times in them are by that clock."""
    ended: tuple[str, ...] = ()
    """Those of the applications that the agent asked about which have ended."""


class ContainerStatus(Struct, frozen=True, kw_only=True):
    """What an agent knows of a container that has started, or has ended without starting."""

    container_id: str
    started: bool
    port: int | None = None
    version: int = 0
    """The version of the size that is now in force."""
    refused_version: int | None = None
    """The version of a smaller size that the agent refused, because the processes are using more."""
    memory_mb: int = 0
    peak_memory_mb: int = 0
    cpu_ms: int | None = None
    """The CPU time that its whole process tree has used. None if it was not measured."""
    start_clock_ms: int | None = None
    """The node's monotonic clock when the command started. Compare it only with the report's `clock_ms`."""
    run_ms: int | None = None
    """From the command's start until its last process exited. None until then, or if it was not measured."""
    exit_status: int | None = None
    """Set only once every process of the container is gone. Death by signal N is 128 + N."""
    diagnostics: str = ""
    node_fault: bool = False
    """The node could not set the container up, for a reason that another node need not share: a missing account, no
    file descriptors, a full disk. False if the submitter's command, archive or directory was at fault."""
    results: Results | None = None
    """Set with `exit_status`, if it started and the node has a store."""
    wait_for_results: bool = False
    """The save should be over in seconds. The leader may leave the container's end to a later report."""


class NodeStatus(Struct, frozen=True, kw_only=True):
    """An agent's report: its health, and each container that it has been ordered to have."""

    containers: tuple[ContainerStatus, ...] = ()
    problem: str | None = None
    """Why the node cannot take containers, such as a full disk. None when it is healthy."""
    clock_ms: int | None = None
    """The node's monotonic clock when the report was sent. The node's date may be wrong, so it is never sent."""

    def since_start(self, container: ContainerStatus) -> int:
        """How long before this report a container started. 0 if the agent does not say."""
        if self.clock_ms is None or container.start_clock_ms is None:
            return 0
        return max(self.clock_ms - container.start_clock_ms, 0)
