"""The requests that need more than the cluster's state: a server's keys, ids, stored files or agents."""

from msgspec import Struct

from clew.adapters.api_contract.errors import Refusal
from clew.core.access.caller import MASTERS, USERS_AND_AGENTS, USERS_AND_JOBS, Role
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.formats.versions import Ignorable
from clew.core.nodes.protocol import DEFAULT_POLL_WAIT_MS, Chunk, Orders, ReadResult, Stream
from clew.core.values.request import Request

MAX_REQUEST_BYTES = 768 * 1024
MAX_FILE_BYTES = 256 * 2**20
MAX_READ_BYTES = 2**20
MAX_WAIT_MS = 30_000
MAX_BATCH = 1_000


class NewApplicationId(Request[str], frozen=True):
    """Get an id to submit an application under. This is optional: a submission without one is given one."""


class NewReservationId(Request[str], frozen=True):
    """Get an id to submit a reservation under."""


class Submit(Request[str], frozen=True):
    """Submit an application, and return its id. With an `application_id` or a `request_id`, it is safe to retry."""

    spec: ApplicationSpec
    env: dict[str, str] = {}
    application_id: str | None = None
    request_id: str | None = None
    folder_hashes: Ignorable[dict[str, str]] = {}
    """For each shipped folder, a hash of its content without file dates, since those may differ in a retry."""
    changes_state = True


class BatchOutcome(Struct, frozen=True):
    """The id of the application that one submission made, or else why it was refused."""

    application_id: str | None = None
    refusal: Refusal | None = None


class SubmitBatch(Request[list[BatchOutcome]], frozen=True):
    """Make up to 1,000 submissions, in order, and return each one's outcome once all are durable.

    Each is accepted or refused on its own. If each has an `application_id` or a `request_id`, it is safe to retry.
    """

    submissions: tuple[Submit, ...]
    changes_state = True


class Rerun(Request[str], frozen=True):
    """Submit one of your applications again, with its environment and files, and return the new one's id.

    With a `new_id` or a `request_id`, it is safe to retry.
    """

    application_id: str
    failed: bool = False
    """Run only the tasks that did not succeed."""
    new_id: str | None = None
    """An id that was issued for the new application."""
    request_id: str | None = None
    changes_state = True


class LaunchWorker(Request[None], frozen=True):
    """Start a process in a container that was granted to this master."""

    container_id: str
    launch: Launch
    env: dict[str, str] = {}
    roles = MASTERS
    changes_state = True


class PutFile(Request[str], frozen=True):
    """Store a file or a checkpoint, and return its digest. It is kept for an hour, or while work needs it."""

    data: bytes
    roles = frozenset({Role.USER, Role.MASTER})
    may_be_slow = True


class GetFile(Request[bytes], frozen=True):
    """Download a stored file. Its owner may, and so may the agents and the master that need it."""

    digest: str
    roles = frozenset({Role.USER, Role.MASTER, Role.AGENT})
    may_be_slow = True


class ReadOutput(Request[Chunk], frozen=True, kw_only=True):
    """Read a chunk of a container's output, or of a file in its directory."""

    container_id: str
    stream: Stream = Stream.STDOUT
    path: str = ""
    offset: int = 0
    limit: int = MAX_READ_BYTES
    wait_ms: int = 0
    """How long to wait for more output while the container runs."""
    roles = USERS_AND_JOBS


class GetOrders(Request[Orders], frozen=True):
    """An agent's long poll for what should run on its node. It returns at once if that has changed since `after`."""

    node: str
    instance: str
    after: int = 0
    wait_ms: int = DEFAULT_POLL_WAIT_MS
    """How long the poll may stay open. Use the `next_wait_ms` of the last reply."""
    paged: Ignorable[bool] = False
    """Return only the launches that are new since `after`, a page at a time, each once for all its containers."""
    session: Ignorable[str] = ""
    """The session that the agent registered with."""
    awaited: Ignorable[tuple[str, ...]] = ()
    """Applications for which the node keeps files until they end. The reply names those that have."""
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
    """The highest format level that the leader supports."""
    old_servers: dict[str, str]
    """The version of each standby that is too old for the newest level, by URL. Any of them blocks the upgrade."""
    old_agents: dict[str, str | None]
    """The version of each agent that is too old for it, by node. Null if the agent has not called this leader yet."""


class GetUpgradePlan(Request[UpgradePlan], frozen=True):
    """The cluster's format level, the newest level, and the servers and agents that are too old for the newest."""


class IssuedToken(Struct, frozen=True):
    token: str
    """The secret itself. It cannot be retrieved later."""
    token_id: str
    expiry_time: int | None


class CreateToken(Request[IssuedToken], frozen=True, kw_only=True):
    """Create a token for a user, or for a node's agent. Only administrators may."""

    user: str | None = None
    agent: str | None = None
    groups: tuple[str, ...] = ()
    admin: bool = False
    life_ms: int | None = None
    """The token's lifetime. By default, 30 days for a user and unlimited for an agent."""
    request_id: Ignorable[str | None] = None
    """Retrying with the same id returns the same token, as long as that is valid."""
    changes_state = True


class CreateDelegationToken(Request[IssuedToken], frozen=True):
    """A token with the caller's rights that lasts a day, and that the renewer can extend for up to a week."""

    renewer: str = ""
    request_id: Ignorable[str | None] = None
    """Retrying with the same id returns the same token, as long as that is valid."""
    changes_state = True


class GetMasterToken(Request[str | None], frozen=True):
    """The master's token for the caller's own unmanaged application, while it is ACCEPTED. Otherwise null."""

    application_id: str
