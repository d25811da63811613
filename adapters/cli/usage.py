"""`clew usage`."""

from typing import Annotated

from typer import Option

from clew.adapters.api_contract.history import UsageKey, UsageReport
from clew.adapters.cli.options import At, Json, Log, Server, Since, Until, queries
from clew.adapters.cli.output import safe, show_csv, show_json, show_message, show_table
from clew.core.errors import InvalidRequestError


def usage(
    by: Annotated[UsageKey, Option("--by", case_sensitive=False, help="What to add up by.")] = UsageKey.USER,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Add up the resource-seconds of containers, from each grant to its end, by user, queue or application.

    CPU-seconds are what finished containers really used. The other columns are what containers held.
    """
    if as_json and as_csv:
        raise InvalidRequestError("Give --json or --csv, and not both.")
    with queries(server, log, at) as cluster:
        reports = cluster.get_usage(by, since=since, until=until)
    named = sorted({name for report in reports for name in report.named_seconds})
    if as_json:
        show_json(reports)
    elif as_csv:
        headings = ["key", "vcore_seconds", "memory_mb_seconds", *(f"{name}_seconds" for name in named), "cpu_seconds"]
        show_csv([headings, *([_as_text(each.key), *_amounts(each, named, ".3f", unknown="")] for each in reports)])
    elif reports:
        headings = [by, "vcore-seconds", "MiB-seconds", *(f"{name}-seconds" for name in named), "CPU-seconds"]
        rows = [[each.key, *_amounts(each, named, ",.1f", unknown="-")] for each in reports]
        widths = [max(len(row[column]) for row in [headings, *rows]) for column in range(1, len(headings))]
        show_table(headings, ([row[0], *map(str.rjust, row[1:], widths)] for row in rows))
    else:
        show_message("Nothing that you may see was used in that time.")


def _amounts(report: UsageReport, named: list[str], form: str, *, unknown: str) -> list[str]:
    held = [report.vcore_seconds, report.memory_mb_seconds, *(report.named_seconds.get(name, 0.0) for name in named)]
    return [unknown if amount is None else format(amount, form) for amount in (*held, report.cpu_seconds)]


def _as_text(name: str) -> str:
    """Prefix a quote to a name that a spreadsheet would otherwise read as a formula."""
    text = safe(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
