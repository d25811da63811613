"""What the leader read from the requests topic, and the outcome of each request.

Each outcome names its record's offset, so one commit holds both a request's effects and the fact that it was read.
"""

from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.events.base import Event
from clew.core.request_topic.state import AcceptedRequest, DedupWindow, Seal, dedup_key
from clew.core.state.cluster import Cluster


class RequestTopicOpened(Event, frozen=True):
    """A leader began to read the requests topic, or found that it could not resume where the last leader stopped."""

    topic: str
    topic_id: str
    """Kafka's id for the topic, which changes if the topic is created again."""
    offset: int
    """The offset of the first record that will be read."""
    problem: str | None
    """Why requests may have been lost. Null the first time."""

    def apply(self, cluster: Cluster) -> None:
        state = cluster.request_topic
        state.cluster_id, state.topic_id, state.offset = cluster.id, self.topic_id, self.offset


class _RequestDecided(Event, frozen=True):
    request_key: str
    """The request's id."""
    offset: int
    """The offset of its record in the requests topic."""
    request: str
    """The name of its schema."""
    user: str
    seal: Seal | None
    """Null for a request that was not encrypted."""

    def remember(self, cluster: Cluster) -> DedupWindow:
        cluster.request_topic.offset = self.offset + 1
        window = cluster.request_topic.count_outcome(cluster.time)
        if seal := self.seal:
            window.seals[seal.name] = None
            window.latest[seal.token_id] = max(window.latest.get(seal.token_id, 0), seal.sent_time)
        return window


class RequestAccepted(_RequestDecided, frozen=True):
    """A producer's request was executed. Its effects, if any, are the events before this one in its decision."""

    digest: str
    """A keyed hash of its content, which distinguishes a retry from a different request with the same id."""
    application_id: str | None
    """The application that it made or concerned."""
    reservation_id: str | None
    """The reservation that it made or concerned."""

    def apply(self, cluster: Cluster) -> None:
        accepted = AcceptedRequest(self.digest, self.application_id, self.reservation_id)
        self.remember(cluster).accepted[dedup_key(self.user, self.request_key)] = accepted


class ApplicationUnchanged(Event, frozen=True):
    """A producer's request was a retry, or had nothing left to do. This is where its application stands.

    The request's `RequestAccepted` comes next. If the application has ended, its `ApplicationFinished` is earlier in
    the log, and had these same values.
    """

    application_id: str
    request_key: str
    """The request's id."""
    offset: int
    """The offset of its record in the requests topic."""
    state: ApplicationState
    final_status: FinalStatus
    diagnostics: str
    exit_status: int | None
    """The exit status of the task or master that decided the outcome."""


class RequestRefused(_RequestDecided, frozen=True):
    """A producer's request was refused. Nothing changed, and its id may be used again."""

    error: str
    """The name of the error's class."""
    message: str

    def apply(self, cluster: Cluster) -> None:
        self.remember(cluster)


class RecordsRefused(Event, frozen=True):
    """Consecutive records in the requests topic could not be decoded or authenticated. Nothing changed."""

    topic: str
    first_offset: int
    last_offset: int
    reasons: dict[str, int]
    """How many of the records were refused for each reason."""

    def apply(self, cluster: Cluster) -> None:
        cluster.request_topic.offset = self.last_offset + 1
