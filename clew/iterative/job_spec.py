"""A validated job, with all that its processes need. It reaches them in an archive that is shipped with the job."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import ZipFile, ZipInfo

from msgspec import Struct, json
from msgspec.structs import replace

from clew import InvalidRequestError
from clew.iterative.computables import Interceptor, MasterComputable, WorkerComputable
from clew.iterative.job import Job, Stragglers
from clew.iterative.splits import Share
from clew.iterative.user_classes import resolve

FOLDER = "clew-job"
MAX_SHIPPED_INPUT = 64 * 2**20
_SPEC_FILE = "plan.json"


class JobClasses(NamedTuple):
    """For the workers and for the master: the computable's class, followed by the interceptors' classes."""

    worker: list[type[Any]]
    master: list[type[Any]]

    @classmethod
    def of(cls, job: Job, folders: Iterable[Path] = ()) -> Self:
        folders = [*folders, Path.cwd()]
        return cls(
            resolve_classes(WorkerComputable, [job.worker, *job.worker_interceptors], folders),
            resolve_classes(MasterComputable, [job.master, *job.master_interceptors], folders),
        )


def resolve_classes(base: type[Any], given: Iterable[type[Any] | str], folders: Iterable[Path] = ()) -> list[type[Any]]:
    return [resolve(each, Interceptor if index else base, folders) for index, each in enumerate(given)]


class JobSpec(Struct, frozen=True, kw_only=True):
    worker_classes: list[str]
    master_classes: list[str]
    shares: list[Share]
    iterations: int
    props: dict[str, str]
    stragglers: Stragglers
    checkpoint_every: float | None
    attempts: int
    resource: dict[str, int]
    """The size of each worker's container."""
    python: list[str]
    """The command that starts the interpreter."""
    env_names: list[str]
    """The names of the submitter's environment variables, which the master passes on to workers."""
    chdir: str | None

    def pack(self, archive: Path, modules: dict[Path, Path], ship_input: bool | None) -> None:
        """Write the archive. The same job gives the same bytes, so a retried submission is recognised as one."""
        inputs = list(dict.fromkeys(split.path for share in self.shares for split in share))
        size = sum(map(os.path.getsize, inputs))
        if ship_input and size > MAX_SHIPPED_INPUT:
            raise InvalidRequestError(
                f"The input is {size:,} bytes, and at most {MAX_SHIPPED_INPUT >> 20} MiB is shipped. Put it on storage "
                "that the nodes can read."
            )
        shipped = inputs if ship_input is not False and size <= MAX_SHIPPED_INPUT else []
        moved = {path: f"input/{index}/{Path(path).name}" for index, path in enumerate(shipped)}
        files = {f"modules/{name.as_posix()}": file for name, file in modules.items()}
        files |= {name: Path(path) for path, name in moved.items()}
        shares = [tuple(replace(each, path=moved.get(each.path, each.path)) for each in one) for one in self.shares]
        with ZipFile(archive, "w") as packed:
            packed.writestr(ZipInfo(_SPEC_FILE), json.encode(replace(self, shares=shares)))
            for name, file in sorted(files.items()):
                packed.writestr(ZipInfo(name), file.read_bytes())

    @classmethod
    def unpack(cls) -> Self:
        """In a container: read the spec, and make the user's modules and files importable."""
        folder = work_dir() / FOLDER
        sys.path[:0] = [str(work_dir()), str(folder / "modules")]
        spec = json.decode((folder / _SPEC_FILE).read_bytes(), type=cls)
        shares = [tuple(replace(each, path=str(folder / each.path)) for each in one) for one in spec.shares]
        return replace(spec, shares=shares)

    def command(self, role: str) -> list[str]:
        # With -P, a user's file in the starting directory cannot shadow a module that Clew itself imports.
        return [*self.python, "-P", "-m", f"clew.iterative.{role}"]


def work_dir() -> Path:
    return Path(os.environ["CLEW_WORK_DIR"])
