"""The home folder, `CLEW_HOME`: the embedded log, the caches, the key, and the local server's address and token."""

import os
import tempfile
from pathlib import Path
from typing import Protocol

import platformdirs


class HomeFiles(Protocol):
    """Small text files that a server keeps from one run to the next. `Home` stores them on disk."""

    def read(self, name: str) -> str | None: ...

    def write(self, name: str, text: str) -> None: ...


class MemoryHomeFiles(dict[str, str]):
    """Keeps them in memory, for a simulated server."""

    def read(self, name: str) -> str | None:
        return self.get(name)

    def write(self, name: str, text: str) -> None:
        self[name] = text


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = (
            Path(path or os.environ.get("CLEW_HOME") or platformdirs.user_data_dir("clew")).expanduser().absolute()
        )
        self.log_url = f"sqlite:///{self.path / 'events.db'}"
        self.key_file = self.path / "key"
        self.caches = self.path / "cache"

    @property
    def last_log(self) -> str:
        """The URL of the log that the last server in this home used."""
        return self.read("log") or self.log_url

    def read(self, name: str) -> str | None:
        """The text of a file such as `url`, `token`, `log` or `ca`, or None if it is missing or empty."""
        try:
            return (self.path / name).read_text().strip() or None
        except OSError:
            return None

    def write(self, name: str, text: str) -> None:
        write_privately(self.path / name, f"{text}\n".encode())


def write_privately(path: Path, data: bytes) -> None:
    """Write a file atomically, readable only by its owner."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-", delete=False) as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, path)
        except OSError:
            os.unlink(file.name)
            raise
