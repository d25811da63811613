"""Hadoop 3.5's ResourceManager and Clew, given the same script. Every difference must be one that the docs list."""

import re
from pathlib import Path

import pytest

from clew import LocalCluster
from tests.adapters.yarn.rest.scenario import QUEUES, play
from tests.shared_data import unavailable
from tools import hadoop
from tools.real_yarn import capacity_file, real_yarn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PAGE = (Path(__file__).parents[4] / "docs/building/yarn-compatibility.md").read_text()
LEFT_OUT = set(re.findall(r"`([\w.]+)`", PAGE.partition("### Fields that are left out")[2].partition("\n#")[0]))
SETTINGS = {
    "yarn.acl.enable": "true",
    "yarn.admin.acl": "nobody",
    "yarn.cluster.max-application-priority": 100,
    "yarn.resourcemanager.reservation-system.enable": "true",
    "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 0,
}
# Each step whose outcome differs, and the first cell of the row that says so in the docs.
LISTED = {
    "master that exits with 0 unregistered": "A command exits with 0 and never registered as a master",
    "attempts of a master that exits with 0 unregistered": "A command exits with 0 and never registered as a master",
    "kill": "A kill",
    "killed application": "`progress` of a killed application",
    "submit something else under that id": "Another submission under an id in use",
    "submit to an unknown queue": "A submission to an unknown queue",
    "submit more than any node has": "A submission larger than any node",
    "move to an unknown queue": "A move to an unknown queue",
    "timeout that is no time": "A timeout that is malformed or past",
    "timeout in the past": "A timeout that is malformed or past",
    "attempt": "One attempt, in JSON",
    "attempts for a stranger": "Attempts, for someone who may not view the application",
    "container for a stranger": "Containers, for someone who may not view the application",
    "nodes in no such state": "An unknown node state or final status",
    "bad filter finalStatus": "An unknown node state or final status",
    "submit what is not JSON": "A body that does not parse",
    "reserve as before Hadoop 3.5": "A reservation's body with no root key",
    "delete again": "Deleting a reservation twice",
    "new token": "Delegation tokens",
}


@pytest.fixture(scope="module")
def on_hadoop():
    if not hadoop.can_run():
        unavailable("Hadoop needs Java and Maven")
    with real_yarn(SETTINGS, QUEUES, hadoop.QUICK_START) as yarn:
        yarn.start()
        return {name: (reply, fields.split()) for name, reply, fields in play(yarn.url)}


@pytest.fixture(scope="module")
def on_clew(tmp_path_factory):
    queues = capacity_file(tmp_path_factory.mktemp("queues"), QUEUES)
    with LocalCluster(queues=queues, auth="simple") as cluster:
        return {name: (reply, fields.split()) for name, reply, fields in play(cluster.url)}


def leaves(value, path=()):
    """Each scalar, with the keys and the `[]` that lead to it."""
    if isinstance(value, dict):
        return [leaf for key in value for leaf in leaves(value[key], (*path, key))]
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item, (*path, "[]"))]
    return [(path, value)]


def fields_of(reply):
    """Hadoop calls its plain texts JSON too. It also shows a reservable queue as the parent of a queue of its own."""
    found = leaves(reply.json()) if reply.text.startswith("{") else []
    return [(path, value) for path, value in found if not is_left_out(path) and path.count("queues") < 2]


def is_left_out(path):
    dotted = ".".join(["", *(key for key in path if key != "[]"), ""])
    return any(f".{name}." in dotted for name in LEFT_OUT)


def outcome(reply, compared):
    values = {(path, value) for path, value in fields_of(reply) if path[-1] in (*compared, "exception")}
    return {(("status",), reply.status_code), (("location",), "location" in reply.headers), *values}


def shape(reply):
    return {path: "number" if type(value) in (int, float) else type(value) for path, value in fields_of(reply)}


def test_the_outcomes_differ_only_where_the_docs_say(on_hadoop, on_clew):
    differences = {}
    for step, (theirs, compared) in on_hadoop.items():
        expected, found = outcome(theirs, compared), outcome(on_clew[step][0], compared)
        if expected - found or (theirs.is_success and bool(shape(theirs)) != bool(shape(on_clew[step][0]))):
            differences[step] = {"hadoop": expected - found, "clew": found - expected}

    assert {step: seen for step, seen in differences.items() if step not in LISTED} == {}
    assert set(LISTED) - set(differences) == set(), "These no longer differ: take them out of the docs."
    assert [row for row in LISTED.values() if f"\n| {row} |" not in PAGE] == []


def test_every_field_of_hadoops_is_there_with_its_type_or_is_listed_as_left_out(on_hadoop, on_clew):
    missing, mistyped = set(), set()
    for step in on_hadoop.keys() - LISTED.keys() - {"unknown path"}:
        theirs, ours = shape(on_hadoop[step][0]), shape(on_clew[step][0])
        missing |= theirs.keys() - ours.keys()
        mistyped |= {(step, path) for path in theirs.keys() & ours.keys() if theirs[path] != ours[path]}

    assert (missing, mistyped) == (set(), set())
