"""Nodes' disks, as users and operators meet them."""

import tarfile
from contextlib import ExitStack

import pytest

from clew import AccessDeniedError, ConflictError, NotFoundError, Submission
from tests.processes import CLEW, Processes, eventually, output, running
from tests.released import released_clew
from tests.small_disks import small_disk, write


def test_an_archive_too_large_for_any_node_fails_and_every_node_serves_again(tmp_path):
    with (tmp_path / "zeros").open("wb") as zeros:
        zeros.truncate(100 * 2**20)
    with tarfile.open(tmp_path / "large.tgz", "w:gz", compresslevel=1) as archive:
        archive.add(tmp_path / "zeros", "zeros")
    with ExitStack() as disks, Processes(tmp_path) as cluster:
        cluster.add_server()
        for name in ("a", "b", "c"):
            cluster.add_agent(name, "--work-dir", disks.enter_context(small_disk(tmp_path / f"disk-{name}")), vcores=1)
        client = cluster.client()

        large = client.submit_application(Submission(command=["true"], archives=[tmp_path / "large.tgz"], attempts=3))

        report = client.wait_for_application(large, timeout=60)
        assert report.state == "FAILED" and "was filling the node's disk" in report.diagnostics
        assert [container.exit_status for container in client.get_containers(large)] == [-109] * 3
        on_each = client.submit_application(Submission(command=["true"], tasks=3, gang=True))
        assert client.wait_for_application(on_each, timeout=60).state == "FINISHED"


def test_a_job_that_passes_its_disk_is_stopped_and_told_why(cluster):
    done = cluster.clew(
        "run", "--disk", "2M", "--attempts", 1, "--", "sh", "-c", f"{write('big', 3)}; sleep 600", check=False
    )

    assert done.returncode and "its limit is 2 MiB. Ask for more with --disk." in done.stderr


def finished_job(client, **options):
    app = client.submit_application(Submission(command=["sh", "-c", f"echo done; {write('result', 1)}"], **options))
    assert client.wait_for_application(app, timeout=60).state == "FINISHED"
    return app


def test_cleaning_removes_one_applications_files_from_all_its_nodes(cluster, client):
    app, other = finished_job(client, tasks=8, gang=True), finished_job(client)

    report = cluster.json("app", "clean", app)[0]

    assert (report["cleaned"], report["not_cleaned"]) == (["one", "two"], {})
    assert report["freed_bytes"] >= 8 * 2**20
    for container in client.get_containers(app):
        with pytest.raises(NotFoundError, match="clew app clean"):
            output(client, container)
        assert not list(cluster.folder.rglob(f"{container.container_id}+*/work"))
    assert output(client, client.get_containers(other)[0]) == "done\n"
    assert client.clean_application(app).freed_bytes == 0
    assert "removed from its nodes" in cluster.clew("audit", app).stdout


def test_only_those_who_may_change_an_application_may_clean_it_and_only_after_its_end(cluster, client):
    ann, bo, cy = (cluster.client(client.create_token(user=user).token) for user in ("ann", "bo", "cy"))
    app = ann.submit_application(Submission(command=["sleep", "600"], view_acl="bo", modify_acl="cy"))
    running(ann, app)

    with pytest.raises(ConflictError, match="kill it first"):
        ann.clean_application(app)
    ann.kill_application(app)
    with pytest.raises(AccessDeniedError):
        bo.clean_application(app)

    assert len(cy.clean_application(app).cleaned) == 1


@pytest.mark.slow
def test_cleaning_names_the_nodes_that_are_down_or_too_old_and_can_be_repeated(tmp_path):
    with Processes(tmp_path) as cluster:
        cluster.add_server()
        down, client = cluster.add_agent("down", vcores=1), cluster.client()
        cluster.add_agent("old", vcores=1, program=released_clew())
        app = finished_job(client, tasks=2, gang=True)
        down.stop()

        done = cluster.clew("app", "clean", app, check=False)

        assert done.returncode == 1
        assert "down: It is SHUTDOWN" in done.stderr and "old: Its agent is Clew 0.1.0" in done.stderr
        down.start()
        eventually(lambda: client.get_node_report("down").state == "RUNNING")
        assert client.clean_application(app).cleaned == ["down"]


@pytest.mark.slow
def test_an_upgraded_agent_makes_room_from_the_files_that_0_1_0_left(tmp_path):
    with small_disk(tmp_path / "disk") as disk, Processes(tmp_path) as cluster:
        cluster.add_server()
        agent, client = cluster.add_agent("old", "--work-dir", disk, program=released_clew()), cluster.client()
        earlier = finished_job(client)
        fill = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; cat /dev/zero > big; sleep 600"
        hog = client.submit_application(Submission(command=["sh", "-c", fill], attempts=1))
        running(client, hog)
        (tmp_path / "go").touch()
        eventually(lambda: client.get_node_report("old").state == "UNHEALTHY")

        agent.stop()
        agent.program = CLEW
        agent.start()

        assert client.wait_for_application(hog, timeout=60).state == "FAILED"
        assert [each.exit_status for each in client.get_containers(hog)] == [-109]
        finished_job(client, disk_mb=2)
        assert output(client, client.get_containers(earlier)[0]) == "done\n"
        assert client.clean_application(earlier).freed_bytes >= 2**20
