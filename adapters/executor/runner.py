"""The main module of a task that `clew.Executor` submitted: it makes the task's calls, and saves their outcome.

It is shipped with the calls, and imports only the standard library and the cloudpickle beside it. So a node, or an
image, needs nothing but Python.
"""

import os
import pickle
import sys
import traceback
import zipfile
from pathlib import Path

FUNCTION, ARGUMENTS, MODULES, PYTHON = "function", "arguments", "modules", "python"
"""The entries of the zip file."""
OUTCOME_FILE = "logs/clew-outcome.pickle"
"""Holds (the pickled results or error, the error's traceback). Either is None if there is none.

It is in the log folder, which is saved if the cluster has a store."""


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def main() -> int:
    bundle, work = sys.path[0], os.environ["CLEW_WORK_DIR"]
    with zipfile.ZipFile(bundle) as entries:
        wanted, function = entries.read(PYTHON).decode(), entries.read(FUNCTION)
        arguments = entries.read(f"{ARGUMENTS}/{os.environ['CLEW_TASK_INDEX']}")
    if wanted != python_version():
        sys.exit(
            f"The function needs Python {wanted}, and {sys.executable} is {python_version()}. "
            "Give the Executor the `python` to use on the nodes."
        )
    import cloudpickle

    sys.path[1:1] = [f"{bundle}/{MODULES}", work]
    value, remote_traceback = None, None
    try:
        call = pickle.loads(function)
        value = cloudpickle.dumps([call(*args, **kwargs) for args, kwargs in pickle.loads(arguments)])
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        remote_traceback = "".join(traceback.format_exception(type(error), error, frames))
        sys.stderr.write(remote_traceback)
        try:
            value = cloudpickle.dumps(error)
        except Exception:
            value = None
    outcome = Path(work, OUTCOME_FILE)
    outcome.parent.mkdir(exist_ok=True)
    outcome.write_bytes(pickle.dumps((value, remote_traceback)))
    return 1 if remote_traceback else 0


if __name__ == "__main__":
    sys.exit(main())
