"""Schedules on real servers and agents. A test stops the servers and sets their clock to pass the time."""

import secrets
import time
from datetime import datetime

import httpx
import pytest

from clew import AccessDeniedError, ConflictError, ScheduleNotFoundError, Submission, Timetable
from tests.adapters.server.test_wrong_logs import copy
from tests.end_to_end.test_restore import put_back
from tests.processes import Processes, eventually, output, run_clew
from tests.wrong_clocks import WrongClock

YEARLY = "--cron", "@yearly"
PRINT_TIME = Submission(command=["printenv", "CLEW_SCHEDULED_TIME"])


class Calendar:
    """Servers whose clock a test sets to a date."""

    def __init__(self, cluster, start, servers=1):
        self.cluster, self.clock = cluster, WrongClock(cluster.folder / "clock")
        self.set(start)
        for _ in range(servers):
            cluster.add_server(env=self.clock.env)

    def set(self, when):
        self.clock.set(f"{datetime.fromisoformat(when).timestamp() - time.time():+.0f}")

    def outage_until(self, when):
        """Without its `clock` file a server trusts the clock at once, as it does after a reboot."""
        for server in self.cluster.servers:
            server.kill()
            (server.home / "clock").unlink(missing_ok=True)
        self.set(when)
        for server in self.cluster.servers:
            server.start()


def occurrences(client, name, count):
    """Wait for so many, and return them, oldest first."""
    eventually(lambda: len(client.list_occurrences(name)) >= count)
    return client.list_occurrences(name)[::-1]


def printed(client, app):
    assert client.wait_for_application(app, timeout=60).final_status == "SUCCEEDED"
    return sorted(output(client, each).strip() for each in client.get_containers(app))


def test_the_commands(cluster, client, tmp_path):
    ann = client.create_token(user="ann").token

    def clew(*arguments, **settings):
        return cluster.clew(*arguments, token=ann, cwd=tmp_path, **settings)

    script = '#!/bin/sh\n#SBATCH --array=3,5\necho "$CLEW_SCHEDULE $CLEW_TASK_INDEX $WORD $(cat data) $1"\n'
    (tmp_path / "job.sh").write_text(script)
    (tmp_path / "data").write_text("shipped")
    job = "--script", "job.sh", "--file", "data", "--env", "WORD=secret", "--queue", "prod", "--", "argument"
    added = clew("schedule", "add", "etl", *YEARLY, "--timezone", "Europe/Berlin", *job)
    assert added.stderr.startswith("ann:etl next runs at ")
    (tmp_path / "data").unlink()

    app = clew("schedule", "run", "etl").stdout.strip()
    assert printed(client, app) == [f"ann:etl {index} secret shipped argument" for index in (3, 5)]
    assert "ann:etl, for " in clew("app", "status", app).stdout
    status = " ".join(clew("schedule", "status", "etl").stdout.split())
    assert all(each in status for each in ("Europe/Berlin", "root.prod", "3,5", f"SUCCEEDED {app} Run by hand."))

    active = client.get_cluster_metrics().position
    cluster.clew("schedule", "pause", "ann:etl", "--reason", "the source is down")
    assert "the source is down" in clew("why", "etl").stdout
    assert [each["state"] for each in cluster.json("schedule", "list", "--user", "ann")] == ["PAUSED"]
    assert "ann:etl ACTIVE" in " ".join(clew("schedule", "list", "--at", active).stdout.split())
    clew("schedule", "resume", "etl")
    clew("schedule", "remove", "etl")

    trail = clew("audit", "ann:etl").stdout
    assert all(f"{each} the schedule ann:etl" in trail for each in ("added", "ran", "resumed", "removed"))
    assert "secret" not in trail and client.list_schedules("ann") == []
    assert client.at(active).explain_schedule("ann:etl").state == "ACTIVE"
    client.remove_schedule("ann:etl")
    with pytest.raises(ScheduleNotFoundError):
        client.remove_schedule("ann:elt")


@pytest.mark.parametrize("shared_cluster", ["sqlite"], indirect=True)
def test_http_and_what_is_refused(cluster, client):
    bo, eve = ({"Authorization": f"Bearer {client.create_token(user=user).token}"} for user in ("bo", "eve"))
    spec = {"launch": {"command": ["true"]}}

    with httpx.Client(base_url=f"{cluster.urls}/v1/schedules", headers=bo, verify=False, timeout=60) as http:

        def add(name="report", spec=spec, **timetable):
            return http.put(f"/{name}", json={"timetable": {"cron": "@yearly"} | timetable, "spec": spec})

        assert add().json() == add().json() == http.get("/bo:report").json()
        first, retry = (http.post("/report/run", json={"request_id": "once"}).json() for _ in range(2))
        assert [each["application_id"] for each in http.get("/report/occurrences").json()] == [first] == [retry]
        for reply, status, message in [
            (add(cron="@daily"), 409, "Give --replace"),
            (add("bad", cron="61 * * * *"), 400, "bad minute"),
            (add("bad", cron="² * * * *"), 400, "bad minute"),
            (add("bad", cron=""), 400, "five fields"),
            (add("bad", timezone="Berlin"), 400, "no time zone 'Berlin'"),
            (add("bad", time_zone="UTC"), 400, "time_zone"),
            (add("bad", spec | {"queue": "prd"}), 404, "root.prod"),
            (add("a b"), 400, "Use letters, digits"),
            (add("eve:bad"), 403, "runs as whoever adds it"),
            (http.get("/bo:report", headers=eve), 403, "may not view"),
            (http.post("/bo:report/run", headers=eve), 403, "may not change"),
        ]:
            assert (reply.status_code, message in reply.json()["message"]) == (status, True), reply.text
        assert http.delete("/report").is_success

    slashed = client.submit_application(Submission(command=["true"], name="not/a schedule"))
    assert slashed in cluster.clew("why", "not/a schedule").stdout


def test_each_occurrence_runs_once_through_outages_daylight_saving_and_a_failover(tmp_path):
    with Processes(tmp_path) as cluster:
        calendar = Calendar(cluster, "2040-03-22T12:00+01:00")
        cluster.add_agent()
        client = cluster.client()
        client.add_schedule("nightly", Timetable("30 2 * * *", "Europe/Berlin"), PRINT_TIME)

        # On the 25th, the clocks go from 02:00 to 03:00.
        calendar.outage_until("2040-03-25T03:10+02:00")
        missed, spring = occurrences(client, "nightly", 2)
        assert missed.skip_cause == "MISSED"
        assert printed(client, spring.application_id) == ["2040-03-25T03:00:00+02:00"]

        # On the 28th of October, 02:30 comes twice.
        calendar.outage_until("2040-10-28T02:31+02:00")
        autumn = occurrences(client, "nightly", 4)[-1]
        assert printed(client, autumn.application_id) == ["2040-10-28T02:30:00+02:00"]
        cluster.add_server(env=calendar.clock.env)
        cluster.servers[0].kill()
        client = cluster.client()
        client.add_schedule("witness", Timetable("30 * * * *", "Europe/Berlin"), PRINT_TIME)
        calendar.outage_until("2040-10-28T02:31+01:00")

        [witness] = occurrences(client, "witness", 1)
        assert printed(client, witness.application_id) == ["2040-10-28T02:30:00+01:00"]
        assert len(client.get_applications()) == 3
        assert client.verify().problems == []


def test_an_occurrence_is_skipped_while_the_last_runs_or_its_owner_is_shut_out(tmp_path):
    def next_hour():
        hour = len(admin.list_occurrences("ann:hourly")) + 1
        calendar.outage_until(f"2040-01-01T{hour:02}:01Z")
        return occurrences(admin, "ann:hourly", hour)[-1]

    def allow(user):
        (tmp_path / "queues.toml").write_text(f'[queues.default]\nsubmit = {{ users = ["{user}"] }}')
        cluster.clew("queue", "apply", tmp_path / "queues.toml")

    with Processes(tmp_path) as cluster:
        calendar = Calendar(cluster, "2040-01-01T00:01Z")
        admin = cluster.client()
        token = admin.create_token(user="ann").token
        cluster.client(token).add_schedule("hourly", "@hourly", PRINT_TIME)

        first, second = next_hour(), next_hour()
        assert (first.state, second.skip_cause) == ("ACCEPTED", "OVERLAP")
        assert first.application_id in cluster.clew("audit", "ann:hourly").stdout.splitlines()[-1]
        admin.kill_application(first.application_id)

        admin.cancel_token(token)
        assert [each.code for each in admin.explain_schedule("ann:hourly").reasons] == ["no_token"]
        assert "ann has no valid token" in next_hour().message

        admin.create_token(user="ann")
        allow("bo")
        assert "may not submit" in next_hour().message
        with pytest.raises(AccessDeniedError):
            admin.run_schedule("ann:hourly")

        allow("ann")
        assert admin.get_application_report(next_hour().application_id).user == "ann"


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_jump_of_the_clock_counts_only_if_it_lasts_and_a_jump_back_repeats_nothing(tmp_path):
    with Processes(tmp_path) as cluster:
        calendar = Calendar(cluster, "2040-01-01T00:01Z")
        client, (server,) = cluster.client(), cluster.servers
        client.add_schedule("hourly", Timetable("@hourly", overlap="ALLOW"), PRINT_TIME)

        calendar.set("2040-01-01T03:01Z")
        eventually(lambda: "ahead of the cluster's time" in server.output)
        assert client.list_occurrences("hourly") == []
        eventually(lambda: client.list_occurrences("hourly"), timeout=180)
        assert [each.outcome for each in occurrences(client, "hourly", 2)] == ["SKIPPED", "ACCEPTED"]

        calendar.outage_until("2040-01-01T02:59:59Z")
        started = client.get_cluster_metrics().clock_offset_ms
        assert started < 0
        calendar.outage_until("2040-01-01T04:01Z")
        hours = [each.scheduled_time // 3_600_000 % 24 for each in occurrences(client, "hourly", 3)]
        assert (hours, len(client.get_applications())) == ([1, 3, 4], 2)


def test_a_schedule_outlives_the_key_that_encrypted_it_and_can_be_mended_if_it_does_not(tmp_path):
    def restart_with(*keys):
        server.stop()
        (tmp_path / "key").write_text("\n".join(keys))
        server.start()

    def reencryptions():
        return client.count_events(types=["ScheduleReencrypted"]).count

    (data := tmp_path / "data").write_text("shipped")
    job = Submission(command=["sh", "-c", "echo $WORD $(cat data)"], env={"WORD": "secret"}, files=[data])
    with Processes(tmp_path) as cluster:
        server = cluster.add_server()
        first, (second, third) = (tmp_path / "key").read_text().strip(), (secrets.token_hex(32) for _ in range(2))
        cluster.client().add_schedule("etl", "@yearly", job)

        restart_with(first, second)
        client = cluster.client()
        eventually(reencryptions)
        restart_with(second)
        client = cluster.client()
        cluster.add_agent()
        assert printed(client, client.run_schedule("etl")) == ["secret shipped"]

        restart_with(second, third)
        eventually(lambda: reencryptions() == 2)
        server.stop()
        # Only a restored log can be served without its last leader's key.
        run_clew("restore", "--force", env=server.env)
        restart_with(second)
        with pytest.raises(ConflictError, match="add it again, with --replace"):
            client.run_schedule("etl")
        client.add_schedule("etl", "@yearly", job, replace=True)
        assert printed(client, client.run_schedule("etl")) == ["secret shipped"]


def test_a_restore_names_the_schedules_that_it_pauses(tmp_path):
    with Processes(tmp_path) as cluster:
        server = cluster.add_server()
        client = cluster.client()
        name = client.add_schedule("etl", "@yearly", PRINT_TIME).schedule_id
        copy(tmp_path / "events.db", tmp_path / "backup.db")
        client.remove_schedule("etl")
        server.stop()
        put_back(tmp_path / "backup.db", tmp_path / "events.db")

        assert run_clew("restore", env=server.env).stdout.endswith(f"clew schedule resume {name}\n")
        server.start()

        assert "restored from a backup" in client.get_schedule_report("etl").diagnostics
        client.resume_schedule(name)
        assert client.get_schedule_report("etl").state == "ACTIVE"
