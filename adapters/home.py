"""`CLEW_HOME`: the embedded log, the caches, the key, and what commands on this machine need to find the server."""

import os
import tempfile
from pathlib import Path
from typing import Protocol

import platformdirs


class HomeFiles(Protocol):
    """Short texts that a server keeps from one run to the next. A `Home` has a file for each."""

    def read(self, name: str) -> str | None: ...

    def write(self, name: str, text: str) -> None: ...


class MemoryHomeFiles(dict[str, str]):
    """For a server with no home."""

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
        """The one that the last server here used."""
        return self.read("log") or self.log_url

    def read(self, name: str) -> str | None:
        """A note such as `url`, `token`, `log` or `ca`, as the last server here left it."""
        try:
            return (self.path / name).read_text().strip() or None
        except OSError:
            return None

    def write(self, name: str, text: str) -> None:
        write_privately(self.path / name, f"{text}\n".encode())


def write_privately(path: Path, data: bytes) -> None:
    """Whole or not at all, and readable by its owner alone."""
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
