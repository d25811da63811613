"""Tells the user when a queue has given an application less than was asked for."""

from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.adapters.client.submission import Submission
from clew.core.applications.reports import ApplicationReport
from clew.core.values.units import format_duration


def show_lowered_limits(client: Client, application_id: str, submission: Submission) -> None:
    if not submission.lifetime_ms and submission.priority is None:
        return
    report = client.get_application_report(application_id)
    if report.deadline and (given := report.deadline - report.start_time) < (submission.lifetime_ms or 0):
        show_message(f"{report.queue} allows a lifetime of {format_duration(given)} at most, so this job has that.")
    if submission.priority is not None:
        show_if_priority_lowered(report, submission.priority)


def show_if_priority_lowered(report: ApplicationReport, asked: int) -> None:
    if report.priority < asked:
        show_message(f"{report.queue} allows a priority of {report.priority} at most, so this job has that.")
