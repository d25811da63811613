"""The program in a worker's container."""

import os
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import clew
from clew.iterative.channel import GREETING_TIMEOUT, MAX_MESSAGE_BYTES, Channel
from clew.iterative.computables import WorkerComputable, WorkerContext
from clew.iterative.plan import Plan, side_classes, work_dir
from clew.iterative.sides import Order, WorkerSide, users_traceback
from clew.iterative.splits import Share

ID_VARIABLE = "CLEW_ITERATIVE_WORKER"
ADDRESS_VARIABLE = "CLEW_ITERATIVE_MASTER"
SECRET_VARIABLE = "CLEW_ITERATIVE_SECRET"
FAILURE_FILE = "failure.txt"

_UNREACHABLE_AFTER = 60.0
_SERVER_PATIENCE = 600.0
_LONGEST_PAUSE = 1.0


class Uplink:
    """The connection to whichever master the job has now."""

    def __init__(self) -> None:
        self._secret = bytes.fromhex(os.environ.pop(SECRET_VARIABLE))
        host, _, port = os.environ[ADDRESS_VARIABLE].rpartition(":")
        self._address: tuple[str, int] | None = host, int(port)
        self._connect()

    def receive(self) -> Order:
        while True:
            try:
                data = self._channel.receive()
            except OSError:
                self._link.close()
                self._connect()
            else:
                return Order.unpacked(data)

    def send(self, reply: bytes) -> None:
        """If the master has gone, the reply is dropped, and the next `receive` has what its successor wants."""
        if len(reply) > MAX_MESSAGE_BYTES:
            raise clew.InvalidRequestError(f"The result is {len(reply):,} bytes, and the limit is 1 GiB. Send less.")
        with suppress(OSError):
            self._channel.send(reply)

    def wait_to_be_dismissed(self) -> None:
        """The master closes the connection once it knows that this worker's exit is no failure."""
        with suppress(OSError):
            self._channel.receive()

    def _connect(self) -> None:
        pause, since = 0.02, time.monotonic()
        while True:
            if self._address:
                try:
                    return self._greet(self._address)
                except OSError as error:
                    if time.monotonic() - since > _UNREACHABLE_AFTER:
                        raise clew.UnavailableError(
                            f"It cannot reach the master at {self._address[0]}, port {self._address[1]} ({error}). "
                            "Nodes must be able to connect to each other at the addresses that they --advertise."
                        ) from None
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            asked = time.monotonic()
            address = _registered_address()
            # While the server is away, nobody can tell that the master has died, so that time does not count.
            since = since + time.monotonic() - asked if address == self._address else time.monotonic()
            self._address = address

    def _greet(self, address: tuple[str, int]) -> None:
        self._link = socket.create_connection(address, GREETING_TIMEOUT)
        try:
            self._channel = Channel(self._link, self._secret, as_master=False)
            self._channel.send(os.environ["CLEW_CONTAINER_ID"].encode())
            self._channel.receive()
        except OSError:
            self._link.close()
            raise
        self._link.settimeout(None)


def _registered_address() -> tuple[str, int] | None:
    """The client is imported only now, as most workers never need it."""
    with clew.Client(patience=_SERVER_PATIENCE) as client:
        report = client.get_application_report(os.environ["CLEW_APPLICATION_ID"])
    return (report.host, report.rpc_port) if report.state == "RUNNING" else None


def main() -> None:
    plan, number = Plan.unpack(), int(os.environ[ID_VARIABLE])
    _require_input(plan.shares[number - 1])
    context: WorkerContext[Any] = WorkerContext(
        total_iterations=plan.iterations,
        app_id=os.environ["CLEW_APPLICATION_ID"],
        container_id=number,
        workers=len(plan.shares),
        props=plan.props,
        splits=plan.shares[number - 1],
    )
    side = WorkerSide(side_classes(WorkerComputable, plan.worker_classes), context)
    uplink = Uplink()
    order = uplink.receive()
    with side.application(order):
        while not order.ending:
            uplink.send(side.step(order))
            order = uplink.receive()
        side.obey(order)
    uplink.send(b"")
    uplink.wait_to_be_dismissed()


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
        failure = users_traceback(error)
        (work_dir() / FAILURE_FILE).write_text(failure, "utf-8", "backslashreplace")
        print(failure, file=sys.stderr)
        sys.stdout.flush()
        # A thread that the user's code left running must not keep a failed worker alive.
        os._exit(1)
