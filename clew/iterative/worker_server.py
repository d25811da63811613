"""The master's server for its workers' connections. Each has its own thread, so a stalled worker blocks no other."""

import socket
import threading
import time
from contextlib import suppress

from clew import ClewError
from clew.iterative.barrier import Barrier
from clew.iterative.channel import HANDSHAKE_TIMEOUT, Channel
from clew.iterative.job import Stragglers
from clew.iterative.splits import MAX_WORKERS
from clew.iterative.worker_pool import WorkerPool

SLOW_ITERATIONS = 3
SPARE_HANDSHAKES = 64
"""How many handshakes may be pending, beyond one for each worker. Past that, the oldest is closed."""
_ACCEPT_RETRY_SECONDS = 0.1


def listen(host: str) -> socket.socket:
    """Listen only on the node's advertised address, so that a cluster on loopback opens no port to the network."""
    try:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=MAX_WORKERS)
    except OSError as error:
        raise ClewError(
            f"The master cannot listen on {host} ({error}). Give the node's agent one of its own addresses, with "
            "--advertise."
        ) from None


class _PendingHandshakes:
    """Connections that have not yet proved that they have the secret, oldest first, with their deadlines."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._deadlines: dict[socket.socket, float] = {}

    def begin(self, sock: socket.socket) -> None:
        with self._lock:
            self._deadlines[sock] = time.monotonic() + HANDSHAKE_TIMEOUT

    def end(self, sock: socket.socket) -> None:
        with self._lock:
            self._deadlines.pop(sock, None)

    def enforce_limits(self) -> None:
        with self._lock:
            for sock, deadline in list(self._deadlines.items()):
                if len(self._deadlines) <= self._limit and time.monotonic() < deadline:
                    break
                del self._deadlines[sock]
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)


class WorkerServer:
    def __init__(self, secret: bytes, barrier: Barrier, pool: WorkerPool, stragglers: Stragglers, workers: int) -> None:
        self._secret, self._barrier, self._pool, self._stragglers = secret, barrier, pool, stragglers
        self._handshakes = _PendingHandshakes(workers + SPARE_HANDSHAKES)

    def accept_until_closed(self, listener: socket.socket) -> None:
        listener.settimeout(HANDSHAKE_TIMEOUT / 10)
        while listener.fileno() >= 0:
            try:
                sock, _ = listener.accept()
                self._handshakes.begin(sock)
                threading.Thread(target=self._handshake, args=[sock], daemon=True).start()
            except TimeoutError:
                pass
            except (OSError, RuntimeError):
                # Out of descriptors or threads. Unauthenticated connections will time out, and workers retry.
                time.sleep(_ACCEPT_RETRY_SECONDS)
            self._handshakes.enforce_limits()

    def _handshake(self, sock: socket.socket) -> None:
        # Errors are ignored: a worker that loses its connection reconnects, and the pool learns of one that dies.
        with sock, suppress(OSError):
            try:
                channel = Channel(sock, self._secret, as_master=True)
                container_id = channel.receive().decode()
            finally:
                self._handshakes.end(sock)
            if worker := self._pool.worker_in(container_id):
                channel.send(b"")
                sock.settimeout(self._stragglers.timeout)
                self._serve(channel, worker, container_id)

    def _serve(self, channel: Channel, worker: int, container_id: str) -> None:
        stragglers, last_round, slow = self._stragglers, 0, 0
        while slow < SLOW_ITERATIONS:
            loading = not last_round
            last_round, broadcast = self._barrier.next_broadcast(last_round)
            started = time.monotonic()
            try:
                channel.send(broadcast)
                reply = channel.receive()
            except TimeoutError as error:
                # The kernel's own timeout, which has an errno, means only that the connection is broken.
                if error.errno is None:
                    why = f"It gave no result in {stragglers.timeout:g} seconds. If it needs longer, raise the timeout."
                    self._pool.stop_worker(container_id, why, failed=True)
                return
            if not self._pool.record_reply(container_id):
                return
            self._barrier.reply(worker, last_round, reply)
            if self._barrier.is_done(worker):
                return
            slow += not loading and stragglers.slow is not None and time.monotonic() - started >= stragglers.slow
        self._pool.stop_worker(
            container_id, f"It took over {stragglers.slow:g} seconds in {slow} iterations.", failed=False
        )
