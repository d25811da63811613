"""Completes a submission from a script: its command, its files, and whatever its `#SBATCH` lines ask for."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from clew.adapters.cli.script import values
from clew.adapters.cli.script.allocation import allocation
from clew.adapters.cli.script.directives import PREFIX, Directives, NoEquivalentError
from clew.adapters.cli.script.variables import MENTION, slurm_variables
from clew.adapters.client.sources import FileContent
from clew.adapters.client.submission import Submission
from clew.core.errors import InvalidRequestError

MAX_SCRIPT_BYTES = 4 * 2**20
_VARIABLES_FILE = ".slurm-variables"
_COMMANDS = {
    "srun": "Run the command itself, and add --gang for a copy for each task.",
    "sbatch": "Submit every job at the start, with --after to order them.",
    "scontrol": "A gang's tasks get MASTER_ADDR, and a task that is preempted runs again by itself.",
}
_COMMAND = re.compile(rf"(?<![\w.-])({'|'.join(_COMMANDS)})\s")
_INSTEAD = {
    "account": "To add up usage by project, use --tag.",
    "begin": "To run a job at set times, use `clew schedule add`.",
    "container": "Use --image.",
    "deadline": "Use --lifetime.",
    "exclusive": "Ask for all of a node's vcores.",
    "hold": "The job may start at once.",
    "mail-type": "To be told of the end, submit a job with --after-any.",
    "nice": "Use --priority.",
    "no-requeue": "A task that is preempted, or whose node is lost, runs again.",
    "qos": "Use --queue or --priority.",
    "test-only": "The job is really submitted.",
    "tmp": "To limit the size of the job's folder, use --disk.",
}


def with_script(
    submission: Submission, path: str, given: Mapping[str, int], given_tasks: int | None = None
) -> tuple[Submission, list[str]]:
    """The completed submission, and a note for each thing in the script that is not honoured.

    `submission` is the command line's, with the script's arguments as its command. `given` has the amounts of resources
    that the command line set, and `given_tasks` is its `--tasks`.
    """
    name, text = Path(path).name, _read(path)
    directives = Directives(path, text)
    submission = _with_directives(submission, directives, name)
    size = allocation(directives, submission, given, given_tasks)
    submission = replace(submission, resource=size.resource, tasks=size.copies, tasks_per_node=size.tasks_per_node)
    for option in directives.not_taken():
        directives.remark(option, f"is ignored: Clew has no equivalent. {_INSTEAD.get(option, '')}".rstrip())

    interpreter = text.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1) if text.startswith("#!") else []
    if not interpreter:
        directives.note(1, "There is no #! line, so bash runs the script.")
    # The command starts in --chdir if there is one, so shipped files are named by their full paths.
    start = f'exec {shlex.join(interpreter or ["bash"])} "$CLEW_WORK_DIR/$0" "$@"'
    files = [FileContent(name, text.encode(errors="surrogateescape"), executable=True)]
    # Some libraries act differently when they see Slurm's variables, so other scripts do not get them.
    if PREFIX in text or MENTION.search(text):
        variables = slurm_variables(submission, size)
        _note_what_is_missing(directives, text, {*variables, *submission.env})
        exports = "".join(f"{variable}={word}; export {variable}\n" for variable, word in variables.items())
        files.append(FileContent(_VARIABLES_FILE, exports.encode(errors="surrogateescape")))
        start = f'. "$CLEW_WORK_DIR/{_VARIABLES_FILE}"; {start}'
    command = ["sh", "-c", start, name, *submission.command]
    return replace(submission, command=command, files=[*submission.files, *files]), directives.notes()


def _read(path: str) -> str:
    """The script without a byte order mark or Windows line ends, either of which would stop it from running."""
    if not path:
        raise InvalidRequestError("--script is empty. Give the path of a script.")
    with open(path, "rb") as file:
        data = file.read(MAX_SCRIPT_BYTES + 1)
    if b"\0" in data:
        raise InvalidRequestError(f"{path} is not a script in UTF-8. Save it as UTF-8, or ship a program with --file.")
    if len(data) > MAX_SCRIPT_BYTES:
        raise InvalidRequestError(f"{path} is over 4 MiB, the limit for a script. Ship its data with --file.")
    text = data.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")
    if not text.strip():
        raise InvalidRequestError(f"{path} is empty, so there is nothing to run.")
    if "\r" in text.partition("\n")[0]:
        raise InvalidRequestError(f"The lines of {path} end in CR alone. Save it with Unix line ends (LF).")
    return text


def _with_directives(given: Submission, directives: Directives, script_name: str) -> Submission:
    """Fill in what the command line left out, other than the size."""
    choose = directives.unless_given
    own_array: tuple[str, int | None] | None = (given.array, None) if given.array else None
    array, max_parallel = choose(own_array, "array", values.array) or (None, None)
    own_dependencies = {
        name: apps for name in ("after", "after_failure", "after_any") if (apps := getattr(given, name))
    }
    read_dependencies = partial(values.dependencies, partial(directives.remark, "dependency"))
    dependencies: dict[str, Any] = choose(own_dependencies, "dependency", read_dependencies) or {}
    chdir = choose(given.chdir, "chdir", os.path.abspath)
    output = choose(given.output, "output", values.output_path)
    if output and not (given.output or chdir or os.path.isabs(output)):
        directives.remark("output", "is in the job's own folder. If the nodes share yours, add `--chdir .`.")

    def same_as_output(path: str) -> None:
        if path != output:
            raise NoEquivalentError("--output's file gets both streams, and `clew app logs --stream` shows one.")

    directives.take("error", same_as_output)
    directives.take("requeue", str)
    directives.take("open-mode", lambda mode: _require(mode == "append", "output is always appended to its file."))
    directives.take(
        "kill-on-invalid-dep", lambda kill: _require(kill.lower() == "yes", "a job that can never run is killed.")
    )
    return replace(
        given,
        name=choose(given.name, "job-name", str) or script_name,
        queue=choose(given.queue, "partition", values.partition),
        time_limit_ms=choose(given.time_limit_ms, "time", values.time_limit),
        priority=choose(given.priority, "priority", _priority),
        reservation_id=choose(given.reservation_id, "reservation", _reservation),
        labels=choose(given.labels, "constraint", values.features) or (),
        nodes=choose(given.nodes, "nodelist", values.hosts) or (),
        avoid_nodes=choose(given.avoid_nodes, "exclude", values.hosts) or (),
        chdir=chdir,
        signal=choose(given.signal, "signal", values.signal),
        env={**(directives.take("export", values.exported) or {}), **given.env},
        array=array,
        max_parallel=max_parallel if given.max_parallel is None else given.max_parallel,
        output=output,
        **dependencies,
    )


def _require(honoured: bool, otherwise: str) -> None:
    if not honoured:
        raise NoEquivalentError(otherwise)


def _priority(text: str) -> int:
    _require(text.upper() != "TOP", "a priority is a number.")
    return values.count(text)


def _reservation(text: str) -> str:
    _require(text.startswith("reservation_"), "give the id from `clew reservation submit`.")
    return text


def _note_what_is_missing(directives: Directives, text: str, variables: Collection[str]) -> None:
    """Note the first use of each of Slurm's commands, and of each of its variables that is not set."""
    seen = {*variables, *re.findall(rf"({MENTION.pattern})=", text)}
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        for command in _COMMAND.findall(line.partition("#")[0]):
            if command not in seen:
                seen.add(command)
                directives.note(number, f"Clew has no {command}. {_COMMANDS[command]}")
        for variable in MENTION.findall(line):
            if variable not in seen:
                seen.add(variable)
                directives.note(number, f"{variable} is not set in this job.")
