"""The master's end of the workers' connections. Each has a thread, so a stalled worker holds up no other."""

import socket
import threading
import time
from contextlib import suppress

from clew import ClewError
from clew.iterative.barrier import Barrier
from clew.iterative.channel import Channel
from clew.iterative.crew import Crew
from clew.iterative.job import Stragglers
from clew.iterative.splits import MAX_WORKERS

SLOW_ITERATIONS = 3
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


class Hub:
    def __init__(self, secret: bytes, barrier: Barrier, crew: Crew, rules: Stragglers) -> None:
        self._secret, self._barrier, self._crew, self._rules = secret, barrier, crew, rules

    def accept_for_ever(self, listener: socket.socket) -> None:
        while True:
            try:
                link, _ = listener.accept()
                threading.Thread(target=self._greet, args=[link], daemon=True).start()
            except (OSError, RuntimeError):
                # Out of descriptors or threads. Strangers' connections time out, and a worker tries again.
                time.sleep(_PAUSE_WHEN_FULL)

    def _greet(self, link: socket.socket) -> None:
        # A worker that loses its connection makes another, and the crew hears of one that has died.
        with link, suppress(OSError):
            channel = Channel(link, self._secret, as_master=True)
            container_id = channel.receive().decode()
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
