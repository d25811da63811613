"""Turns a YARN launch context into a command and an environment that any Clew agent can run.

A NodeManager writes a launch script for each container, and so does this module. The script travels in the encrypted
environment, so only the command is readable in the log. The script copies local resources on the node, as the
container's own user: the server never opens a path that a submitter names.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from shlex import quote
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from clew.core.applications.spec import Launch
from clew.core.errors import InvalidRequestError
from clew.core.values import limits

_SCRIPT_VARIABLE = "CLEW_YARN_SCRIPT"
_SHELL_NAME = r"[A-Za-z_]\w*"
_PLACEHOLDERS = {
    "<LOG_DIR>": "$LOG_DIRS",
    "<CPS>": ":",
    "<ADD_OPENS>": "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED",
    "{{": "$",
    "}}": "",
}
# These redirections are removed. The agent captures stdout and stderr itself, and would miss what went to the files.
_OUTPUT_REDIRECTS = re.compile(r"(?:\s1?>>?\s*<LOG_DIR>/[\w.-]*stdout|\s2>>?\s*<LOG_DIR>/[\w.-]*stderr)(?![^\s;&|)])")
_UNPACKERS = {
    (".zip", ".jar"): "unzip -qo {source} -d {name}",
    (".tar.gz", ".tgz", ".tar"): "mkdir -p {name} && tar -xf {source} -C {name}",
}
# 125 is the exit code that an agent reports for any container that could not be set up.
_PREAMBLE = rf"""
unset {_SCRIPT_VARIABLE}
give_up() {{ echo "$1" >&2; exit 125; }}
export CONTAINER_ID="$CLEW_CONTAINER_ID" NM_HOST="$CLEW_NODE"
export LOCAL_DIRS="$CLEW_WORK_DIR/tmp" LOG_DIRS="$CLEW_WORK_DIR/logs"
mkdir -p "$LOCAL_DIRS" "$LOG_DIRS" || exit 125
if java=$(command -v java); then java=$(readlink -f "$java"); export JAVA_HOME="${{java%/bin/java}}"; fi
""".strip()


class LocalResource(Struct, frozen=True):
    """A file on shared storage, which the node copies or unpacks into the container's directory."""

    name: str
    url: str
    archive: bool = False
    timestamp: int = 0
    """If above 0, the launch fails unless this is the file's modification time, in epoch milliseconds."""


def launch_of(
    commands: Sequence[str], env: Mapping[str, str], resources: Sequence[LocalResource] = (), setup: Iterable[str] = ()
) -> tuple[Launch, dict[str, str]]:
    """Return a launch and its environment. `setup` is shell lines that run before the submitter's variables are set."""
    line = " ".join(commands)
    if not line.strip():
        raise InvalidRequestError("There is no command to run. Put one in the launch context's commands.")
    limits.require_count(resources, "local resources")
    script = [_PREAMBLE, *(step for each in resources for step in _localise(each)), *setup, *_exports(env)]
    # A NodeManager wraps the command in double quotes too. Clients escape their commands for that, and rely on
    # variables being expanded even inside single quotes.
    command = f'eval "${_SCRIPT_VARIABLE}"; exec bash -c "{_expand(_OUTPUT_REDIRECTS.sub("", line))}"'
    return Launch(("bash", "-c", command)), {_SCRIPT_VARIABLE: "\n".join(script)}


def _expand(text: str) -> str:
    for placeholder, replacement in _PLACEHOLDERS.items():
        text = text.replace(placeholder, replacement)
    return text


def _exports(env: Mapping[str, str]) -> Iterator[str]:
    """Clients send variables in no fixed order, so each is exported after the variables that its value refers to."""
    values = {name: _expand(env[name]) for name in sorted(env)}
    needs = {
        name: [other for other in re.findall(rf"\$\{{?({_SHELL_NAME})", value) if other in values and other != name]
        for name, value in values.items()
    }
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError:
        order = list(values)
    for name in order:
        if not re.fullmatch(_SHELL_NAME, name, re.ASCII):
            raise InvalidRequestError(f"{name[:80]!r} cannot name a shell variable. Use letters, digits and _ only.")
        yield f'export {name}="{values[name]}"'


def _localise(resource: LocalResource) -> Iterator[str]:
    """Shell lines that put one local resource in the container's directory, or exit with the reason."""
    path, target = _path_of(resource), PurePosixPath(resource.name)
    if not target.parts or target.is_absolute() or ".." in target.parts:
        raise InvalidRequestError(f"{resource.name[:200]!r} is not a path inside the container's directory.")
    source, name = quote(path), quote(f"./{target}")

    def step(command: str, problem: str) -> str:
        return f"{command} || give_up {quote(f'The local resource {path} {problem}')}"

    yield step(f"test -r {source}", "cannot be read on this node. Put it on storage that every node shares.")
    if resource.timestamp > 0:
        unchanged = f'test "$(date -r {source} +%s)" = {resource.timestamp // 1000}'
        yield step(unchanged, "has changed since it was submitted. Submit it again, with its present timestamp.")
    if len(target.parts) > 1:
        yield f"mkdir -p {quote(f'./{target.parent}')}"
    unpack = next((command for suffixes, command in _UNPACKERS.items() if path.lower().endswith(suffixes)), None)
    if resource.archive and unpack:
        yield step(unpack.format(source=source, name=name), "could not be unpacked.")
    else:
        yield step(f"cp -RL {source} {name} && chmod u+x {name}", "could not be copied.")


def _path_of(resource: LocalResource) -> str:
    url = urlsplit(resource.url.replace("[", "%5B").replace("]", "%5D"))
    if url.scheme not in ("file", "") or not url.path.startswith("/"):
        raise InvalidRequestError(
            f"The local resource {resource.url[:200]!r} is not a file:/// URL, and Clew does not read HDFS. "
            "Put it on storage that every node shares."
        )
    return unquote(url.path)
