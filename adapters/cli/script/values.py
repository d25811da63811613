"""Parses the values of sbatch's options, in Slurm's notation and units."""

import os
import re
from collections.abc import Callable
from itertools import islice, product

from clew.adapters.cli.script.directives import NoEquivalentError
from clew.core.applications.output_paths import require_output_path
from clew.core.applications.task_indexes import parse_array
from clew.core.applications.warning_signal import WarningSignal
from clew.core.errors import InvalidRequestError, suggestion
from clew.core.values import limits
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND, parse_size

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)
_HOST = r"(?:[^\s,\[\]]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
_CONDITIONS = {"afterok": "after", "afternotok": "after_failure", "afterany": "after_any"}
_OTHER_CONDITIONS = "after", "afterburstbuffer", "expand", "singleton"


def count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII):
        raise InvalidRequestError("Give a whole number. Variables are not expanded in these lines.")
    return int(text)


def positive(text: str) -> int:
    if not (number := count(text)):
        raise InvalidRequestError("Give 1 or more.")
    return number


def node_count(text: str) -> int:
    """The minimum of a range such as `2-4`."""
    return positive(text.partition("-")[0])


def time_limit(text: str) -> int | None:
    """Milliseconds, or None for no limit."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    if not (match := _TIME.fullmatch(text)):
        raise InvalidRequestError("Write the time as MINUTES, MM:SS, HH:MM:SS, DAYS-HH, DAYS-HH:MM or DAYS-HH:MM:SS.")
    parts = [int(part) for part in match[2].split(":")]
    units = (HOUR, MINUTE, SECOND) if match[1] or len(parts) == 3 else (MINUTE, SECOND)
    return int(match[1] or 0) * DAY + sum(part * unit for part, unit in zip(parts, units, strict=False)) or None


def memory(text: str) -> int:
    if not (megabytes := parse_size(text)):
        raise NoEquivalentError("a job cannot ask for all of a node's memory. Give an amount.")
    return megabytes


def partition(text: str) -> str:
    if "," in text:
        raise NoEquivalentError("a job waits in one queue. Choose one with --queue.")
    return text


def features(text: str) -> list[str]:
    if re.search(r"[|*\[\]()]", text):
        raise NoEquivalentError('a job can only require labels that its node has all of, as in "a&b".')
    return [name for name in re.split("[&,]", text) if name]


def array(text: str) -> tuple[str, int | None]:
    """The indexes, and the most that may run at once."""
    indexes, capped, cap = text.partition("%")
    indexes = indexes.removeprefix("[").removesuffix("]")
    parse_array(indexes)
    return indexes, (count(cap) or None) if capped else None


def dependencies(remark: Callable[[str], None], text: str) -> dict[str, list[str]]:
    """The applications, by the field of `Submission` that takes them.

    A part that has no equivalent gets a remark. The other parts still count, or the job would start too early.
    """
    if "$" in text:
        raise InvalidRequestError("Variables are not expanded in these lines. Give --after on the command line.")
    if "?" in text:
        raise NoEquivalentError('Clew has no "any of" dependency, so the job will not wait.')
    found: dict[str, list[str]] = {}
    for part in text.split(","):
        kind, *apps = part.split(":")
        if not apps and kind != "singleton":
            kind, apps = "afterany", [kind]
        if kind == "aftercorr":
            remark("is stricter here: every task waits until the whole earlier array has succeeded.")
            kind = "afterok"
        if kind in _OTHER_CONDITIONS:
            remark(f"is not honoured for {part}: Clew has no equivalent, so the job will not wait for that.")
            continue
        if kind not in _CONDITIONS:
            raise InvalidRequestError(f'"{kind}" is not a kind of dependency.{suggestion(kind, _CONDITIONS)}')
        if not all(apps):
            raise InvalidRequestError("Name the jobs to wait for, as in afterok:12:13.")
        found.setdefault(_CONDITIONS[kind], []).extend(apps)
    return found


def signal(text: str) -> str:
    """Drop the flag R, which is about Slurm's reservations."""
    flags, _, rest = text.rpartition(":") if text[:1].upper() in ("R", "B") else ("", "", text)
    return _if_accepted(WarningSignal.parse, f"B:{rest}" if "B" in flags.upper() else rest)


def output_path(text: str) -> str:
    return _if_accepted(require_output_path, text)


def _if_accepted(check: Callable[[str], object], text: str) -> str:
    """For an option of which Slurm allows more values than Clew does."""
    try:
        check(text)
    except InvalidRequestError as error:
        raise NoEquivalentError(str(error)) from None
    return text


def hosts(text: str) -> list[str]:
    """Expand a list such as `gpu[01-03,07],login`."""
    if "/" in text:
        raise NoEquivalentError("the nodes cannot be read from a file. List them.")
    if not re.fullmatch(rf"(?:{_HOST}(?:[\s,]+{_HOST})*)?", text, re.ASCII):
        raise InvalidRequestError("Write the nodes as in gpu[01-03,07],login.")
    names: list[str] = []
    for host in re.findall(_HOST, text, re.ASCII):
        pieces = re.split(r"\[(.*?)\]", host)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        names += map("".join, islice(product(*choices), limits.MAX_LIST + 1))
        limits.require_count(names, "nodes")
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        span = range(int(first), int(last or first) + 1)
        if not span:
            raise InvalidRequestError(f"The range {part} is empty. Put the lower number first.")
        limits.require_count(span, "nodes")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def exported(text: str) -> dict[str, str]:
    """The variables that `--export` passes on. Those that describe the submitter's own job or login are left out."""
    variables: dict[str, str] = {}
    settings = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", text)
    for setting in settings:
        name, has_value, value = setting.partition("=")
        if has_value or name in os.environ:
            variables[name] = value if has_value else os.environ[name]
    if "ALL" in map(str.upper, settings):
        variables |= {name: value for name, value in os.environ.items() if not name.startswith(("CLEW_", "SLURM_"))}
    return variables
