"""Return a finished container's copies of archives to the cache. A child of the supervisor does it, as their owner."""

import os
import pwd
import signal
import sys
from contextlib import suppress

from .archive_copies import Return, loans
from .container_exec import change_account
from .messages import CachedFile, CacheEntry, ContainerPaths, LaunchSpec, YarnResource
from .yarn_resources import remove_large_copies

_MAX_CHECK_SECONDS = 20


def return_archives(spec: LaunchSpec, account: pwd.struct_passwd | None) -> None:
    """Call this once the container has no processes. A copy that cannot be returned stays in its directory."""
    placed: list[CachedFile | YarnResource] = [*spec.files, *spec.resources]
    lent = [
        (file.entry, name, file.name)
        for number, file in enumerate(placed)
        if file.entry
        for name in loans(file.entry, spec.loan(number))
    ]
    if not (lent or spec.resources):
        return
    with suppress(OSError):
        if (child := os.fork()) == 0:
            try:
                if account:
                    change_account(account)
                # In reverse, since a later archive may be inside an earlier one.
                for entry, name, path in reversed(lent):
                    _return(entry, name, os.path.normpath(f"{ContainerPaths(spec.root).work}/{path}"))
                remove_large_copies(spec)
            finally:
                os._exit(0)
        # The user's other containers can signal the child.
        if os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]):
            os.kill(child, signal.SIGKILL)


def _return(entry: CacheEntry, lent: str, target: str) -> None:
    try:
        signal.alarm(_MAX_CHECK_SECONDS)
        planned = Return(entry, lent, target)
        signal.alarm(0)
        planned.carry_out()
    except (OSError, ValueError) as error:
        print(f"{target} was not returned to the cache: {error}", file=sys.stderr, flush=True)
