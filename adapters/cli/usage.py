"""`clew usage`."""

from typing import Annotated

from typer import Option

from clew.adapters.api_contract.history import UsageKey, UsageReport, usage_keys
from clew.adapters.cli.options import At, Json, Log, Server, Since, Until, queries, split
from clew.adapters.cli.output import safe, show_csv, show_json, show_message, show_table
from clew.core.errors import InvalidRequestError

_MEASUREMENTS = "cpu_seconds", "measured_vcore_seconds", "peak_memory_mb_seconds", "measured_memory_mb_seconds"


def usage(
    by: Annotated[
        list[str] | None,
        Option("--by", metavar="KEYS", help="One or more of user, queue, tag and app, with commas. By default, user."),
    ] = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Add up what containers held, from each grant to its end, and what they used, by user, queue, tag or application.

    Use is measured when a container ends. CPU USED and PEAK USED compare it with what those containers held, and
    MEASURED is their share of all that was held. Memory counts at each container's peak, so it is an upper bound.
    """
    if as_json and as_csv:
        raise InvalidRequestError("Give --json or --csv, and not both.")
    keys = usage_keys(",".join(split(by)) or UsageKey.USER)
    with queries(server, log, at) as cluster:
        reports = cluster.get_usage(keys, since=since, until=until)
    named = sorted({name for report in reports for name in report.named_seconds})
    if as_json:
        show_json(reports)
    elif as_csv:
        _show_csv(reports, keys, named)
    elif reports:
        _show_table(reports, keys, named)
        if UsageKey.TAG in keys:
            show_message("An application counts in full under each of its tags, so the rows can overlap.")
    else:
        show_message("Nothing that you may see was used in that time.")


def _show_csv(reports: list[UsageReport], keys: tuple[UsageKey, ...], named: list[str]) -> None:
    headings = ["vcore_seconds", "memory_mb_seconds", *(f"{name}_seconds" for name in named), *_MEASUREMENTS]
    rows = [[*(keys if len(keys) > 1 else ["key"]), *headings]]
    for report in reports:
        amounts = [*_held(report, named), *(getattr(report, name) for name in _MEASUREMENTS)]
        rows.append([*map(_as_text, report.keys or [report.key]), *(_format(each, ".3f", "") for each in amounts)])
    show_csv(rows)


def _show_table(reports: list[UsageReport], keys: tuple[UsageKey, ...], named: list[str]) -> None:
    headings = ["vcore-seconds", "MiB-seconds", *(f"{name}-seconds" for name in named)]
    headings += ["CPU-seconds", "CPU used", "peak MiB-seconds", "peak used", "measured"]
    rows = [[*(_format(amount, ",.1f") for amount in _held(each, named)), *_used(each)] for each in reports]
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    show_table(
        [*keys, *headings],
        ([*(each.keys or [each.key]), *map(str.rjust, row, widths)] for each, row in zip(reports, rows, strict=True)),
    )


def _held(report: UsageReport, named: list[str]) -> list[float]:
    return [report.vcore_seconds, report.memory_mb_seconds, *(report.named_seconds.get(name, 0.0) for name in named)]


def _used(report: UsageReport) -> list[str]:
    measured = (
        _ratio(report.measured_vcore_seconds, report.vcore_seconds),
        _ratio(report.measured_memory_mb_seconds, report.memory_mb_seconds),
    )
    return [
        _format(report.cpu_seconds, ",.1f"),
        _format(_ratio(report.cpu_seconds, report.measured_vcore_seconds), ".0%"),
        _format(report.peak_memory_mb_seconds, ",.1f"),
        _format(_ratio(report.peak_memory_mb_seconds, report.measured_memory_mb_seconds), ".0%"),
        _format(min(filter(None, measured), default=0), ".0%"),
    ]


def _ratio(part: float | None, whole: float) -> float | None:
    return None if part is None or not whole else part / whole


def _format(amount: float | None, form: str, unknown: str = "-") -> str:
    return unknown if amount is None else format(amount, form)


def _as_text(name: str) -> str:
    """Prefix a quote to a name that a spreadsheet would otherwise read as a formula."""
    text = safe(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
