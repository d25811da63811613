"""What a user submits, in the form in which it is logged, and the checks on it."""

from enum import StrEnum
from pathlib import PurePosixPath

from msgspec import Struct

from clew.core import resources
from clew.core.access.acl import NOBODY, Acl
from clew.core.applications.dependencies import MAX_DEPENDENCIES, Condition
from clew.core.applications.images import require_image
from clew.core.applications.output_paths import require_output_path
from clew.core.applications.task_indexes import TaskIndexes, first_indexes, parse_array
from clew.core.applications.warning_signal import WarningSignal
from clew.core.containers.file_listing import FileSelection
from clew.core.errors import InvalidRequestError
from clew.core.formats.compatibility import added_fields
from clew.core.nodes.features import IMAGES, STORE, Feature
from clew.core.nodes.protocol import ShippedFile
from clew.core.resources import DEFAULT_CONTAINER, Resource
from clew.core.values import limits
from clew.core.values.file_digests import size_in_store
from clew.core.values.units import SECOND

_MAX_KEEP_PATTERNS = 32

STOP_GRACE = 5 * SECOND
"""The time from TERM to KILL for an application that asks for no other."""


class Kind(StrEnum):
    """Who launches an application's containers."""

    TASKS = "TASKS"
    MASTER = "MASTER"
    UNMANAGED = "UNMANAGED"


class Launch(Struct, frozen=True, forbid_unknown_fields=True):
    """How to start a process. Its environment is encrypted, and is passed separately."""

    command: tuple[str, ...] = ()
    files: tuple[ShippedFile, ...] = ()
    chdir: str | None = None
    disk_mb: int | None = None
    """The limit on the size of the container's directory. Null sets no limit."""
    image: str | None = None
    """The container image to run the command in: `docker://NAME` or `oras://NAME`, or `sif:`, `oci-archive:` or
    `docker-archive:` followed by the name of one of `files` or by an absolute path on the node."""
    keep: tuple[str, ...] = ()
    """Patterns for the files and folders, in the container's directory, to save in the store when it ends."""
    output: str | None = None
    """A path on the node to which the output is also appended. It may have placeholders, such as `%A` and `%a`."""

    @property
    def format_level(self) -> int:
        """The level that an agent must know to run this. An older agent would ignore the fields that it lacks."""
        level = 1
        for name, field in added_fields(Launch).items():
            if not field.ignorable and getattr(self, name) != field.default:
                level = max(level, field.level)
        return level

    @property
    def features(self) -> tuple[Feature, ...]:
        """What a node must be able to do to run this."""
        uses_store = self.keep or any(size_in_store(file.digest) for file in self.files)
        return ((IMAGES,) if self.image else ()) + ((STORE,) if uses_store else ())

    def require_valid(self) -> None:
        if not self.command or not self.command[0]:
            raise InvalidRequestError("There is no command to run. Give the program and its arguments as a list.")
        limits.require_bytes(self.command, "The command", limits.MAX_COMMAND_BYTES)
        limits.require_length(self.chdir or "", "The directory to start in", limits.MAX_URL)
        limits.require_range(self.disk_mb, "The disk limit in MiB", 1, resources.MAX_AMOUNT)
        limits.require_count(self.files, "files to ship", limits.MAX_FILES)
        names = set()
        for file in self.files:
            limits.require_length(file.name, "A shipped file's name")
            limits.require_length(file.digest, "A shipped file's digest")
            path = PurePosixPath(file.name)
            if not path.parts or path.is_absolute() or ".." in path.parts:
                raise InvalidRequestError(f"{file.name!r} is not a path inside the container's directory.")
            if path in names:
                raise InvalidRequestError(f"Two shipped files are named {file.name!r}. Rename one, as in PATH#NAME.")
            names.add(path)
        if self.image is not None:
            require_image(self.image, {file.name for file in self.files})
        limits.require_count(self.keep, "patterns to keep", _MAX_KEEP_PATTERNS)
        for pattern in self.keep:
            limits.require_length(pattern, "A pattern to keep")
            if not pattern:
                raise InvalidRequestError('A pattern to keep is empty. To keep the whole working directory, give ".".')
            FileSelection(pattern).require_valid()
        if self.output is not None:
            require_output_path(self.output)


class ApplicationSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A submission."""

    kind: Kind = Kind.TASKS
    launch: Launch = Launch()
    """How to start each task, or the master."""
    resource: Resource = DEFAULT_CONTAINER
    """The size of each task, or of the master."""
    name: str = ""
    queue: str | None = None
    application_type: str = "YARN"
    tags: tuple[str, ...] = ()
    tasks: int = 1
    gang: bool = False
    labels: tuple[str, ...] = ()
    priority: int | None = None
    attempts: int | None = None
    """How many times a task or the master may be tried. The default is 1 for a task and 2 for a master."""
    failure_window_ms: int | None = None
    """A master's failures older than this no longer count."""
    keep_containers: bool = False
    time_limit_ms: int | None = None
    """How long each task may run. With a master, how long the application may run after its first grant."""
    lifetime_ms: int | None = None
    """How long the application may exist, waiting included."""
    reservation_id: str | None = None
    view_acl: Acl = NOBODY
    modify_acl: Acl = NOBODY
    after: tuple[str, ...] = ()
    """Applications that must all succeed before this one asks for resources. Its lifetime begins only then."""
    after_failure: tuple[str, ...] = ()
    """Applications that must all end without succeeding before this one asks for resources."""
    after_any: tuple[str, ...] = ()
    """Applications that must all end, in any way, before this one asks for resources."""
    array: str | None = None
    """The indexes of the tasks, such as `0-99,200,300-400:10`, in place of `tasks`. It implies `keep_going`."""
    keep_going: bool = False
    """A task's failure or time limit ends only that task. The application then fails once all its tasks have ended."""
    max_parallel: int | None = None
    """The most tasks that may have containers at one time."""
    tasks_per_node: int | None = None
    """The most tasks that one node runs at once. A gang runs exactly so many on each node, and the rest on one more."""
    nodes: tuple[str, ...] = ()
    """If there are any, its containers run only on these nodes."""
    avoid_nodes: tuple[str, ...] = ()
    """Its containers do not run on these nodes."""
    signal: WarningSignal | None = None
    """How each of its containers is warned that it will be stopped."""
    kill_grace_ms: int | None = None
    """The time from TERM to KILL when one of its containers is stopped. The default is 5 seconds."""

    @property
    def task_indexes(self) -> TaskIndexes:
        return first_indexes(self.tasks) if self.array is None else parse_array(self.array)

    @property
    def independent(self) -> bool:
        """Whether the other tasks go on when one fails."""
        return self.keep_going or self.array is not None

    @property
    def grace_ms(self) -> int:
        return STOP_GRACE if self.kill_grace_ms is None else self.kill_grace_ms

    @property
    def dependencies(self) -> dict[str, Condition]:
        """How each application that it depends on must end, by id."""
        return (
            dict.fromkeys(self.after, Condition.SUCCESS)
            | dict.fromkeys(self.after_failure, Condition.FAILURE)
            | dict.fromkeys(self.after_any, Condition.ANY)
        )

    @property
    def has_dependencies(self) -> bool:
        return bool(self.after or self.after_failure or self.after_any)

    def require_valid(self) -> None:
        self._require_valid_sweep()
        if self.has_dependencies:
            self._require_valid_dependencies()
        if self.kind is not Kind.UNMANAGED:
            self.launch.require_valid()
            require_size(self.resource)
        elif self.launch != Launch() or self.resource != DEFAULT_CONTAINER:
            raise InvalidRequestError("You start an unmanaged master yourself: leave out its command, files and size.")
        if self.kind is not Kind.TASKS and (self.tasks != 1 or self.gang):
            raise InvalidRequestError("A master asks for its own containers: leave out tasks and gang.")
        if self.kind is Kind.TASKS and self.keep_containers:
            raise InvalidRequestError("Only a master can keep containers. Submit with --master, or omit the option.")
        limits.require_length(self.name, "The name")
        limits.require_length(self.queue or "", "The queue's name", limits.MAX_URL)
        limits.require_length(self.application_type, "The application type")
        limits.require_names(self.tags, "tags", limits.MAX_TAGS)
        limits.require_names(self.labels, "labels")
        limits.require_range(self.tasks, "The number of tasks", 1, limits.MAX_GANG if self.gang else limits.MAX_TASKS)
        limits.require_range(self.attempts, "The number of attempts", 1, limits.MAX_ATTEMPTS)
        limits.require_range(self.priority, "The priority", -limits.MAX_PRIORITY, limits.MAX_PRIORITY)
        limits.require_range(self.time_limit_ms, "The time limit in milliseconds", 1, limits.MAX_DURATION)
        limits.require_range(self.kill_grace_ms, "The kill grace in milliseconds", 0, limits.MAX_DURATION)
        if self.signal:
            self.signal.require_valid()
        limits.require_range(self.lifetime_ms, "The lifetime in milliseconds", 1, limits.MAX_DURATION)
        limits.require_range(self.failure_window_ms, "The failure window in milliseconds", 1, limits.MAX_DURATION)
        for acl in (self.view_acl, self.modify_acl):
            limits.require_names(acl.users + acl.groups, "names in an ACL")
        if self.tasks_per_node is not None or self.nodes or self.avoid_nodes:
            self._require_valid_placement()

    def _require_valid_placement(self) -> None:
        limits.require_range(self.tasks_per_node, "The number of tasks per node", 1, limits.MAX_TASKS)
        limits.require_names(self.nodes + self.avoid_nodes, "nodes to use or avoid")
        if self.tasks_per_node and self.kind is not Kind.TASKS:
            raise InvalidRequestError("A master places its own containers: leave out the number of tasks per node.")
        for name in sorted(set(self.nodes).intersection(self.avoid_nodes)):
            raise InvalidRequestError(f'The node "{name}" is both to be used and to be avoided. Choose one.')
        named = len(set(self.nodes))
        if self.gang and self.tasks_per_node and 0 < named * self.tasks_per_node < self.tasks:
            raise InvalidRequestError(
                f"A gang of {self.tasks:,} tasks, {self.tasks_per_node:,} to a node, needs more nodes than the "
                f"{named:,} that you named. Name more, or raise the number of tasks per node."
            )

    def _require_valid_sweep(self) -> None:
        if not self.independent and self.max_parallel is None:
            return
        if self.kind is not Kind.TASKS or self.gang:
            what = "A gang's tasks run together" if self.gang else "A master asks for its own containers"
            raise InvalidRequestError(f"{what}: leave out --array, --keep-going and --max-parallel.")
        if self.array is not None:
            if self.tasks != 1:
                raise InvalidRequestError("An array has one task for each of its indexes. Leave out --tasks.")
            parse_array(self.array)
        limits.require_range(self.max_parallel, "The number of tasks to run at once", 1, limits.MAX_TASKS)

    def _require_valid_dependencies(self) -> None:
        if self.kind is Kind.UNMANAGED:
            raise InvalidRequestError("You start an unmanaged master yourself: wait for its dependencies first.")
        limits.require_count(self.after + self.after_failure + self.after_any, "dependencies", MAX_DEPENDENCIES)
        success, failure = set(self.after), set(self.after_failure)
        for other in sorted((success & failure) | (success | failure).intersection(self.after_any)):
            raise InvalidRequestError(f"{other[:80]} is named in two kinds of dependency. Choose one.")


def require_size(resource: Resource) -> None:
    resources.require_valid(resource, "The container's size")
    if not resource.memory_mb:
        raise InvalidRequestError("A container with no memory could not run. Give it at least 1 MiB.")


def require_env(env: dict[str, str]) -> None:
    for name in env:
        if not name or "=" in name:
            raise InvalidRequestError(f"{name[:80]!r} cannot be the name of an environment variable.")
    limits.require_bytes([*env, *env.values()], "The environment", limits.MAX_ENV_BYTES)
    if len(env) == 1:
        # Linux limits each variable to 128 KiB with its NUL. Given the check above, only a lone one can exceed that.
        limits.require_bytes([*env, *env.values()], "The variable", limits.MAX_ENV_BYTES - 1)
