"""Copy one output stream of a container to a file of bounded size."""

import os

_PIECE = 2**16
_LARGEST_PIPE = 2**20


class Capture:
    def __init__(self, path: str, cap: int) -> None:
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        self.open = True
        self.size = 0
        self.write_error: str | None = None
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._cap = cap
        self._discarding = False

    def copy(self) -> int:
        """Take what is waiting. The pipe is read even past the cap, so that the job goes on."""
        try:
            data = os.read(self.source, _PIECE)
        except BlockingIOError:
            return 0
        if not data:
            self.open = False
        elif not self._discarding:
            self._keep(data)
        return len(data)

    def drain(self) -> None:
        """Take what is left, but do not wait on an outsider who was handed the pipe."""
        taken = 0
        while taken <= _LARGEST_PIPE and (count := self.copy()):
            taken += count

    def _keep(self, data: bytes) -> None:
        room = self._cap - self.size
        if len(data) > room:
            data = data[:room] + f"\n[clew: output cut at {self._cap:,} bytes, the agent's --max-output]\n".encode()
            self._discarding = True
        try:
            while data:
                written = os.write(self._file, data)
                self.size += written
                data = data[written:]
        except OSError as error:
            self.write_error = error.strerror
            self._discarding = True
