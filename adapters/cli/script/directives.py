"""Finds the options in a script's `#SBATCH` lines, and keeps track of those that are not honoured."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from clew.core.errors import InvalidRequestError, suggestion

T = TypeVar("T")

PREFIX = "#SBATCH"
# sbatch's options, each after its short form if it has one. An abbreviation must be unique among them all.
_WITH_VALUE = """
    A:account acctg-freq a:array batch bb bbf b:begin D:chdir cluster-constraint M:clusters comment C:constraint
    container S:core-spec cores-per-socket cpu-freq cpus-per-gpu c:cpus-per-task deadline delay-boot d:dependency
    m:distribution e:error x:exclude export export-file B:extra-node-info gid gpu-bind gpu-freq G:gpus gpus-per-node
    gpus-per-socket gpus-per-task gres gres-flags hint i:input J:job-name kill-on-invalid-dep L:licenses mail-type
    mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network F:nodefile w:nodelist N:nodes n:ntasks
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode o:output p:partition power prefer
    priority profile q:qos reservation signal sockets-per-node switches thread-spec threads-per-core t:time time-min
    tmp uid wait-all-nodes wckey wrap
""".split()  # noqa: SIM905
# Some of these may have a value, but only after "=".
_FLAGS = """
    contiguous exclusive get-user-env h:help H:hold ignore-pbs nice k:no-kill no-requeue O:overcommit s:oversubscribe
    parsable propagate Q:quiet reboot requeue spread-job test-only usage use-min-nodes v:verbose V:version W:wait
""".split()  # noqa: SIM905
_SHORT = {each[0]: each[2:] for each in _WITH_VALUE + _FLAGS if ":" in each}
_NEEDS_VALUE = {each.rpartition(":")[2]: each in _WITH_VALUE for each in _WITH_VALUE + _FLAGS}
_OLDER_NAMES = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir"}
_OTHER_SCHEDULER = re.compile(r"#(PBS|BSUB|\$)\s+-")


class Directive(NamedTuple):
    line: int
    name: str
    """The option's long name, without dashes."""
    value: str
    text: str
    """As it was written."""


class NoEquivalentError(Exception):
    """The value is valid for sbatch, and Clew cannot honour it. The message says why."""


class Directives:
    """A script's options. Of one that is repeated, the last counts. Any that nobody takes is reported as ignored."""

    def __init__(self, script_name: str, text: str) -> None:
        self._script_name = script_name
        self._found: dict[str, Directive] = {}
        self._taken: set[str] = set()
        self._notes: list[tuple[int, str]] = []
        too_late = ""
        for number, line in enumerate(text.split("\n"), 1):
            stripped = line.strip()
            if _OTHER_SCHEDULER.match(line) and not too_late:
                self.note(number, f"{stripped} is ignored: only {PREFIX} lines are read.")
            elif not stripped.startswith(PREFIX):
                if stripped and not stripped.startswith("#"):
                    too_late = too_late or f"it comes after the first command, on line {number}"
            elif too_late or not line.startswith(PREFIX):
                self.note(number, f"{stripped} is ignored, as by sbatch: {too_late or 'it is indented'}.")
            else:
                self._read(number, line.removeprefix(PREFIX))

    def take(self, name: str, parse: Callable[[str], T]) -> T | None:
        """The option's parsed value. None if it is absent, or if `parse` raises `NoEquivalentError`."""
        self._taken.add(name)
        if (directive := self._found.get(name)) is None:
            return None
        try:
            return parse(directive.value)
        except NoEquivalentError as error:
            self.remark(name, f"is ignored: {error}")
            return None
        except InvalidRequestError as error:
            raise self._error(directive.line, f"{directive.text}: {error}") from None

    def unless_given(self, given: T | None, name: str, parse: Callable[[str], T | None]) -> T | None:
        """The command line's value if there is one, and otherwise the script's."""
        self._taken.add(name)
        return given if given or given == 0 else self.take(name, parse)

    def remark(self, name: str, predicate: str) -> None:
        """Add a note whose subject is the option, as it was written."""
        self.note(self._found[name].line, f"{self._found[name].text} {predicate}")

    def note(self, line: int, message: str) -> None:
        self._notes.append((line, message))

    def not_taken(self) -> list[str]:
        return [name for name in self._found if name not in self._taken]

    def notes(self) -> list[str]:
        return [self._located(line, message) for line, message in sorted(self._notes, key=lambda note: note[0])]

    def _read(self, line: int, text: str) -> None:
        try:
            words = deque(shlex.split(text, comments=True))
        except ValueError:
            raise self._error(line, "A quotation is not closed, or the line ends with a backslash.") from None
        for directive in self._options(line, words):
            self._found[directive.name] = directive

    def _options(self, line: int, words: deque[str]) -> Iterator[Directive]:
        while words:
            word = words.popleft()
            if word.lower() in ("hetjob", "packjob"):
                raise self._error(line, "Clew has no heterogeneous jobs. Submit each part as a job of its own.")
            if not word.startswith("-") or not word.strip("-"):
                advice = 'Quote a value that has spaces, and put none around "=".'
                raise self._error(line, f"{word[:80]!a} is not an option. {advice}")
            if word.startswith("--"):
                written, has_value, value = word[2:].partition("=")
                name = self._long_name(line, written)
            else:
                written, name, value = word[1:], _SHORT.get(word[1]), word[2:]
                if name and value and not _NEEDS_VALUE[name] and name != "no-kill":
                    words.appendleft(f"-{value}")
                    word, value = word[:2], ""
                has_value = value
            if name is None:
                # A later Slurm may have it, so its value is passed over too.
                while words and not words[0].startswith("-"):
                    word += f" {words.popleft()}"
                hint = suggestion(f"--{written}", (f"--{each}" for each in _NEEDS_VALUE))
                self.note(line, f"{word} is ignored: Clew does not know this option.{hint}")
                continue
            if _NEEDS_VALUE[name] and not has_value:
                if not words:
                    raise self._error(line, f"{word} needs a value.")
                value = words.popleft()
                word += f" {value}"
            yield Directive(line, name, value, word)

    def _long_name(self, line: int, written: str) -> str | None:
        written = _OLDER_NAMES.get(written, written)
        names = [written] if written in _NEEDS_VALUE else [name for name in _NEEDS_VALUE if name.startswith(written)]
        if len(names) > 1:
            raise self._error(line, f"--{written} is short for both --{names[0]} and --{names[1]}. Write it in full.")
        return names[0] if names else None

    def _located(self, line: int, message: str) -> str:
        return f"{self._script_name}:{line}: {message}"

    def _error(self, line: int, message: str) -> InvalidRequestError:
        return InvalidRequestError(self._located(line, message))
