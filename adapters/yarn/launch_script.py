"""Turns a YARN launch context into a command and an environment that any Clew agent can run.

A NodeManager writes a launch script for each container, and so does this module. The script travels in the encrypted
environment, so only the command is readable in the log. The script copies local resources on the node, as the
container's own user: the server never opens a path that a submitter names. A second variable lists the resources, so
that an agent newer than 0.1.0 can use its cache for them (`agent/supervision/yarn_resources.py`).
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from msgspec import Struct, json

from clew.adapters.agent.supervision.messages import LISTED_VARIABLE, PLACED_VARIABLE, YarnResource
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
_UNPACKERS = {(".zip", ".jar"): "unzip", (".tar.gz", ".tgz", ".tar"): "tar"}
# 125 is the exit code that an agent reports for any container that could not be set up.
_PREAMBLE = rf"""
unset {_SCRIPT_VARIABLE}
give_up() {{ echo "$1" >&2; exit 125; }}
export CONTAINER_ID="$CLEW_CONTAINER_ID" NM_HOST="$CLEW_NODE"
export LOCAL_DIRS="$CLEW_WORK_DIR/tmp" LOG_DIRS="$CLEW_WORK_DIR/logs"
mkdir -p "$LOCAL_DIRS" "$LOG_DIRS" || exit 125
if java=$(command -v java); then java=$(readlink -f "$java"); export JAVA_HOME="${{java%/bin/java}}"; fi
""".strip()
# Its arguments are a resource's number, its path, its name, its date in seconds or nothing, and how to put it in place.
_LOCALISE = rf"""
localise() {{
  about="The local resource $2"
  test -r "$2" || give_up "$about cannot be read on this node. Put it on storage that every node shares."
  test -z "$4" || test "$(date -r "$2" +%s)" = "$4" ||
    give_up "$about has changed since it was submitted. Submit it again, with its present timestamp."
  case " ${PLACED_VARIABLE} " in *" $1 "*) return;; esac
  test -d "${{3%/*}}" || mkdir -p "${{3%/*}}"
  case $5 in
    unzip) unzip -qo "$2" -d "$3" || give_up "$about could not be unpacked.";;
    tar) mkdir -p "$3" && tar -xf "$2" -C "$3" || give_up "$about could not be unpacked.";;
    *) cp -RL "$2" "$3" && chmod u+x "$3" && touch -r "$2" "$3" || give_up "$about could not be copied.";;
  esac
}}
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
    steps = [_localise(number, each) for number, each in enumerate(resources)]
    localising = [_LOCALISE, *steps, f"unset {LISTED_VARIABLE} {PLACED_VARIABLE}"] if steps else []
    script = "\n".join([_PREAMBLE, *localising, *setup, *_exports(env)])
    listed = {LISTED_VARIABLE: json.encode(list(map(_for_agent, resources))).decode()} if steps else {}
    # A NodeManager wraps the command in double quotes too. Clients escape their commands for that, and rely on
    # variables being expanded even inside single quotes.
    command = f'eval "${_SCRIPT_VARIABLE}"; exec bash -c "{_expand(_OUTPUT_REDIRECTS.sub("", line))}"'
    return Launch(("bash", "-c", command)), {_SCRIPT_VARIABLE: script, **listed}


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


def _localise(number: int, resource: LocalResource) -> str:
    """A shell line that puts one local resource in the container's directory, or exits with the reason."""
    each = _for_agent(resource)
    seconds = "" if each.modified is None else str(each.modified)
    return shlex.join(["localise", str(number), each.path, f"./{each.name}", seconds, _unpacker(resource) or "cp"])


def _for_agent(resource: LocalResource) -> YarnResource:
    path, target = _path_of(resource), PurePosixPath(resource.name)
    if not target.parts or target.is_absolute() or ".." in target.parts:
        raise InvalidRequestError(f"{resource.name[:200]!r} is not a path inside the container's directory.")
    modified = resource.timestamp // 1000 if resource.timestamp > 0 else None
    return YarnResource(str(target), path, modified, unpack=_unpacker(resource) is not None)


def _unpacker(resource: LocalResource) -> str | None:
    path = _path_of(resource).lower()
    return next((name for suffixes, name in _UNPACKERS.items() if resource.archive and path.endswith(suffixes)), None)


def _path_of(resource: LocalResource) -> str:
    url = urlsplit(resource.url.replace("[", "%5B").replace("]", "%5D"))
    if url.scheme not in ("file", "") or not url.path.startswith("/"):
        raise InvalidRequestError(
            f"The local resource {resource.url[:200]!r} is not a file:/// URL, and Clew does not read HDFS. "
            "Put it on storage that every node shares."
        )
    return unquote(url.path)
