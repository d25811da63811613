"""Opens a listening socket, with a clear error if that fails."""

import socket

from clew.core.errors import ConflictError

BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConflictError(f"Cannot listen on {host} port {port}: {cause}. Choose another host or port.") from None
