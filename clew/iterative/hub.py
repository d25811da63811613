"""The master's end of the workers' connections. Each has a thread, so a stalled worker holds up no other."""

import socket
import threading
import time
from contextlib import suppress

from clew import ClewError
from clew.iterative.barrier import Barrier
from clew.iterative.channel import GREETING_TIMEOUT, Channel
from clew.iterative.crew import Crew
from clew.iterative.job import Stragglers
from clew.iterative.splits import MAX_WORKERS

SLOW_ITERATIONS = 3
SPARE_GREETINGS = 64
"""How many more connections than there are workers may be greeting at once. Past that, the oldest is closed."""
_PAUSE_WHEN_FULL = 0.1


def listen(host: str) -> socket.socket:
    """On the node's advertised address alone, so that a cluster on loopback opens no port to the network."""
    try:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=MAX_WORKERS)
    except OSError as error:
        raise ClewError(
            f"The master cannot listen on {host} ({error}). Give the node's agent one of its own addresses, with "
            "--advertise."
        ) from None


class _Greetings:
    """The connections that have yet to prove that they have the secret, oldest first, with their deadlines."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._deadlines: dict[socket.socket, float] = {}

    def begin(self, link: socket.socket) -> None:
        with self._lock:
            self._deadlines[link] = time.monotonic() + GREETING_TIMEOUT

    def end(self, link: socket.socket) -> None:
        with self._lock:
            self._deadlines.pop(link, None)

    def enforce_limits(self) -> None:
        with self._lock:
            for link, deadline in list(self._deadlines.items()):
                if len(self._deadlines) <= self._most and time.monotonic() < deadline:
                    break
                del self._deadlines[link]
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)


class Hub:
    def __init__(self, secret: bytes, barrier: Barrier, crew: Crew, rules: Stragglers, workers: int) -> None:
        self._secret, self._barrier, self._crew, self._rules = secret, barrier, crew, rules
        self._greetings = _Greetings(workers + SPARE_GREETINGS)

    def accept_until_closed(self, listener: socket.socket) -> None:
        listener.settimeout(GREETING_TIMEOUT / 10)
        while listener.fileno() >= 0:
            try:
                link, _ = listener.accept()
                self._greetings.begin(link)
                threading.Thread(target=self._greet, args=[link], daemon=True).start()
            except TimeoutError:
                pass
            except (OSError, RuntimeError):
                # Out of descriptors or threads. Strangers' connections time out, and a worker tries again.
                time.sleep(_PAUSE_WHEN_FULL)
            self._greetings.enforce_limits()

    def _greet(self, link: socket.socket) -> None:
        # A worker that loses its connection makes another, and the crew hears of one that has died.
        with link, suppress(OSError):
            try:
                channel = Channel(link, self._secret, as_master=True)
                container_id = channel.receive().decode()
            finally:
                self._greetings.end(link)
            if worker := self._crew.worker_in(container_id):
                channel.send(b"")
                link.settimeout(self._rules.timeout)
                self._serve(channel, worker, container_id)

    def _serve(self, channel: Channel, worker: int, container_id: str) -> None:
        rules, answered, slow = self._rules, 0, 0
        while slow < SLOW_ITERATIONS:
            loading = not answered
            answered, order = self._barrier.next_order(answered)
            started = time.monotonic()
            try:
                channel.send(order)
                reply = channel.receive()
            except TimeoutError as error:
                # The kernel's own timeout, which has an errno, means only that the connection is broken.
                if error.errno is None:
                    why = f"It gave no result in {rules.timeout:g} seconds. If it needs longer, raise the timeout."
                    self._crew.dismiss(container_id, why, failed=True)
                return
            if not self._crew.heard_from(container_id):
                return
            self._barrier.reply(worker, answered, reply)
            if self._barrier.is_done(worker):
                return
            slow += not loading and rules.slow is not None and time.monotonic() - started >= rules.slow
        self._crew.dismiss(container_id, f"It took over {rules.slow:g} seconds in {slow} iterations.", failed=False)
