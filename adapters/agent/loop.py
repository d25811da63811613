"""The agent's one loop: other threads post work to it, and descriptors wake it."""

import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Work = Callable[[], None]


class Loop:
    def __init__(self) -> None:
        self._posted: deque[Work] = deque()
        self._selector = selectors.DefaultSelector()
        self._alarm, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ, lambda: self._alarm.recv(4096))

    def post(self, work: Work) -> None:
        """Safe from any thread and from a signal handler, since it takes no lock."""
        self._posted.append(work)
        with suppress(OSError):  # Already ringing, or closed.
            self._ringer.send(b".")

    def in_background(self, name: str, work: Work) -> None:
        """Run on a thread that does not hold up an exit. What it raises comes out of `turn`."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                failure = error

                def fail() -> None:
                    raise failure

                self.post(fail)

        threading.Thread(target=run, name=f"clew-agent-{name}", daemon=True).start()

    def watch(self, descriptor: int, work: Work) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, work)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def turn(self, timeout: float) -> None:
        """Wait for something to do, and do it."""
        for key, _ in self._selector.select(0 if self._posted else timeout):
            key.data()
        for _ in range(len(self._posted)):
            self._posted.popleft()()

    def close(self) -> None:
        self._selector.close()
        self._alarm.close()
        self._ringer.close()
