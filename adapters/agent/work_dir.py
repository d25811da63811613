"""The agent's work directory, which holds its identity, its containers' directories and its cache of shipped files."""

import fcntl
import logging
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
import psutil
from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.agent.atomic_write import write_atomically
from clew.adapters.agent.container_handle import send_to_supervisor
from clew.adapters.agent.disk_usage import DiskUnit, space
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.messages import ContainerPaths, WatchOutput, read_state
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.values.cluster_ids import original_id, same_history

log = logging.getLogger(__name__)


class Identity(Struct, frozen=True):
    instance: str
    cluster_id: str | None = None
    epoch: int = 0
    node: str | None = None
    """The name under which the containers were started."""
    inode: int | None = None
    """The inode of `containers/`. It differs in a copy of the work directory, which is how a copy is detected."""


class WorkDir:
    """Locked by one agent at a time, until `close`."""

    identity: Identity

    def __init__(self, path: Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.blobs = self.path / "blobs"
        self.cache = self.path / "cache"
        self.container_dirs = self.path / "containers"
        self._identity_file = self.path / "identity.json"
        self._lock_file = self.path / "lock"
        # An agent that is root runs containers under other accounts, which must be able to reach their own directories.
        self._mode = 0o711 if os.geteuid() == 0 else 0o700
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._make_directories()
            self._lock = self._take_lock()
            try:
                self._load_identity()
            except BaseException:
                self.close()
                raise
        except BlockingIOError:
            raise ConflictError(f"Another agent is using {self.path}. Stop it, or give another --work-dir.") from None
        except (OSError, msgspec.DecodeError) as error:
            raise InvalidRequestError(f"Cannot use {self.path}: {error}. Give another --work-dir.") from None
        found = os.fstat(self._lock)
        self.session = uuid.uuid5(uuid.NAMESPACE_OID, f"{_boot_id()} {found.st_dev} {found.st_ino}").hex
        """Identifies this directory on this boot. It survives a restart of the agent, and differs in any copy."""

    def close(self) -> None:
        os.close(self._lock)

    def save_leader(self, node: str, cluster_id: str, epoch: int) -> None:
        """Store the newest leader's epoch, so that an older leader's orders are still ignored after a restart."""
        identity = replace(self.identity, node=node, cluster_id=cluster_id, epoch=epoch)
        if identity != self.identity:
            self._set_identity(identity)

    def paths(self, key: ContainerKey) -> ContainerPaths:
        return ContainerPaths(
            f"{self.container_dirs}/{quote(key.container_id, safe='')}+{quote(key.cluster_id, safe='')}"
        )

    def stored_key(self, key: ContainerKey) -> ContainerKey:
        """A container from before `clew restore` is stored under the id that its cluster had then."""
        if original_id(key.cluster_id) == key.cluster_id or os.path.isdir(self.paths(key).root):
            return key
        found = map(self.key_of, self.container_dirs.glob(f"{quote(key.container_id, safe='')}+*"))
        return next((each for each in found if each and same_history(each.cluster_id, key.cluster_id)), key)

    def key_of(self, root: Path) -> ContainerKey | None:
        """The container whose directory this is, or was."""
        container, plus, cluster = root.name.partition("+")
        return (
            ContainerKey(unquote(cluster), unquote(container)) if plus and root.parent == self.container_dirs else None
        )

    def create(self, key: ContainerKey) -> None:
        self._repair()
        _make_directory(self.paths(key).root, self._mode)

    def containers(self) -> list[ContainerKey]:
        return [key for root in self.container_dirs.iterdir() if (key := self.key_of(root))]

    def problem(self) -> str | None:
        try:
            self._repair()
            for unit in DiskUnit:
                if (found := space(self.container_dirs, unit)).short:
                    return f"The disk of {self.path} has less than {unit.format(found.reserve)} free. Free some space."
            with tempfile.TemporaryFile(dir=self.container_dirs, buffering=0) as probe:
                probe.write(b".")
        except OSError as error:
            return f"Cannot write in {self.container_dirs}: {error.strerror}."
        return None

    def _make_directories(self) -> None:
        for directory in (self.path, self.container_dirs, self.cache, self.blobs):
            if not directory.is_dir():
                _make_directory(directory, 0o700 if directory == self.blobs else self._mode)

    def _take_lock(self) -> int:
        lock = os.open(self._lock_file, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException:
            os.close(lock)
            raise
        return lock

    def _repair(self) -> None:
        """Recreate whatever was deleted while the agent ran. An unmounted disk is left for an operator to fix."""
        if all(map(Path.exists, (self.container_dirs, self.cache, self.blobs, self._identity_file, self._lock_file))):
            return
        held = os.fstat(self._lock)
        if next(filter(Path.exists, (self.path, *self.path.parents))).stat().st_dev != held.st_dev:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._make_directories()
        if not (self._lock_file.exists() and os.path.samestat(held, self._lock_file.stat())):
            old, self._lock = self._lock, self._take_lock()
            os.close(old)
        self.identity = replace(self.identity, inode=self.container_dirs.stat().st_ino)
        self._write_identity()
        log.warning("Some or all of %s was removed while the agent ran, and has been made again.", self.path)

    def _load_identity(self) -> None:
        inode = self.container_dirs.stat().st_ino
        if self._identity_file.exists():
            self.identity = msgspec.json.decode(self._identity_file.read_bytes(), type=Identity)
            # 0.1.0 recorded no inode.
            if self.identity.inode is None and not any(map(_runs_elsewhere, map(self.paths, self.containers()))):
                self._set_identity(replace(self.identity, inode=inode))
            if self.identity.inode == inode:
                return
            log.warning("%s is a copy, or has lost its containers. The agent starts as a new one.", self.path)
            self._disown_containers()
        self.identity = Identity(uuid.uuid4().hex, inode=inode)
        self._write_identity()

    def _disown_containers(self) -> None:
        """Delete copied launch records. They name the original agent's processes, which this agent must not kill."""
        for paths in map(self.paths, self.containers()):
            if not send_to_supervisor(paths, WatchOutput("stdout", 0)):
                with suppress(FileNotFoundError):
                    os.unlink(paths.record)

    def _write_identity(self) -> None:
        write_atomically(self._identity_file, [msgspec.json.encode(self.identity)])

    def _set_identity(self, identity: Identity) -> None:
        self.identity = identity
        try:
            self._write_identity()
        except OSError as error:
            log.warning("Could not write %s: %s", self._identity_file, error)


def _runs_elsewhere(paths: ContainerPaths) -> bool:
    """Whether the container's command is running in another directory, of which this one must be a copy."""
    state = read_state(paths)
    with suppress(psutil.Error, OSError, KeyError):
        if state and state.pid and (process := psutil.Process(state.pid)).create_time() == state.create_time:
            return not os.path.samefile(process.environ()["CLEW_WORK_DIR"], paths.work)
    return False


def _make_directory(path: Path | str, mode: int) -> None:
    os.mkdir(path, mode)
    os.chmod(path, mode)  # Whatever the umask.


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return str(psutil.boot_time())
