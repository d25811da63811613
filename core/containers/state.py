"""The state of a container. Only events change it."""

from msgspec import Struct

from clew.core.applications.asks import Purpose
from clew.core.applications.spec import STOP_GRACE, Launch
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers.lifecycle import GRANTED, ContainerPhase
from clew.core.resources import Resource
from clew.core.results.outcomes import Results
from clew.core.values.units import FOREVER


class Charge(Struct, frozen=True, array_like=True, gc=False):
    """From `since` until the next charge, or the container's end, `queue` pays for `resource`."""

    since: int
    queue: str
    resource: Resource


class Stop(Struct, frozen=True):
    """An order to stop a container, and the exit status that it will be given."""

    exit_status: int
    diagnostics: str
    grace_ms: int
    kill_at: int


class Preemption(Struct, frozen=True):
    """A warning that a container will be stopped, and for whom."""

    stop_at: int
    for_application: str
    for_ask: str
    for_node: str | None
    """The held node on which this frees resources. Null if it frees them under a queue's maximum."""
    reason: str
    grace_ms: int
    """The time between TERM and KILL."""

    @property
    def kill_at(self) -> int:
        return self.stop_at + self.grace_ms

    @property
    def diagnostics(self) -> str:
        return f"Preempted for {self.for_application}: {self.reason}"


class Resize(Struct, frozen=True):
    """A new size that has been sent to the node, and that the node has not confirmed yet."""

    target: Resource
    confirmed: Resource
    force: bool
    expires: int | None


class Container(Struct, eq=False, gc=False):
    id: str
    application_id: str
    attempt_id: str
    key: str
    purpose: Purpose
    task: int | None
    node: str | None
    """Imported history may name no node."""
    resource: Resource
    """What it is charged for. During a resize, the larger of its sizes."""
    priority: int
    phase: ContainerPhase
    position: int
    """The position of its grant."""
    start_time: int
    expires: int | None
    """When the grant expires if the container has not been launched."""
    deadline: int | None
    """When its time limit ends."""
    charges: list[Charge]
    changed: int
    """The position of its latest change."""
    number: int
    """How many containers its application was granted before it."""
    launch: Launch | None = None
    """Set on workers. Tasks and masters use their application's."""
    sealed_env: bytes = b""
    started: bool = False
    version: int = 0
    resize: Resize | None = None
    resize_problem: str = ""
    """Why the last resize was rolled back."""
    preemption: Preemption | None = None
    stop: Stop | None = None
    finish_time: int = 0
    exit_status: int | None = None
    diagnostics: str = ""
    peak_memory_mb: int = 0
    cpu_ms: int | None = None
    node_fault: bool = False
    run_start: int | None = None
    """When its process started, by its application's clock. See `core/state/run_times.py`."""
    run_ms: int | None = None
    """How long its processes ran. Set when a container that started has ended."""
    results: Results | None = None
    """As of its end. `results_of` gives them as they are now."""
    restarts: int = 0
    """How many times its task, gang or master was restarted before it."""
    grace_ms: int = STOP_GRACE
    """Its application's time from TERM to KILL."""
    lead_ms: int | None = None
    """How long before a time limit or a drain's deadline it is warned. None if its application asked for no signal."""
    drain_at: int | None = None
    """The deadline of its node's drain. Kept only if it has a `lead_ms`."""
    warnings: dict[WarningCause, int] = {}
    """For each cause of which it has been warned, the time by which it was last told to be gone."""
    standing_warnings: dict[WarningCause, int] = {}
    """For each warning that has not been withdrawn, the position of the event that ordered its signal."""

    @property
    def size(self) -> Resource:
        """The size that its node should give it."""
        return self.resize.target if self.resize else self.resource

    @property
    def ends_by(self) -> int:
        """The latest time at which its resources should be released."""
        if self.stop:
            return self.stop.kill_at
        kill_at = self.deadline + self.grace_ms if self.deadline else FOREVER
        return min(kill_at, self.preemption.kill_at) if self.preemption else kill_at

    @property
    def next_warning(self) -> tuple[int, WarningCause] | None:
        """The earliest time limit or drain deadline of which it has yet to be warned, `lead_ms` beforehand."""
        if self.lead_ms is None:
            return None
        ahead = (self.deadline, WarningCause.TIME_LIMIT), (self.drain_at, WarningCause.DRAIN)
        return min(((at, cause) for at, cause in ahead if at and cause not in self.standing_warnings), default=None)

    @property
    def warn_at(self) -> int:
        warning = self.next_warning
        return max(warning[0] - (self.lead_ms or 0), self.start_time) if warning else FOREVER

    def expect_drain(self, deadline: int | None, now: int) -> None:
        """A deadline that is lifted, or put off beyond the lead time, withdraws the warning of it."""
        self.drain_at = deadline if deadline and deadline > now else None
        if not self.drain_at or self.drain_at - (self.lead_ms or 0) > now:
            self.standing_warnings.pop(WarningCause.DRAIN, None)

    @property
    def due(self) -> int | None:
        """When its timer is next due: a time limit, a warning, a preemption, or a grant's or resize's expiry."""
        if self.stop:
            return None
        due = self.deadline or FOREVER
        if self.lead_ms is not None:
            due = min(due, self.warn_at)
        if self.preemption:
            due = min(due, self.preemption.stop_at)
        if self.expires and self.phase is GRANTED:
            due = min(due, self.expires)
        if self.resize and self.resize.expires:
            due = min(due, self.resize.expires)
        return due if due < FOREVER else None
