"""Turns a YARN launch context into a command and an environment that any Clew agent can run.

A NodeManager writes a launch script for each container, and so does this module. The script travels in the encrypted
environment, so only the command is readable in the log. The script copies local resources on the node, as the
container's own user: the server never opens a path that a submitter names. A second variable lists the resources,
both for the script and for the agent, which fetches remote ones and caches archives before the script runs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from clew.adapters.agent.supervision.yarn_launch import (
    CREDENTIALS_VARIABLE,
    FETCHED_FOLDER,
    LISTED_VARIABLE,
    PLACED_VARIABLE,
    SCRATCH_FOLDER,
    SHUFFLE_VARIABLE,
)
from clew.adapters.api_contract.results import LOG_FOLDER
from clew.adapters.yarn.local_resources import LocalResource, list_for_node
from clew.core.applications.spec import Launch
from clew.core.errors import InvalidRequestError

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
# 125 is the exit code that an agent reports for any container that could not be set up.
_PREAMBLE = rf"""
unset {_SCRIPT_VARIABLE} {CREDENTIALS_VARIABLE} {SHUFFLE_VARIABLE}
give_up() {{ echo "$1" >&2; exit 125; }}
export CONTAINER_ID="$CLEW_CONTAINER_ID" NM_HOST="$CLEW_NODE_HOST"
export USER="$CLEW_APPLICATION_USER" LOGNAME="$CLEW_APPLICATION_USER"
export LOCAL_DIRS="$CLEW_WORK_DIR/{SCRATCH_FOLDER}" LOG_DIRS="$CLEW_WORK_DIR/{LOG_FOLDER}"
mkdir -p "$LOCAL_DIRS" "$LOG_DIRS" || exit 125
if test -z "$JAVA_HOME" && java=$(command -v java); then
  java=$(readlink -f "$java"); export JAVA_HOME="${{java%/bin/java}}"
fi
""".strip()
_LOCALISE = rf"""
field() {{ IFS= read -rd '' "$1"; }}
localise() {{
  about="The local resource $source" path=$source
  case $source in /*) ;; *)
    path=./{FETCHED_FOLDER}/$number
    test -e "$path" || give_up "$about cannot be fetched by an agent of Clew 0.1.0. Upgrade this node's agent.";;
  esac
  test -r "$path" || give_up "$about cannot be read on this node. Put it on storage that every node shares."
  test "$timestamp" = 0 || test "$(date -r "$path" +%s)" = $((timestamp / 1000)) ||
    give_up "$about has changed since it was submitted. Submit it again, with its present timestamp."
  case " ${PLACED_VARIABLE} " in *" $number "*) return;; esac
  test -d "${{name%/*}}" || mkdir -p "${{name%/*}}"
  case $unpacker in
    unzip) unzip -qo "$path" -d "$name" || give_up "$about could not be unpacked.";;
    tar) mkdir -p "$name" && tar -xf "$path" -C "$name" || give_up "$about could not be unpacked.";;
    *) cp -RL "$path" "$name" && chmod u+x "$name" && touch -r "$path" "$name" ||
      give_up "$about could not be copied.";;
  esac
}}
(
  set -o pipefail; number=0
  echo "${LISTED_VARIABLE}" | base64 -d | gzip -d |
    while field name && field source && field timestamp && field unpacker; do
      name=./$name; localise < /dev/null; number=$((number + 1))
    done
) || exit 125
test ! -d {FETCHED_FOLDER} || rm -rf {FETCHED_FOLDER}
unset {LISTED_VARIABLE} {PLACED_VARIABLE}
""".strip()


def launch_of(
    commands: Sequence[str], env: Mapping[str, str], resources: Sequence[LocalResource] = (), setup: Iterable[str] = ()
) -> tuple[Launch, dict[str, str]]:
    """Return a launch and its environment. `setup` is shell lines that run before the submitter's variables are set."""
    line = " ".join(commands)
    if not line.strip():
        raise InvalidRequestError("There is no command to run. Put one in the launch context's commands.")
    script = "\n".join([_PREAMBLE, *([_LOCALISE] if resources else []), *setup, *_exports(env)])
    listed = {LISTED_VARIABLE: list_for_node(resources)} if resources else {}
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
