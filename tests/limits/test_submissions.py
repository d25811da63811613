"""The limits in docs/running/jobs.md, docs/building/http.md and docs/operating/sizing.md."""

import json

import httpx
import pytest

import clew
from clew import LocalCluster, Resource, Submission
from tests.limits.checks import KIB, MIB, TOO_LARGE, output_of, refused, text_of
from tests.processes import clean_env, run_clew

SMALL = Resource(memory_mb=256)

# For each limit: its number, and the fields of a spec that reach a given number.
SPEC_LIMITS = {
    "tasks": (100_000, lambda n: {"tasks": n}),
    "tasks in a gang": (10_000, lambda n: {"tasks": n, "gang": True}),
    "attempts": (100, lambda n: {"attempts": n}),
    "name": (256, lambda n: {"name": "🧶" * n}),
    "type": (256, lambda n: {"application_type": "🧶" * n}),
    "tag": (256, lambda n: {"tags": ["🧶" * n]}),
    "tags": (10, lambda n: {"tags": [f"tag{each}" for each in range(n)]}),
    "command": (128 * KIB, lambda n: {"launch": {"command": [text_of(n)]}}),
}


def post(cluster, body):
    """Over plain HTTP, since the client would refuse before the server could."""
    content = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
    headers = {"Authorization": f"Bearer {cluster.token}"}
    reply = httpx.post(f"{cluster.url}/v1/applications", content=content, headers=headers, timeout=60, trust_env=False)
    if reply.status_code == 400:
        raise clew.InvalidRequestError(reply.json()["message"])
    return reply.raise_for_status().json()


def waiting(**fields):
    return {"spec": {"launch": {"command": ["true"]}, "resource": TOO_LARGE.as_dict(), **fields}}


@pytest.mark.parametrize("name", SPEC_LIMITS)
def test_a_field_of_a_submission(cluster, client, name):
    limit, fields = SPEC_LIMITS[name]

    assert client.get_application_report(post(cluster, waiting(**fields(limit)))).state == "ACCEPTED"
    with refused(client, f"{limit:,}"):
        post(cluster, waiting(**fields(limit + 1)))


def test_the_request_id(cluster, client):
    assert post(cluster, waiting() | {"request_id": "🧶" * 256}) == post(
        cluster, waiting() | {"request_id": "🧶" * 256}
    )
    with refused(client, "256"):
        post(cluster, waiting() | {"request_id": "🧶" * 257})


def test_the_whole_request(cluster, client):
    body = json.dumps(waiting()).encode()

    assert post(cluster, body.ljust(768 * KIB))
    with refused(client, "786,432"):
        post(cluster, body.ljust(768 * KIB + 1))


def test_the_longest_command_reaches_its_process(client):
    def job(size):
        start = ["sh", "-c", 'printf %s "$0" | wc -c']
        return Submission(command=[*start, text_of(size - len(" ".join(start)) - 1)], resource=SMALL)

    assert int(output_of(client, job(128 * KIB))) == len(job(128 * KIB).command[-1].encode())
    with refused(client, "131,072"):
        client.submit_application(job(128 * KIB + 1))


@pytest.mark.parametrize(("variables", "limit"), [(1, 128 * KIB - 1), (8192, 128 * KIB)])
def test_the_largest_environment_reaches_its_process(client, variables, limit):
    def job(size):
        """The size is that of the lines NAME=VALUE, without the last line's end."""
        env = {f"V{number:04}": "" for number in range(variables)}
        env["V0000"] = "x" * (size + 1 - variables * len("V0000=\n"))
        return Submission(command=["sh", "-c", "env | grep '^V[0-9]' | wc -c"], env=env, resource=SMALL)

    assert int(output_of(client, job(limit))) == limit + 1
    with refused(client, f"{limit:,}"):
        client.submit_application(job(limit + 1))


def test_the_number_of_shipped_files(client, tmp_path):
    (tmp_path / "data").write_text("x")

    def job(count):
        return Submission(
            command=["sh", "-c", "cat file* | wc -c"],
            files=[f"{tmp_path}/data#file{n}" for n in range(count)],
            resource=SMALL,
        )

    assert int(output_of(client, job(256))) == 256
    with refused(client, "256"):
        client.submit_application(job(257))


@pytest.mark.slow
def test_the_size_of_a_shipped_file(log_url, tmp_path):
    job = Submission(command=["sh", "-c", "wc -c < data"], files=[tmp_path / "data"])
    with LocalCluster(log=log_url) as cluster, (tmp_path / "data").open("wb") as file:
        client = cluster.client()

        file.truncate(256 * MIB)
        assert int(output_of(client, job)) == 256 * MIB
        file.truncate(256 * MIB + 1)
        with refused(client, "256 MiB"):
            client.submit_application(job)


def test_a_submission_at_every_limit_at_once_is_logged_and_runs(log_url, tmp_path):
    """Its ACLs fill the rest of the request, so this is the largest event that a submission can make."""
    (tmp_path / "data").write_text("x")
    with LocalCluster(log=log_url) as cluster:
        client = cluster.client()
        seed = client.submit_application(Submission(command=["true"], files=[tmp_path / "data"], resource=TOO_LARGE))
        [event] = client.events(types=["ApplicationSubmitted"], subject=seed)
        digest = event.spec["launch"]["files"][0]["digest"]
        files = [
            {"name": f"{n:03}/{'🧶' * 60}/{'🧶' * 60}/{'🧶' * 60}/{'🧶' * 60}", "digest": digest} for n in range(256)
        ]
        names = [f"{n:03}".ljust(128, "u") for n in range(1000)]
        spec = {
            "launch": {"command": ["true", "x" * (128 * KIB - 5)], "files": files},
            "name": "🧶" * 256,
            "application_type": "🧶" * 256,
            "tags": [f"{n}{'🧶' * 255}" for n in range(10)],
            "attempts": 100,
            "view_acl": {"users": names},
            "modify_acl": {"users": []},
        }
        body = {"spec": spec, "env": {"V": "x" * (128 * KIB - 3)}, "request_id": "🧶" * 256}

        def encoded():
            return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()

        spec["modify_acl"]["users"] = names[: (768 * KIB - len(encoded())) // len(f'"{names[0]}",')]
        assert 767 * KIB < len(encoded()) <= 768 * KIB

        app = post(cluster, encoded())

        assert client.wait_for_application(app, timeout=150).final_status == "SUCCEEDED"
        with clew.replay(cluster.log_url) as past:
            assert past.get_application_report(app).name == spec["name"]


@pytest.mark.parametrize(("size", "cut"), [(16 * KIB, False), (16 * KIB + 1, True)])
def test_diagnostics(client, size, cut):
    app = client.submit_application(Submission(unmanaged=True))
    text = f"<{text_of(size - 2)}>"
    with clew.Master(client.server, token=client.get_amrm_token(app)) as master:
        master.register()
        master.finish("FAILED", text)

    kept = client.get_application_report(app).diagnostics

    assert (kept != text, "bytes cut" in kept) == (cut, cut)
    assert (kept[0], kept[-1]) == ("<", ">")
    assert len(kept.encode()) <= 16 * KIB


@pytest.mark.parametrize("path", ["applications", "containers", "events"])
def test_the_size_of_a_page(cluster, path):
    only = {"owner_id": post(cluster, waiting())} if path == "containers" else {}

    def get(limit):
        headers = {"Authorization": f"Bearer {cluster.token}"}
        return httpx.get(
            f"{cluster.url}/v1/{path}", params={"limit": limit} | only, headers=headers, timeout=60, trust_env=False
        )

    assert get(10_000).status_code == 200
    assert (get(10_001).status_code, "10,000" in get(10_001).text) == (400, True)


def test_the_output_of_more_tasks_than_are_followed_at_once_is_all_shown(tmp_path):
    """All 17 run at once, since none ends before the last has started."""
    script = f"touch {tmp_path}/$CLEW_TASK_INDEX; until [ -e {tmp_path}/16 ]; do sleep 0.1; done; echo $CLEW_TASK_INDEX"
    with LocalCluster(capacity=Resource(8192, 17)) as cluster:
        env = clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token)

        shown = run_clew("run", "--tasks", 17, "--memory", "64M", "--", "sh", "-c", script, env=env).stdout

    assert sorted(map(int, shown.split())) == list(range(17))


def test_the_life_of_a_users_token(client):
    issued = client.create_token(user="ann")

    [token] = [each for each in client.list_tokens() if each.token_id == issued.token_id]
    assert token.expiry_time - token.issue_time == 30 * 24 * 60 * 60 * 1000
