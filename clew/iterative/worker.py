"""The program that runs in each worker's container: `python -m clew.iterative.worker`."""

import os
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import clew
from clew.iterative.channel import HANDSHAKE_TIMEOUT, MAX_MESSAGE_BYTES, Channel
from clew.iterative.computables import WorkerComputable, WorkerContext
from clew.iterative.job_spec import JobSpec, resolve_classes, work_dir
from clew.iterative.runners import Broadcast, WorkerRunner, user_traceback
from clew.iterative.splits import Share

ID_VARIABLE = "CLEW_ITERATIVE_WORKER"
ADDRESS_VARIABLE = "CLEW_ITERATIVE_MASTER"
SECRET_VARIABLE = "CLEW_ITERATIVE_SECRET"
FAILURE_FILE = "failure.txt"

_CONNECT_TIMEOUT = 60.0
_SERVER_TIMEOUT = 600.0
_MAX_RETRY_DELAY = 1.0


class MasterConnection:
    """The connection to the job's current master. It reconnects if the master is replaced."""

    def __init__(self) -> None:
        self._secret = bytes.fromhex(os.environ.pop(SECRET_VARIABLE))
        host, _, port = os.environ[ADDRESS_VARIABLE].rpartition(":")
        self._address: tuple[str, int] | None = host, int(port)
        self._connect()

    def receive(self) -> Broadcast:
        while True:
            try:
                data = self._channel.receive()
            except OSError:
                self._socket.close()
                self._connect()
            else:
                return Broadcast.unpacked(data)

    def send(self, reply: bytes) -> None:
        """If the master has gone, the reply is dropped. The next `receive` gets the new master's broadcast."""
        if len(reply) > MAX_MESSAGE_BYTES:
            raise clew.InvalidRequestError(f"The result is {len(reply):,} bytes, and the limit is 1 GiB. Send less.")
        with suppress(OSError):
            self._channel.send(reply)

    def wait_for_close(self) -> None:
        """The master closes the connection once it knows that this worker's exit is no failure."""
        with suppress(OSError):
            self._channel.receive()

    def _connect(self) -> None:
        delay, since = 0.02, time.monotonic()
        while True:
            if self._address:
                try:
                    return self._handshake(self._address)
                except OSError as error:
                    if time.monotonic() - since > _CONNECT_TIMEOUT:
                        raise clew.UnavailableError(
                            f"It cannot reach the master at {self._address[0]}, port {self._address[1]} ({error}). "
                            "Nodes must be able to connect to each other at the addresses that they --advertise."
                        ) from None
            time.sleep(delay)
            delay = min(delay * 1.5, _MAX_RETRY_DELAY)
            asked = time.monotonic()
            address = _registered_address()
            # While the server is down, the worker cannot learn of a new master, so that time does not count.
            since = since + time.monotonic() - asked if address == self._address else time.monotonic()
            self._address = address

    def _handshake(self, address: tuple[str, int]) -> None:
        self._socket = socket.create_connection(address, HANDSHAKE_TIMEOUT)
        try:
            self._channel = Channel(self._socket, self._secret, as_master=False)
            self._channel.send(os.environ["CLEW_CONTAINER_ID"].encode())
            self._channel.receive()
        except OSError:
            self._socket.close()
            raise
        self._socket.settimeout(None)


def _registered_address() -> tuple[str, int] | None:
    """The current master's address, if it has registered. Only this imports the client, which few workers need."""
    with clew.Client(patience=_SERVER_TIMEOUT) as client:
        report = client.get_application_report(os.environ["CLEW_APPLICATION_ID"])
    return (report.host, report.rpc_port) if report.state == "RUNNING" else None


def main() -> None:
    spec, number = JobSpec.unpack(), int(os.environ[ID_VARIABLE])
    _require_input(spec.shares[number - 1])
    context: WorkerContext[Any] = WorkerContext(
        total_iterations=spec.iterations,
        app_id=os.environ["CLEW_APPLICATION_ID"],
        container_id=number,
        workers=len(spec.shares),
        props=spec.props,
        splits=spec.shares[number - 1],
    )
    runner = WorkerRunner(resolve_classes(WorkerComputable, spec.worker_classes), context)
    connection = MasterConnection()
    broadcast = connection.receive()
    with runner.application(broadcast):
        while not broadcast.ending:
            connection.send(runner.step(broadcast))
            broadcast = connection.receive()
        runner.update_context(broadcast)
    connection.send(b"")
    connection.wait_for_close()


def _require_input(share: Share) -> None:
    for split in share:
        if not os.path.isfile(split.path) or os.path.getsize(split.path) < split.offset + split.length:
            raise clew.InvalidRequestError(
                f"The input {split.path} is missing on this node, or is shorter than when the job was submitted. Input "
                "that is not shipped must be on storage that every node can read."
            )


if __name__ == "__main__":
    try:
        main()
    except BaseException as error:
        failure = user_traceback(error)
        (work_dir() / FAILURE_FILE).write_text(failure, "utf-8", "backslashreplace")
        print(failure, file=sys.stderr)
        sys.stdout.flush()
        # A thread that the user's code left running must not keep a failed worker alive.
        os._exit(1)
