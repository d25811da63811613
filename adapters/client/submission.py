"""`Submission`: the description of an application to submit."""

import os
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.client.images import resolve_image
from clew.adapters.client.sources import Source
from clew.adapters.serialization import from_json, to_json
from clew.core.access.acl import NOBODY, Acl
from clew.core.applications.spec import ApplicationSpec, Kind, Launch
from clew.core.applications.warning_signal import WarningSignal
from clew.core.errors import InvalidRequestError
from clew.core.ids import ApplicationId, ReservationId
from clew.core.nodes.protocol import ShippedFile
from clew.core.resources import DEFAULT_CONTAINER, Resource

Words = Sequence[str | os.PathLike[str]]


class Submission(Struct, frozen=True, kw_only=True):
    """An application: `tasks` copies of a command, or with `master` one copy that asks for its own containers."""

    command: Words = ()
    resource: Resource = DEFAULT_CONTAINER
    """The size of each task's container, or of the master's."""
    name: str = ""
    queue: str | None = None
    tasks: int = 1
    gang: bool = False
    """All the tasks start together, or none does."""
    env: Mapping[str, str] = {}
    files: Sequence[Source] = ()
    archives: Sequence[Source] = ()
    chdir: str | os.PathLike[str] | None = None
    labels: Sequence[str] = ()
    priority: int | None = None
    attempts: int | None = None
    time_limit_ms: int | None = None
    """How long each task may run. A task with a limit can backfill capacity that is held for a larger job."""
    lifetime_ms: int | None = None
    """How long the application may exist, waiting included."""
    application_type: str = "YARN"
    tags: Sequence[str] = ()
    view_acl: Acl | str = NOBODY
    """Who else may view it. As text, `USERS GROUPS`, each separated by commas, or `*` for everyone."""
    modify_acl: Acl | str = NOBODY
    reservation_id: str | None = None
    master: bool = False
    unmanaged: bool = False
    """The submitter runs the master, with the token from `get_amrm_token`."""
    keep_containers: bool = False
    """Keep a failed master's containers running for its next attempt."""
    failure_window_ms: int | None = None
    application_id: str | None = None
    request_id: str | None = None
    """An idempotency key. Submitting again with the same one returns the same application."""
    disk_mb: int | None = None
    """The size limit of each task's folder, or the master's. A container that exceeds it is stopped."""
    after: Sequence[str] = ()
    """The ids of applications that must all succeed first. If one does not, this one is killed."""
    after_failure: Sequence[str] = ()
    """The ids of applications that must all fail, or be killed, first. If one succeeds, this one is killed."""
    after_any: Sequence[str] = ()
    """The ids of applications that must all end first, in any way."""
    array: str | None = None
    """In place of `tasks`, the indexes of independent tasks, such as `0-99,200,300-400:10`."""
    keep_going: bool = False
    """A task's failure or time limit ends only that task, as in an array."""
    max_parallel: int | None = None
    """The most tasks that may run at once."""
    tasks_per_node: int | None = None
    """The most tasks that one node runs at once. A gang runs exactly so many on each node, and the rest on one more."""
    nodes: Sequence[str] = ()
    """Run only on nodes with these names."""
    avoid_nodes: Sequence[str] = ()
    """Do not run on nodes with these names."""
    keep: Sequence[str] = ()
    """Patterns for the files and folders to save in the cluster's store when each task, or the master, ends."""
    output: str | os.PathLike[str] | None = None
    """A path on the node to which output is also appended, such as `logs/%A_%a.log`."""
    exclude: Sequence[str] = ()
    """Patterns, in gitignore's syntax, for what to leave out of shipped folders. They override `.clewignore` files."""
    signal: WarningSignal | str | None = None
    """Such as `USR1@2m`: sent that long before a time limit or a drain's deadline, and at a warning of preemption."""
    kill_grace_ms: int | None = None
    """The time from TERM to KILL when a container is stopped. The default is 5 seconds."""
    image: str | os.PathLike[str] | None = None
    """The container image to run in: `docker://NAME`, a SIF file or OCI archive to ship, or `file://PATH` on nodes."""

    def spec(self, files: tuple[ShippedFile, ...] = ()) -> ApplicationSpec:
        """The specification that is logged. `files` are the shipped files, once they have been uploaded."""
        image = None if self.image is None else resolve_image(self.image).reference
        launch = launch_of(self.command, files, self.chdir, self.disk_mb, image, keep=self.keep, output=self.output)
        fields = {name: getattr(self, name, None) for name in ApplicationSpec.__struct_fields__} | {
            "kind": Kind.UNMANAGED if self.unmanaged else Kind.MASTER if self.master else Kind.TASKS,
            "launch": launch,
            "signal": WarningSignal.parse(self.signal) if isinstance(self.signal, str) else self.signal,
            "view_acl": _acl(self.view_acl),
            "modify_acl": _acl(self.modify_acl),
            "reservation_id": self.reservation_id and str(ReservationId(self.reservation_id)),
            "after": _application_ids(self.after),
            "after_failure": _application_ids(self.after_failure),
            "after_any": _application_ids(self.after_any),
        }
        try:
            return from_json(to_json(fields), ApplicationSpec)
        except UnicodeEncodeError as error:
            raise InvalidRequestError(f"{error.object[:80]!r} is not valid Unicode text. Give it in UTF-8.") from None
        except (msgspec.ValidationError, TypeError) as error:
            raise InvalidRequestError(f"The submission is malformed: {error}.") from None


def local_files(submission: Submission) -> Sequence[Source]:
    """The files to ship, other than archives. The image may be one."""
    image = None if submission.image is None else resolve_image(submission.image).local_file
    if image is None or isinstance(submission.files, str | os.PathLike):
        return submission.files
    return [*submission.files, image]


def spec_before_shipping(submission: Submission) -> ApplicationSpec:
    """For checks that should not wait for an upload. It has no files, and so no image."""
    return replace(submission, image=None).spec()


def _application_ids(given: Sequence[str]) -> list[str]:
    if isinstance(given, str):
        raise InvalidRequestError(f"Give dependencies as a list of ids, such as [{given[:80]!r}].")
    return [str(ApplicationId(str(each))) for each in given]


def _acl(given: Acl | str) -> Acl:
    if not isinstance(given, str):
        return given
    if given.partition(" ")[0].endswith(",") and given.partition(" ")[2].strip():
        raise InvalidRequestError(
            f"In the ACL {given[:80]!r}, the names after the space would be groups. "
            'Write users with no spaces, and then any groups: "ann,bo" or "ann,bo team".'
        )
    return Acl.parse(given)


def launch_of(
    command: Words,
    files: tuple[ShippedFile, ...],
    chdir: str | os.PathLike[str] | None,
    disk_mb: int | None = None,
    image: str | None = None,
    *,
    keep: Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
) -> Launch:
    if isinstance(keep, str):
        raise InvalidRequestError(f"Give the patterns to keep as a list, such as [{keep[:80]!r}].")
    if isinstance(command, str | os.PathLike):
        raise InvalidRequestError(f'Give the command as a list of words, such as ["sh", "-c", {str(command)[:80]!r}].')
    words = (os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word) for word in command)
    return Launch(
        tuple(words),
        files,
        None if chdir is None else os.fspath(chdir),
        disk_mb,
        image,
        keep=tuple(map(os.fspath, keep)),
        output=None if output is None else os.fspath(output),
    )
