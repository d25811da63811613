"""Taking a port, or saying why it cannot be had."""

import socket

from clew.core.errors import ConflictError

BACKLOG = 4096
_ACCEPTED_EACH_TURN = 64


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConflictError(f"Cannot listen on {host} port {port}: {cause}. Choose another host or port.") from None


def with_copies(listening: socket.socket) -> list[socket.socket]:
    """uvloop accepts one connection a turn from each socket, and a busy server's turns are long.

    Listening on many copies keeps a newcomer from waiting a turn for everyone who came before it.
    """
    return [listening, *(listening.dup() for _ in range(_ACCEPTED_EACH_TURN - 1))]
