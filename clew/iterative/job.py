"""What a user says about a job, and what comes of it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from clew import ClewError, InvalidRequestError, Resource
from clew.iterative.computables import Interceptor, MasterComputable, WorkerComputable
from clew.iterative.splits import MAX_WORKERS, Share, divide

Location = str | os.PathLike[str]
_LONGEST_WAIT = 365 * 86_400


class JobFailedError(ClewError):
    """The job failed or was killed. The message has its diagnostics, such as the traceback from `compute`."""


class Stragglers(Struct, frozen=True, kw_only=True):
    """What to do about slow workers. Times are in seconds."""

    quorum: float = 1.0
    """The part of the workers with whose results an iteration may go on, once it has lasted for `wait`."""
    wait: float = 5.0
    slow: float | None = None
    """A worker that takes this long in three iterations is replaced. The first of each process does not count."""
    timeout: float = 3600.0
    """A worker that takes this long in one iteration has failed."""


class Job(Struct, frozen=True, kw_only=True):
    """A class may be given as itself, as `module:Class` or as `path/to/file.py:Class`."""

    worker: type[WorkerComputable[Any, Any]] | str
    master: type[MasterComputable[Any, Any]] | str
    input: Location | Sequence[Location] = ()
    """Files, and folders of files."""
    iterations: int = 50
    workers: int | None = None
    """Unless set, one for each file, or for each 128 MiB of a large one. If it is set, a job may have no input."""
    props: Mapping[str, str] = {}
    worker_interceptors: Sequence[type[Interceptor] | str] = ()
    master_interceptors: Sequence[type[Interceptor] | str] = ()
    stragglers: Stragglers = Stragglers()
    checkpoint_every: float | None = None
    """Seconds. Unless set, a twentieth of the time that the master has run, from 1 second to a minute."""
    ship_input: bool | None = None
    """Unless set, input of up to 64 MiB is shipped, and every node must be able to read a larger one at its path."""
    master_resource: Resource | None = None
    """Unless set, a worker's memory and no vcores."""
    python: str | None = None
    """The interpreter on the nodes. Unless set, the submitter's where a node has that path, and else its `python3`."""

    def require_valid(self) -> None:
        rules = self.stragglers
        for what, number, lowest, highest in (
            ("The number of iterations", self.iterations, 1, 10**12),
            ("The number of workers", self.workers, 1, MAX_WORKERS),
            ("The part of the workers to wait for", rules.quorum, 0, 1),
            ("The wait for stragglers, in seconds,", rules.wait, 0, _LONGEST_WAIT),
            ("The time that makes a worker slow, in seconds,", rules.slow, 0.001, _LONGEST_WAIT),
            ("The timeout of an iteration, in seconds,", rules.timeout, 0.001, _LONGEST_WAIT),
            ("The time between checkpoints, in seconds,", self.checkpoint_every, 0.1, _LONGEST_WAIT),
        ):
            if number is not None and not (isinstance(number, int | float) and lowest <= number <= highest):
                raise InvalidRequestError(f"{what} is {number!r}. Give a number from {lowest:,} to {highest:,}.")
        if not isinstance(self.iterations, int) or not isinstance(self.workers, int | None):
            raise InvalidRequestError("The numbers of iterations and of workers must be whole. Give them as ints.")
        for key, value in self.props.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise InvalidRequestError(f"The property {key!r} is {value!r}. Give names and values as text.")

    def shares(self) -> list[Share]:
        """Each worker's splits."""
        paths = [self.input] if isinstance(self.input, str | os.PathLike) else self.input
        if not paths:
            if not self.workers:
                raise InvalidRequestError("The job has no input. Name a file or a folder, or a number of workers.")
            return [()] * self.workers
        shares = divide(paths, self.workers)
        if len(shares) > MAX_WORKERS:
            raise InvalidRequestError(
                f"The input makes {len(shares):,} workers, and the limit is {MAX_WORKERS:,}. Say how many to use."
            )
        return shares


class Outcome(Struct, frozen=True, kw_only=True):
    application_id: str
    iterations: int
    """How many were run."""
    halted: bool
    """The master called `halt`."""
    result: Any
    """The master's last."""
