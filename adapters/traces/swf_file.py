"""Reads the Standard Workload Format, and the dialect with three more fields that the Alea simulator uses."""

import math
import re
from collections import Counter

from msgspec import Struct

from clew.adapters.export_import.input_file import FileError, InputFile
from clew.adapters.traces.trace import Findings, queue_path
from clew.core.queues.config import DEFAULT_QUEUE
from clew.core.queues.validation import quoted
from clew.core.resources import MAX_AMOUNT
from clew.core.values import limits
from clew.core.values.units import SECOND

FIELDS = (
    *("job number", "submit time", "wait", "run time", "processors allocated", "CPU time", "memory used"),
    *("processors requested", "time limit", "memory requested", "status", "user", "group", "program", "queue"),
    *("partition", "preceding job", "delay"),
)
COMPLETED, FAILED, CANCELLED = 1, 0, 5
MAX_SECONDS = limits.MAX_DURATION // SECOND
_PARTIAL_EXECUTIONS = (2, 3, 4)
_ALEA_FIELDS = 21
_MAX_WARNINGS = 20
_INTEGER_FIELDS = (0, 4, 10, 11, 14)
_FIELD_LABELS = [f"field {number} ({name})" for number, name in enumerate(FIELDS, 1)]
_FIELD_MAXIMA = [
    2**31 - 1 if index in _INTEGER_FIELDS else MAX_SECONDS if index in (1, 2, 3, 8) else 2**60 for index in range(18)
]
_HEADER = re.compile(r";\s*(UnixStartTime|MaxProcs|MaxNodes)\s*:\s*(.*?)\s*", re.IGNORECASE)
_QUEUE_NAME = re.compile(r";\s*Queue\s*:\s*(\d{1,9})\s+([\w-]+).*", re.IGNORECASE | re.DOTALL)


class SwfJob(Struct, gc=False):
    """Times are in milliseconds."""

    line: int
    number: int
    submit: int
    wait: int | None
    run: int
    cores: int
    memory_mb: int
    """For the whole job. 0 if unknown."""
    limit: int | None
    status: int
    user: str
    queue: str
    nodes: dict[str, int] | None
    """The number of cores that the job had on each node, if the file records that."""

    @property
    def start(self) -> int:
        return self.submit + (self.wait or 0)

    @property
    def location(self) -> str:
        return f"job {self.number}, line {self.line:,}"


class SwfHeader(Struct):
    """The values in the file's header comments. All are optional, so an invalid one gives only a warning."""

    numbers: dict[str, float] = {}
    """UnixStartTime, MaxProcs and MaxNodes, with their names in lower case."""
    queue_names: dict[int, str] = {}
    warnings: list[str] = []


def read_swf(source: InputFile) -> tuple[list[SwfJob], SwfHeader, Findings]:
    """Return the usable jobs, the header, and the records that were skipped."""
    jobs, header, skipped = list[SwfJob](), SwfHeader(), Findings()
    width = 0
    for number, line in source.lines():
        fields = line.split()
        try:
            if not fields:
                continue
            if fields[0].startswith(";"):
                _read_comment(number, line.strip(), header)
                continue
            width = width or len(fields)
            values = _numbers(fields, width, whole_line=line.endswith("\n"))
            if reason := _reason_to_skip(values):
                skipped.add(reason, f"job {values[0]:.0f}, line {number:,}")
            else:
                jobs.append(_job(number, values, fields, header.queue_names))
        except FileError as error:
            raise source.error(f"line {number:,}", str(error)) from None
    if not jobs:
        reasons = "".join(f" {each.count:,} skipped: {each.reason}." for each in skipped.values())
        raise FileError(f"{source.path} holds no job that ran.{reasons}")
    return jobs, header, skipped


def _read_comment(number: int, line: str, header: SwfHeader) -> None:
    try:
        if match := _HEADER.fullmatch(line):
            # The archive writes a machine's partitions after its size, as in `416 (48 interactive, 352 batch)`.
            value = _number(next(iter(match[2].split()), "-1"), match[1], MAX_SECONDS)
            if value >= 0:
                header.numbers.setdefault(match[1].lower(), value)
        elif match := _QUEUE_NAME.fullmatch(line):
            _queue_path(match[2])
            header.queue_names[int(match[1])] = match[2]
    except FileError as error:
        if len(header.warnings) < _MAX_WARNINGS:
            header.warnings.append(f"The header on line {number:,} is ignored: {error}")


def _queue_path(name: str) -> str:
    path = queue_path(name)
    if path is None:
        raise FileError(f"{quoted(name)} cannot name a queue. Use letters, digits, `_` and `-`, and not `root`.")
    return path


def _numbers(fields: list[str], width: int, *, whole_line: bool) -> list[float]:
    if len(fields) < len(FIELDS) or len(fields) != width:
        advice = (
            "Separate fields with spaces, and start a comment with `;`." if whole_line else "The file is cut short."
        )
        raise FileError(
            f"a job in the Standard Workload Format has {max(width, len(FIELDS))} fields, and this line has "
            f"{len(fields)}: {quoted(' '.join(fields)[:60])}. {advice}"
        )
    values = list(map(_number, fields, _FIELD_LABELS, _FIELD_MAXIMA))
    for index in _INTEGER_FIELDS:
        if not values[index].is_integer():
            raise FileError(f"{_FIELD_LABELS[index]} is {quoted(fields[index])}, and must be a whole number.")
    return values


def _number(text: str, name: str, maximum: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise FileError(f"{name} is {quoted(text)}. Write a number such as 1200 or 0.5, or -1 if it is unknown.")
    if abs(value) > maximum:
        raise FileError(f"{name} is {quoted(text)}, and the limit is {maximum:,.0f}.")
    return value


def _reason_to_skip(values: list[float]) -> str | None:
    if values[10] in _PARTIAL_EXECUTIONS:
        return "it is one part (status 2 to 4) of a job that has a line of its own"
    if values[0] < 0 or values[1] < 0:
        return "its number or its submit time is unknown"
    if values[3] < 0:
        return "its run time is unknown or below zero"
    return "it has no processors" if values[4] <= 0 else None


def _job(line: int, values: list[float], fields: list[str], queue_names: dict[int, str]) -> SwfJob:
    number, submit, wait, run, cores, _, used_kb, _, limit, requested_memory, status, user, _, _, queue = values[:15]
    nodes = None
    if len(fields) == _ALEA_FIELDS and fields[18].startswith("{"):
        nodes, name, memory_mb = _nodes(fields[18]), fields[19], requested_memory / 2**20
    else:
        name = queue_names.get(int(queue), f"{queue:.0f}") if queue >= 0 else DEFAULT_QUEUE
        memory_mb = (requested_memory if requested_memory > 0 else used_kb) * cores / 2**10
    return SwfJob(
        line,
        int(number),
        round(submit * SECOND),
        round(wait * SECOND) if wait >= 0 else None,
        round(run * SECOND),
        int(cores),
        min(max(math.ceil(memory_mb), 0), MAX_AMOUNT),
        round(limit * SECOND) or None if limit > 0 else None,
        int(status),
        f"{user:.0f}" if user >= 0 else "unknown",
        _queue_path(name),
        nodes,
    )


def _nodes(field: str) -> dict[str, int]:
    cores = Counter(filter(None, field.strip("{}").split(",")))
    if not all(name.isascii() and name.isdigit() and len(name) < 19 for name in cores):
        raise FileError(f"field 19 is {quoted(field[:60])}. Give a node's number for each core, as in {{7,7,8}}.")
    return dict(cores)
