"""A network that has only loopback, for programs that listen on every address and cannot be told not to."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import ExitStack, contextmanager

import pytest

NAMESPACES = {"net": 0x40000000, "uts": 0x04000000}
SET_INTERFACE_FLAGS, UP = 0x8914, 1
libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def only_loopback():
    """Move this thread, and all that it starts, to a new network in which the machine is named `localhost`."""
    with ExitStack() as stack:
        former = [stack.enter_context(open(f"/proc/thread-self/ns/{name}")) for name in NAMESPACES]
        if libc.unshare(sum(NAMESPACES.values())):
            pytest.skip(f"This test needs a network namespace, and so root: {os.strerror(ctypes.get_errno())}.")
        try:
            socket.sethostname("localhost")
            with socket.socket() as probe:
                fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
            yield
        finally:
            assert not any(libc.setns(each.fileno(), 0) for each in former)
