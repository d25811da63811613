"""Requests that need what only a server has: its keys, its ids, its blobs or its agents."""

from msgspec import Struct

from clew.core.access.caller import MASTERS, USERS_AND_AGENTS, USERS_AND_JOBS, Role
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.formats.versions import Ignorable
from clew.core.nodes.protocol import DEFAULT_POLL_WAIT_MS, Chunk, Orders, ReadResult, Stream
from clew.core.values.request import Request

MAX_REQUEST_BYTES = 768 * 1024
MAX_FILE_BYTES = 256 * 2**20
MAX_READ_BYTES = 2**20
MAX_WAIT_MS = 30_000


class NewApplicationId(Request[str], frozen=True):
    """An id to submit an application under. A submission with none is given one."""


class NewReservationId(Request[str], frozen=True):
    """An id to submit a reservation under."""


class Submit(Request[str], frozen=True):
    """Submit an application, and give its id once it is accepted. With either kind of id, it is safe to send again."""

    spec: ApplicationSpec
    env: dict[str, str] = {}
    application_id: str | None = None
    request_id: str | None = None
    folder_hashes: Ignorable[dict[str, str]] = {}
    """For each shipped folder's name, a hash of its contents without their dates. A retry may differ in dates."""
    changes_state = True


class LaunchWorker(Request[None], frozen=True):
    """Start a process in a container that was granted to this master."""

    container_id: str
    launch: Launch
    env: dict[str, str] = {}
    roles = MASTERS
    changes_state = True


class PutFile(Request[str], frozen=True):
    """Store a file or a checkpoint, and give its digest. It is kept for an hour, and while live work needs it."""

    data: bytes
    roles = frozenset({Role.USER, Role.MASTER})
    may_be_slow = True


class GetFile(Request[bytes], frozen=True):
    """A stored file: for its owner, and for the agents and the master that need it."""

    digest: str
    roles = frozenset({Role.USER, Role.MASTER, Role.AGENT})
    may_be_slow = True


class ReadOutput(Request[Chunk], frozen=True, kw_only=True):
    """A piece of a container's output, or of a file that it left in its directory."""

    container_id: str
    stream: Stream = Stream.STDOUT
    path: str = ""
    offset: int = 0
    limit: int = MAX_READ_BYTES
    wait_ms: int = 0
    """How long to wait for more while the container runs."""
    roles = USERS_AND_JOBS


class GetOrders(Request[Orders], frozen=True):
    """What should be on a node. It stays open unless that changed after the position."""

    node: str
    instance: str
    after: int = 0
    wait_ms: int = DEFAULT_POLL_WAIT_MS
    """How long it may stay open. Give the `next_wait_ms` of the last reply."""
    paged: Ignorable[bool] = False
    """Give only the launches that are new since `after`, each once for all its containers, and a page at a time."""
    session: Ignorable[str] = ""
    """As in the agent's registration."""
    roles = USERS_AND_AGENTS


class AnswerRead(Request[None], frozen=True):
    """An agent's answer to a read that came with its orders."""

    node: str
    read_id: str
    result: ReadResult
    roles = USERS_AND_AGENTS


class UpgradePlan(Struct, frozen=True, kw_only=True):
    format_level: int
    newest_level: int
    """The highest that the leader knows."""
    old_servers: dict[str, str]
    """By URL, the version of each standby that does not know the newest level. Any of them prevents the upgrade."""
    old_agents: dict[str, str | None]
    """By node, the version of each agent that does not know it, or null if the agent has yet to call this leader."""


class GetUpgradePlan(Request[UpgradePlan], frozen=True):
    """The format level that the cluster is at, the one that it could have, and what is too old for that."""


class IssuedToken(Struct, frozen=True):
    token: str
    """The secret. It is told this once."""
    token_id: str
    expiry_time: int | None


class CreateToken(Request[IssuedToken], frozen=True, kw_only=True):
    """A token for a user or for a node's agent. Only administrators may ask."""

    user: str | None = None
    agent: str | None = None
    groups: tuple[str, ...] = ()
    admin: bool = False
    life_ms: int | None = None
    """Unless set, 30 days for a user and for ever for an agent."""
    request_id: Ignorable[str | None] = None
    """Sending the request again under the same id gives the same token, while that is valid."""
    changes_state = True


class CreateDelegationToken(Request[IssuedToken], frozen=True):
    """A token with the caller's rights that lasts a day, and that the renewer can extend for up to a week."""

    renewer: str = ""
    request_id: Ignorable[str | None] = None
    """Sending the request again under the same id gives the same token, while that is valid."""
    changes_state = True


class GetMasterToken(Request[str | None], frozen=True):
    """The token with which to be the master of one's own unmanaged, ACCEPTED application. Otherwise null."""

    application_id: str
