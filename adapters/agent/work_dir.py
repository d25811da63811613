"""The agent's directory: its identity, its containers' directories and its health."""

import fcntl
import logging
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.supervision.messages import Layout
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.units import format_size

log = logging.getLogger(__name__)

MIN_FREE_BYTES = 256 * 2**20
MIN_FREE_SHARE = 0.05


class Identity(Struct, frozen=True):
    instance: str
    cluster_id: str | None = None
    epoch: int = 0


class WorkDir:
    """Held by one agent at a time, until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.blobs = self.path / "blobs"
        self._containers = self.path / "containers"
        self._identity_file = self.path / "identity.json"
        # Root runs containers under other accounts, which must pass through to their own directories.
        self._mode = 0o711 if os.geteuid() == 0 else 0o700
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            for directory, mode in ((self.path, self._mode), (self._containers, self._mode), (self.blobs, 0o700)):
                if not directory.is_dir():
                    _make_directory(directory, mode)
            self._lock = os.open(self.path / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.identity = self._load_identity()
            except BaseException:
                self.close()
                raise
        except BlockingIOError:
            raise ConflictError(f"Another agent is using {self.path}. Stop it, or give another --work-dir.") from None
        except (OSError, msgspec.DecodeError) as error:
            raise InvalidRequestError(f"Cannot use {self.path}: {error}. Give another --work-dir.") from None

    def close(self) -> None:
        os.close(self._lock)

    def remember(self, cluster_id: str, epoch: int) -> None:
        """Keep the newest leader's epoch, so that a deposed one is not obeyed after a restart."""
        identity = Identity(self.identity.instance, cluster_id, epoch)
        if identity != self.identity:
            self.identity = identity
            try:
                write_whole(self._identity_file, msgspec.json.encode(identity))
            except OSError as error:
                log.warning("Could not write %s: %s", self._identity_file, error)

    def layout(self, key: ContainerKey) -> Layout:
        return Layout(f"{self._containers}/{quote(key.container_id, safe='')}+{quote(key.cluster_id, safe='')}")

    def create(self, key: ContainerKey) -> None:
        _make_directory(Path(self.layout(key).root), self._mode)

    def containers(self) -> list[ContainerKey]:
        names = (name.partition("+") for name in os.listdir(self._containers))
        return [ContainerKey(unquote(cluster), unquote(container)) for container, plus, cluster in names if plus]

    def remove(self, key: ContainerKey) -> None:
        """`rm` follows no link, and unlike shutil.rmtree it copes with any depth."""
        root = self.layout(key).root
        if os.geteuid() != 0:
            unlock = ["find", root, "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
            subprocess.run(unlock, env={"PATH": os.defpath}, capture_output=True)
        removal = subprocess.run(["rm", "-rf", root], env={"PATH": os.defpath}, capture_output=True)
        if removal.returncode:
            log.warning("Could not remove %s: %s", root, removal.stderr[:500].decode(errors="replace"))

    def problem(self) -> str | None:
        try:
            disk = shutil.disk_usage(self._containers)
            needed = int(min(MIN_FREE_BYTES, disk.total * MIN_FREE_SHARE))
            if disk.free < needed:
                return f"The disk of {self.path} has less than {format_size(needed >> 20)} free. Make room on it."
            with tempfile.TemporaryFile(dir=self._containers, buffering=0) as probe:
                probe.write(b".")
        except OSError as error:
            return f"Cannot write in {self._containers}: {error.strerror}."
        return None

    def _load_identity(self) -> Identity:
        if not self._identity_file.exists():
            write_whole(self._identity_file, msgspec.json.encode(Identity(uuid.uuid4().hex)))
        return msgspec.json.decode(self._identity_file.read_bytes(), type=Identity)


def write_whole(path: Path, content: bytes) -> None:
    """Leave all of `content` at `path` or none of it, even after a power cut."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _make_directory(path: Path, mode: int) -> None:
    path.mkdir(mode)
    path.chmod(mode)  # Whatever the umask.
