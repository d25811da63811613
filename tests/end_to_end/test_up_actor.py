"""Under `clew up`, the audit tells the agent from the person who started it."""

import os

from clew import Client, Submission
from tests.processes import ServerProcess


def test_the_events_of_the_node_name_its_agent(tmp_path):
    account = ["--run-as", "root"] if os.geteuid() == 0 else []
    up = ServerProcess(tmp_path, ["up", "--name", "büro.local", "--memory", "2G", *account], {}).start()
    try:
        with Client(up.url, token=up.token, patience=60) as client:
            client.wait_for_application(client.submit_application(Submission(command=["true"])), timeout=60)
            actors = {event.type: event.actor for event in client.events()}
            tokens = client.list_tokens()
    finally:
        up.stop()

    assert {actors[kind] for kind in ("NodeRegistered", "ContainerStarted", "ContainerFinished")} == {
        "agent:büro.local"
    }
    assert not actors["ApplicationSubmitted"].startswith("agent:")
    assert tokens == []
