"""YARN's launch conventions, as a command and an environment that any agent can run.

A NodeManager writes a script for each container. So does this, and the script travels in the sealed environment, which
leaves only the command readable in the log. It copies local resources on the node, as the container's own user: the
server never opens a path that a submitter names.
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

_SCRIPT = "CLEW_YARN_SCRIPT"
_NAME = r"[A-Za-z_]\w*"
_MARKERS = {
    "<LOG_DIR>": "$LOG_DIRS",
    "<CPS>": ":",
    "<ADD_OPENS>": "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED",
    "{{": "$",
    "}}": "",
}
# Clew keeps a container's output itself, and would never see what went into these files.
_KEPT_OUTPUT = re.compile(r"(?:\s1?>>?\s*<LOG_DIR>/[\w.-]*stdout|\s2>>?\s*<LOG_DIR>/[\w.-]*stderr)(?![^\s;&|)])")
_UNPACKERS = {
    (".zip", ".jar"): "unzip -qo {source} -d {name}",
    (".tar.gz", ".tgz", ".tar"): "mkdir -p {name} && tar -xf {source} -C {name}",
}
# 125 is what an agent reports for any container that could not be set up.
_OPENING = rf"""
unset {_SCRIPT}
give_up() {{ echo "$1" >&2; exit 125; }}
export CONTAINER_ID="$CLEW_CONTAINER_ID" NM_HOST="$CLEW_NODE"
export LOCAL_DIRS="$CLEW_WORK_DIR/tmp" LOG_DIRS="$CLEW_WORK_DIR/logs"
mkdir -p "$LOCAL_DIRS" "$LOG_DIRS" || exit 125
if java=$(command -v java); then java=$(readlink -f "$java"); export JAVA_HOME="${{java%/bin/java}}"; fi
""".strip()


class LocalResource(Struct, frozen=True):
    """A file that every node can read, to be put in a container's directory."""

    name: str
    url: str
    archive: bool = False
    timestamp: int = 0
    """If above 0, the launch fails unless this is when the file was last changed."""


def launch_of(
    commands: Sequence[str], env: Mapping[str, str], resources: Sequence[LocalResource] = (), setup: Iterable[str] = ()
) -> tuple[Launch, dict[str, str]]:
    """A launch and its environment. `setup` is lines of shell that run before the submitter's variables are set."""
    line = " ".join(commands)
    if not line.strip():
        raise InvalidRequestError("There is no command to run. Put one in the launch context's commands.")
    limits.require_count(resources, "local resources")
    script = [_OPENING, *(step for each in resources for step in _localise(each)), *setup, *_exports(env)]
    # YARN's own double quotes. Clients escape for them, and count on variables expanding even within single quotes.
    command = f'eval "${_SCRIPT}"; exec bash -c "{_expand(_KEPT_OUTPUT.sub("", line))}"'
    return Launch(("bash", "-c", command)), {_SCRIPT: "\n".join(script)}


def _expand(text: str) -> str:
    for marker, meaning in _MARKERS.items():
        text = text.replace(marker, meaning)
    return text


def _exports(env: Mapping[str, str]) -> Iterator[str]:
    """A variable is set after those that its value names, since the order in which they arrive means nothing."""
    values = {name: _expand(env[name]) for name in sorted(env)}
    needs = {
        name: [other for other in re.findall(rf"\$\{{?({_NAME})", value) if other in values and other != name]
        for name, value in values.items()
    }
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError:
        order = list(values)
    for name in order:
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise InvalidRequestError(f"{name[:80]!r} cannot name a shell variable. Use letters, digits and _ only.")
        yield f'export {name}="{values[name]}"'


def _localise(resource: LocalResource) -> Iterator[str]:
    path, place = _path_of(resource), PurePosixPath(resource.name)
    if not place.parts or place.is_absolute() or ".." in place.parts:
        raise InvalidRequestError(f"{resource.name[:200]!r} is not a path inside the container's directory.")
    source, name = quote(path), quote(f"./{place}")

    def step(command: str, problem: str) -> str:
        return f"{command} || give_up {quote(f'The local resource {path} {problem}')}"

    yield step(f"test -r {source}", "cannot be read on this node. Put it on storage that every node shares.")
    if resource.timestamp > 0:
        unchanged = f'test "$(date -r {source} +%s)" = {resource.timestamp // 1000}'
        yield step(unchanged, "has changed since it was submitted. Submit it again, with its present timestamp.")
    if len(place.parts) > 1:
        yield f"mkdir -p {quote(f'./{place.parent}')}"
    unpack = next((way for endings, way in _UNPACKERS.items() if path.lower().endswith(endings)), None)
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
