"""A job's definition, and its outcome."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from clew import ClewError, InvalidRequestError, Resource
from clew.iterative.computables import Interceptor, MasterComputable, WorkerComputable
from clew.iterative.splits import MAX_WORKERS, Share, divide

Location = str | os.PathLike[str]
_MAX_SECONDS = 365 * 86_400


class JobFailedError(ClewError):
    """The job failed or was killed. The message has its diagnostics, such as the traceback from `compute`."""


class Stragglers(Struct, frozen=True, kw_only=True):
    """What to do about slow workers. Times are in seconds."""

    quorum: float = 1.0
    """The fraction of workers whose results are enough to finish an iteration, once it has lasted for `wait`."""
    wait: float = 5.0
    slow: float | None = None
    """A worker that takes this long in three iterations is replaced. The first of each process does not count."""
    timeout: float = 3600.0
    """A worker that takes this long in one iteration has failed."""


class Job(Struct, frozen=True, kw_only=True):
    """An iterative job. Give each class as itself, as `module:Class` or as `path/to/file.py:Class`."""

    worker: type[WorkerComputable[Any, Any]] | str
    master: type[MasterComputable[Any, Any]] | str
    input: Location | Sequence[Location] = ()
    """Files, and folders of files."""
    iterations: int = 50
    workers: int | None = None
    """The default is one for each file, or for each 128 MiB of a large one. If this is set, `input` may be empty."""
    props: Mapping[str, str] = {}
    worker_interceptors: Sequence[type[Interceptor] | str] = ()
    master_interceptors: Sequence[type[Interceptor] | str] = ()
    stragglers: Stragglers = Stragglers()
    checkpoint_every: float | None = None
    """Seconds between checkpoints. The default is a twentieth of the time that the master has run, from 1 to 60."""
    ship_input: bool | None = None
    """By default, input of up to 64 MiB is shipped. Every node must be able to read larger input at the same path."""
    master_resource: Resource | None = None
    """The default is a worker's memory and no vcores."""
    python: str | None = None
    """The interpreter on the nodes. The default is the submitter's path if a node has it, and otherwise `python3`."""

    def require_valid(self) -> None:
        stragglers = self.stragglers
        for what, number, lowest, highest in (
            ("The number of iterations", self.iterations, 1, 10**12),
            ("The number of workers", self.workers, 1, MAX_WORKERS),
            ("The fraction of workers to wait for", stragglers.quorum, 0, 1),
            ("The wait for stragglers, in seconds,", stragglers.wait, 0, _MAX_SECONDS),
            ("The time that makes a worker slow, in seconds,", stragglers.slow, 0.001, _MAX_SECONDS),
            ("The timeout of an iteration, in seconds,", stragglers.timeout, 0.001, _MAX_SECONDS),
            ("The time between checkpoints, in seconds,", self.checkpoint_every, 0.1, _MAX_SECONDS),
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
    """How many iterations ran."""
    halted: bool
    """Whether the master called `halt`."""
    result: Any
    """The master's last result."""
