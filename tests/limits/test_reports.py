"""The limits on what is shown, in the manual's pages on the console, on history and on YARN compatibility."""

import httpx
import pytest

import clew
from clew import LocalCluster, Master, Submission
from tests.adapters.console.jobs import words
from tests.adapters.traces.samples import HEADER, imported, job
from tests.limits.checks import KIB, output_of


@pytest.mark.parametrize(("size", "start"), [(32 * KIB, "BEGIN"), (32 * KIB + 1, "EGIN")])
def test_the_output_that_the_console_shows(cluster, client, size, start):
    text = "BEGIN".ljust(size, "x")
    output_of(client, Submission(command=["printf", text]))
    app = client.get_applications()[0].application_id

    with httpx.Client(base_url=cluster.url, headers={"Origin": cluster.url}, timeout=60, trust_env=False) as http:
        http.post("/sign-in", data={"token": cluster.token})
        shown = words(http.get(f"/apps/{app}"), "output").split()[-1]

    assert (shown.rstrip("x"), len(shown)) == (start, 32 * KIB)


@pytest.mark.slow
def test_the_events_in_an_audit(client):
    app = client.submit_application(Submission(unmanaged=True))
    with Master(client.server, token=client.get_amrm_token(app)) as master:
        master.register()
        for number in range(1_000 - len(list(client.events(subject=app)))):
            master.blacklist([f"node{number}"])
        whole = client.audit(app)
        master.blacklist([])
        cut = client.audit(app)

    assert (len(whole.lines), whole.omitted) == (1_000, 0)
    assert (len(cut.lines), cut.omitted) == (1_000, 1)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_finished_applications_that_yarns_api_lists(tmp_path, monkeypatch):
    _, url = imported(tmp_path, HEADER + "".join(job(number, number, 1, 1) for number in range(1, 100_002)))
    # A reader builds the caches, which on a slow machine takes longer than LocalCluster waits for its server.
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "home"))
    with clew.replay(url) as past:
        assert past.get_applications(limit=1)

    with LocalCluster(0, log=url, home=tmp_path / "home") as cluster:

        def listed(**query):
            headers = {"Authorization": f"Bearer {cluster.token}"}
            reply = httpx.get(
                f"{cluster.url}/ws/v1/cluster/apps", params=query, headers=headers, timeout=600, trust_env=False
            )
            return [int(app["id"].rpartition("_")[2]) for app in reply.raise_for_status().json()["apps"]["app"]]

        assert listed() == list(range(100_001, 99_001, -1))
        assert listed(limit=100_000) == listed(limit=100_001) == list(range(100_001, 1, -1))
