"""Copy one output stream of a container to a file of bounded size."""

import os

_READ_BYTES = 2**16
_MAX_PIPE_BYTES = 2**20


class OutputCapture:
    def __init__(self, path: str, limit: int) -> None:
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        self.open = True
        self.size = 0
        self.write_error: str | None = None
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._limit = limit
        self._discarding = False

    def copy(self) -> int:
        """Copy what is in the pipe. Past the size limit it is still read, and discarded, so the job never blocks."""
        try:
            data = os.read(self.source, _READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            self.open = False
        elif not self._discarding:
            self._write(data)
        return len(data)

    def drain(self) -> None:
        """Copy what is left, up to one full pipe: a process outside the container may still be writing."""
        copied = 0
        while copied <= _MAX_PIPE_BYTES and (count := self.copy()):
            copied += count

    def close(self) -> None:
        os.close(self.source)
        os.close(self._file)

    def _write(self, data: bytes) -> None:
        remaining = self._limit - self.size
        if len(data) > remaining:
            data = (
                data[:remaining] + f"\n[clew: output cut at {self._limit:,} bytes, the agent's --max-output]\n".encode()
            )
            self._discarding = True
        try:
            while data:
                written = os.write(self._file, data)
                self.size += written
                data = data[written:]
        except OSError as error:
            self.write_error = error.strerror
            self._discarding = True
