"""Reading results while their node or the store is down, and with other releases."""

from random import Random

import httpx
import pytest

from clew import Client, ConflictError, ResultsUnavailableError, Submission, UpgradeRequiredError
from tests.end_to_end.test_store import destroy
from tests.processes import CLEW, Processes, eventually, run_clew, running
from tests.released import released_clew

LARGE = Random(0).randbytes(3 * 2**20)
JOB = "mkdir out; cp large out; echo ok > out/tool; chmod +x out/tool; touch scratch; echo hello"
COUNTING = "".join(f"{number}\n" for number in range(1, 500_001)).encode()


def submit(client, script, **settings):
    return client.submit_application(Submission(command=["sh", "-c", script], **settings))


def finish(client, script, **settings):
    """The application's id, and its container's."""
    app = submit(client, script, **settings)
    client.wait_for_application(app, 120)
    eventually(lambda: client.get_application_report(app).results.state != "SAVING")
    return app, client.get_containers(app)[0].container_id


def read_until_refused(pieces):
    read = bytearray()
    with pytest.raises((ResultsUnavailableError, ConflictError)) as refusal:
        for piece in pieces:
            read += piece
    return read, str(refusal.value)


@pytest.mark.parametrize("breakable_store", ["folder", pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
def test_results_come_from_whichever_has_them_and_a_refusal_says_why_neither_does(tmp_path, breakable_store):
    (tmp_path / "large").write_bytes(LARGE)
    with Processes(tmp_path / "cluster", f"sqlite:///{tmp_path / 'events.db'}") as cluster:
        server = cluster.add_server("--store", breakable_store.url, "--max-results", "4M")
        agent, client = cluster.add_agent("one", "--store", breakable_store.url), cluster.client()
        app, container = finish(client, JOB, files=[tmp_path / "large"], keep=["out"])
        _, cut = finish(client, "head -c 5000000 /dev/zero")
        assert sum(map(len, client.read_output(cut))) == 5_000_000
        assert [each.path for each in client.list_files(container).entries] == ["large", "out", "scratch"]

        followed = submit(client, "seq 500000; until [ -e go ]; do sleep 0.02; done; echo end")
        follower = client.read_output(running(client, followed)[0].container_id, follow=True)
        from_the_node = next(follower)
        (
            next(agent.home.glob(f"nodes/one/containers/{followed.replace('application', 'container')}*")) / "work/go"
        ).touch()
        eventually(lambda: (results := client.get_application_report(followed).results) and results.state == "SAVED")

        breakable_store.stop()
        assert b"".join(client.read_file(container, "out/large")) == LARGE
        unsaved, _ = finish(client, "echo late")
        destroy(agent)
        with Client(server.url, token=server.token) as impatient:
            _, both_down = read_until_refused(impatient.read_output(container))
            assert breakable_store.url in both_down and "agent of one" in both_down
            told = cluster.clew("app", "logs", unsaved, "--follow", check=False).stderr
            assert "does not answer" in told and "are not saved yet" in told and breakable_store.url in told

            breakable_store.start()
            assert from_the_node + b"".join(follower) == COUNTING + b"end\n"
            start, why = read_until_refused(impatient.read_output(cut))
            assert 4_000_000 < len(start) < 5_000_000 and "Left out the rest of stdout" in why
            assert "`clew run --keep`" in read_until_refused(impatient.read_file(container, "scratch"))[1]

        told = cluster.clew("app", "fetch", app, ".", tmp_path / "got").stderr
        assert "only the files in the store" in told and "Wrote 2 files" in told
        assert (tmp_path / "got/out/large").read_bytes() == LARGE and (tmp_path / "got/out/tool").stat().st_mode & 0o100
        with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {server.token}"}) as http:
            assert http.get(f"/node/containerlogs/{container}/me/stdout").text == "hello\n"
            assert "hello\n</pre>" in http.get(f"/apps/{app}").text
        stranger = client.create_token(user="bo").token
        assert "may not" in cluster.clew("app", "fetch", app, "out", token=stranger, check=False).stderr


def test_one_file_is_still_fetched_through_an_old_agent_an_old_server_or_an_old_client(tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(program=released_clew())
        cluster.add_agent("old", program=released_clew())
        client = cluster.client()
        app = submit(client, JOB, files=[tmp_path / "large"])
        client.wait_for_application(app, 120)
        cluster.clew("app", "fetch", app, "out/large", tmp_path / "old-server")

        server.stop()
        server.program = CLEW
        server.start()
        cluster.clew("app", "fetch", app, "out/large", tmp_path / "old-agent")
        run_clew("app", "fetch", app, "out/large", tmp_path / "old-client", env=cluster.env(), program=released_clew())

        assert [each.read_bytes() == LARGE for each in tmp_path.glob("old-*")] == [True] * 3
        with pytest.raises(UpgradeRequiredError, match=r"agent of old is Clew 0\.1\.0, which cannot list"):
            client.list_files(client.get_containers(app)[0].container_id)
        assert "cannot list files" in cluster.clew("app", "fetch", app, "out", check=False).stderr
