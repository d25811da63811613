"""The agent's event loop. It runs callbacks that other threads post, and callbacks for readable file descriptors."""

import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], None]


class EventLoop:
    def __init__(self) -> None:
        self._posted: deque[Callback] = deque()
        self._selector = selectors.DefaultSelector()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ, lambda: self._wakeup_reader.recv(4096))

    def post(self, callback: Callback) -> None:
        """Safe from any thread and from a signal handler, since it takes no lock."""
        self._posted.append(callback)
        with suppress(OSError):  # A wakeup is already pending, or the loop is closed.
            self._wakeup_writer.send(b".")

    def in_background(self, name: str, callback: Callback) -> None:
        """Run the callback on a daemon thread. If it raises, `run_once` raises the same error."""

        def run() -> None:
            try:
                callback()
            except Exception as error:
                failure = error

                def fail() -> None:
                    raise failure

                self.post(fail)

        threading.Thread(target=run, name=f"clew-agent-{name}", daemon=True).start()

    def watch(self, descriptor: int, callback: Callback) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, callback)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def run_once(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for callbacks to become due, and run them."""
        for key, _ in self._selector.select(0 if self._posted else timeout):
            key.data()
        for _ in range(len(self._posted)):
            self._posted.popleft()()

    def close(self) -> None:
        self._selector.close()
        self._wakeup_reader.close()
        self._wakeup_writer.close()
