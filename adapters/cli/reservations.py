"""`clew reservation`."""

import json
import re
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from typer import Argument, Option, Typer

from clew.adapters.api_contract.timestamps import AsOf, epoch_milliseconds, now, parse_time
from clew.adapters.cli import options
from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import Columns, local_time, safe, show_json, show_list, show_message
from clew.adapters.cli.recurrence import describe_recurrence
from clew.adapters.client.client import Client
from clew.adapters.serialization import from_plain
from clew.core.errors import InvalidRequestError, ReservationNotFoundError, suggestion
from clew.core.reservations.definition import ReservationDefinition, ReservationStage
from clew.core.reservations.plan_reports import PlanInterval, PlanReport
from clew.core.reservations.reports import ReservationReport
from clew.core.resources import DEFAULT_CONTAINER, format_amount
from clew.core.values.units import SECOND, format_duration, parse_duration

group = Typer()

_NONE = "There are no reservations. Make one with `clew reservation submit`."
_START_SLACK = 5 * SECOND
"""A reservation for now starts when the request reaches the server, so its window needs a little slack."""

Id = Annotated[str, Argument(metavar="RESERVATION", help="A reservation's id.", show_default=False)]
Containers = Annotated[int | None, Option("--containers", metavar="N", help="The number of containers. 1 unless set.")]
Start = Annotated[str | None, Option("--start", metavar="TIME", help='02:00, an ISO time, "in 10m", or now.')]
Duration = Annotated[str | None, Option("--duration", metavar="DURATION", help="How long each container is needed.")]
Deadline = Annotated[
    str | None, Option("--deadline", metavar="TIME", help="Let the planner place it anywhere up to this time.")
]
Together = Annotated[int | None, Option("--together", metavar="N", help="How many must run at once. All unless set.")]
Every = Annotated[
    str | None, Option("--every", metavar="DURATION", help="Repeat with this period, which must divide 24h.")
]
Name = Annotated[str | None, Option("--name", help="A name to show in lists and charts.")]
File = Annotated[Path | None, Option("--file", help="A whole definition as JSON, for several stages.")]

_COLUMNS: Columns[ReservationReport] = {
    "id": lambda each: each.reservation_id,
    "name": lambda each: each.definition.name,
    "user": lambda each: each.user,
    "queue": lambda each: each.queue,
    "state": lambda each: f"{each.state} (at risk)" if each.at_risk else each.state,
    "from": lambda each: local_time(each.occurrence.start_time),
    "to": lambda each: local_time(each.occurrence.end_time),
    "every": lambda each: format_duration(each.definition.period_ms) if each.definition.period_ms else None,
    "at most": lambda each: each.occurrence.resource,
    "used": lambda each: each.used or None,
}


@group.command()
def submit(
    queue: Annotated[str, Option("--queue", "-q", help="A reservable queue.", show_default=False)],
    containers: Containers = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    start: Start = None,
    duration: Duration = None,
    deadline: Deadline = None,
    together: Together = None,
    every: Every = None,
    name: Name = None,
    file: File = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Reserve resources, and print the id to give to `clew run --reservation`. Sizes are for each container."""
    given = _DefinitionOptions(containers, memory, vcores, gpus, start, duration, deadline, together, every, name)
    definition = _read_definition(file, given) if file else given.definition(None)
    with Client(server) as client:
        reservation_id = client.submit_reservation(queue, definition)
        _show_outcome(client, reservation_id, as_json)
    if not as_json:
        print(reservation_id)


@group.command()
def update(
    reservation: Id,
    containers: Containers = None,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    gpus: options.Gpus = None,
    start: Start = None,
    duration: Duration = None,
    deadline: Deadline = None,
    together: Together = None,
    every: Every = None,
    name: Name = None,
    file: File = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Change the settings that you give, and keep the rest. If the result does not fit, nothing changes."""
    given = _DefinitionOptions(containers, memory, vcores, gpus, start, duration, deadline, together, every, name)
    with Client(server) as client:
        definition = _read_definition(file, given) if file else given.definition(_find(client, reservation))
        client.update_reservation(reservation, definition)
        _show_outcome(client, reservation, as_json)


@group.command()
def delete(reservation: Id, server: Server = None) -> None:
    """Delete a reservation. Its applications keep running as ordinary work."""
    with Client(server) as client:
        client.delete_reservation(reservation)


@group.command("list")
def list_(
    queue: Annotated[str | None, Option("--queue", "-q", help="Only those in this queue.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only those that end after this time.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only those that start by this time.")] = None,
    everything: Annotated[bool, Option("--all", "-a", help="Include all deleted, dropped and expired ones.")] = False,
    dropped: Annotated[bool, Option("--dropped", help="Include those dropped in the last week.")] = False,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List reservations, soonest first. A recurring one shows its present or next occurrence."""
    start, end = _window(since, until)
    with queries(server, log, at) as cluster:
        found = cluster.list_reservations(queue, start=start, end=end, ended=everything, dropped=dropped)
    show_list(found, _COLUMNS, as_json=as_json, empty=_NONE)
    for each in () if as_json else found:
        if each.diagnostics:
            show_message(f"{each.reservation_id} {'is at risk' if each.at_risk else 'was dropped'}: {each.diagnostics}")


@group.command()
def plan(
    queue: Annotated[str | None, Option("--queue", "-q", help="Every queue with reservations unless set.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="The start of the window. Now unless set.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The end of the window.")] = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Show what is reserved and what is free over time. Reservations that you may not list are counted too."""
    start, end = _window(since, until)
    with queries(server, log, at) as cluster:
        plans = cluster.list_plans(queue, start=start, end=end)
    if as_json:
        show_json(plans)
        return
    if not plans:
        show_message(_NONE)
    for number, each in enumerate(plans):
        if number:
            print()
        _show_plan(each)


def _show_plan(plan: PlanReport) -> None:
    for_one_user = "" if plan.user_limit is None else f", and one user {plan.user_limit}"
    print(f"{safe(plan.queue)} can reserve {plan.capacity}{for_one_user}.")
    columns: Columns[PlanInterval] = {
        "from": lambda each: local_time(each.start_time),
        "to": lambda each: local_time(each.end_time),
        "reserved": lambda each: each.reserved or None,
        "free": lambda each: ", ".join(format_amount(name, each.free[name]) for name in plan.capacity.as_dict()),
        "by": lambda each: ", ".join(
            [*(plan.names[held] or held for held in each.reservations), *(["other users"] if each.unlisted else [])]
        ),
    }
    show_list(plan.intervals, columns, as_json=False, empty="")
    if not plan.complete:
        rest = AsOf(time=plan.intervals[-1].end_time)
        show_message(f"The plan changes too often to list at once. For the rest, add --since {rest}")


def _window(since: str | None, until: str | None) -> tuple[int | None, int | None]:
    """A time of day in `until` is the next one after both now and `since`."""
    start = None if since is None else _parse_future_time(since, now(), scheduling=False)
    return start, None if until is None else _parse_future_time(until, max(start or 0, now()), scheduling=False)


class _DefinitionOptions(msgspec.Struct, frozen=True):
    """The options that give parts of a definition. Each is None if it was left out."""

    containers: int | None = None
    memory: str | None = None
    vcores: int | None = None
    gpus: int | None = None
    start: str | None = None
    duration: str | None = None
    deadline: str | None = None
    together: int | None = None
    every: str | None = None
    name: str | None = None

    def definition(self, old: ReservationReport | None) -> ReservationDefinition:
        """A new definition, or `old`'s with these options applied."""
        if old is None and self.duration is None:
            raise InvalidRequestError("Say how long the resources are needed, as in --duration 2h.")
        if old and len(old.definition.stages) > 1:
            raise InvalidRequestError(f"{old.reservation_id} has several stages. Give its new definition with --file.")
        blank = ReservationStage(capability=DEFAULT_CONTAINER, num_containers=1, duration_ms=0)
        before = old.definition if old else ReservationDefinition(arrival=now(), deadline=0, stages=(blank,))
        stage = self._stage(before.stages[0])
        arrival = before.arrival if self.start is None else _parse_future_time(self.start, now())
        if self.deadline is not None:
            deadline = _parse_future_time(self.deadline, arrival)
        else:
            slack = _START_SLACK if arrival <= now() else 0
            # Keep a deadline that the user set. One that was derived from the start and the duration follows them.
            was_chosen = before.deadline > _earliest_end(before.arrival, before.stages[0]) + _START_SLACK
            keep_deadline = was_chosen or not (self.start or self.duration)
            deadline = max(_earliest_end(arrival, stage) + slack, before.deadline if keep_deadline else 0)
        period = before.period_ms if self.every is None else parse_duration(self.every)
        name = before.name if self.name is None else self.name
        return replace(before, arrival=arrival, deadline=deadline, stages=(stage,), period_ms=period, name=name)

    def _stage(self, before: ReservationStage) -> ReservationStage:
        count = before.num_containers if self.containers is None else self.containers
        together = count if before.concurrency == before.num_containers else before.concurrency
        return ReservationStage(
            capability=options.resource(self.memory, self.vcores, self.gpus, before.capability),
            num_containers=count,
            concurrency=together if self.together is None else self.together,
            duration_ms=before.duration_ms if self.duration is None else parse_duration(self.duration),
        )


def _parse_future_time(text: str, after: int, *, scheduling: bool = True) -> int:
    """Epoch milliseconds. A time of day such as 02:00 means its next occurrence after `after`."""
    text = text.strip().lower()
    if match := re.fullmatch(r"(?:in\s+|\+)(.+)", text):
        return now() + parse_duration(match[1])
    try:
        if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", text):
            hour, minute, second = (int(part or 0) for part in match.groups())
            day = datetime.combine(datetime.fromtimestamp(after / SECOND), time(hour, minute, second))
            has_passed = all(epoch_milliseconds(day.replace(fold=fold)) <= after for fold in (0, 1))
            text = (day + timedelta(days=has_passed)).isoformat()
        elif text != "now" and not text.endswith("ago"):
            epoch_milliseconds(datetime.fromisoformat(text.upper()))
    except (OverflowError, ValueError):
        raise InvalidRequestError(
            f'"{text[:80]}" is not a time to plan for. Write it as 02:00, as 2026-03-01T14:30, or as "in 10m".'
        ) from None
    return parse_time(text, scheduling=scheduling)


def _earliest_end(arrival: int, stage: ReservationStage) -> int:
    rounds = stage.num_containers // max(stage.concurrency, 1)
    return _whole_seconds(arrival) + _whole_seconds(stage.duration_ms) * rounds


def _whole_seconds(milliseconds: int) -> int:
    return milliseconds + -milliseconds % SECOND


def _read_definition(file: Path, given: _DefinitionOptions) -> ReservationDefinition:
    if given != _DefinitionOptions():
        raise InvalidRequestError("--file gives the whole definition. Leave out the options that give parts of one.")
    try:
        # The standard parser names the line of a mistake, where msgspec names the byte.
        written = json.loads(file.read_bytes())
        definition = from_plain(written, ReservationDefinition)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise InvalidRequestError(f"{file} is not a reservation's definition in JSON: {error}.") from None
    # A misspelt key would otherwise be ignored, and the wrong thing booked.
    for fields, kind in ((written, ReservationDefinition), *((each, ReservationStage) for each in written["stages"])):
        for key in sorted(fields.keys() - kind.__struct_fields__):
            hint = suggestion(key, kind.__struct_fields__) or f" The keys are {', '.join(kind.__struct_fields__)}."
            raise InvalidRequestError(f'{file} has the unknown key "{key[:80]}".{hint}')
    return definition


def _find(client: Client, reservation_id: str) -> ReservationReport:
    for report in client.list_reservations(reservation_id=reservation_id):
        return report
    raise ReservationNotFoundError(f"There is no {reservation_id}. `clew reservation list` shows which exist.")


def _show_outcome(client: Client, reservation_id: str, as_json: bool) -> None:
    report = _find(client, reservation_id)
    if as_json:
        show_json(report)
    else:
        start, end = local_time(report.occurrence.start_time), local_time(report.occurrence.end_time)
        show_message(f"{report.occurrence.resource} in {report.queue} is yours from {start} to {end}.")
    if period := report.definition.period_ms:
        show_message(describe_recurrence(report.allocation[0].start_time, period, now()))
