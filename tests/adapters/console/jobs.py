"""Jobs for the console to show, and what a page says."""

import html
import re

from clew import Submission
from tests.processes import eventually


def start(client, script="exec sleep 600", **settings):
    """The id of a job whose tasks all run."""
    app = client.submit_application(Submission(command=["sh", "-c", script], **settings))
    tasks = settings.get("tasks", 1)
    eventually(lambda: [each.state for each in client.get_containers(app)] == ["RUNNING"] * tasks)
    return app


def words(response, within="main"):
    """The text of a page's element with that id, on one line."""
    found = re.search(rf'<(\w+) [^>]*id="{re.escape(within)}".*?</\1>', response.text, re.DOTALL)
    assert found, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", found[0])).split())


def add_schedule(client, text="report", name="yearly"):
    """A schedule that prints the text. Returns its id."""
    return client.add_schedule(name, "@yearly", Submission(command=["echo", text]), replace=True).schedule_id
