"""The backlog is bounded in number and in bytes, for the cluster and for each user."""

import pytest

from clew import Master, OverloadedError, Resource, Submission
from tests.processes import Processes, eventually

LARGE = {"BULK": "x" * 100_000}


@pytest.fixture
def cluster(tmp_path):
    with Processes(tmp_path) as cluster:
        for_each_user = "--max-user-applications", 10, "--max-user-backlog", "1M"
        cluster.add_server("--max-applications", 20, "--max-backlog", "2M", *for_each_user)
        yield cluster


def user(cluster, name):
    return cluster.client(cluster.client().create_token(user=name).token, patience=0)


def submit_until_refused(client, **fields):
    accepted = []
    with pytest.raises(OverloadedError) as refusal:
        for number in range(50):
            accepted.append(client.submit_application(Submission(command=["true"], request_id=str(number), **fields)))
    return accepted, str(refusal.value)


def test_one_user_can_have_only_their_part_of_the_live_applications(cluster):
    ann, bo, cy = (user(cluster, name) for name in ("ann", "bo", "cy"))

    (anns, to_ann), (bos, _), (cys, to_cy) = map(submit_until_refused, (ann, bo, cy))

    assert (len(anns), len(bos), len(cys)) == (10, 10, 0)
    assert "ann has reached the per-user limit of 10 live applications" in to_ann
    assert "The cluster has reached its limit of 20 live applications" in to_cy
    assert ann.submit_application(Submission(command=["true"], request_id="0")) == anns[0]
    ann.kill_application(anns[0])
    assert cy.submit_application(Submission(command=["true"]))


def test_large_submissions_are_bounded_in_bytes_and_the_bound_outlasts_a_restart(cluster):
    ann = user(cluster, "ann")
    env = LARGE | {"MORE": "x" * 25_000}

    accepted, refusal = submit_until_refused(ann, env=env)
    assert len(accepted) == 8 and "ann has reached the per-user limit of 1 MiB" in refusal
    cluster.servers[0].stop()
    cluster.servers[0].start()

    assert submit_until_refused(ann, env=env) == (accepted, refusal)
    assert ann.submit_application(Submission(command=["true"]))
    assert user(cluster, "bo").submit_application(Submission(command=["true"], env=env))


def test_one_user_can_use_all_of_a_small_max_applications(tmp_path):
    with Processes(tmp_path) as cluster:
        cluster.add_server("--max-applications", 4)

        assert len(submit_until_refused(user(cluster, "ann"))[0]) == 4


def test_a_master_can_go_on_when_waiting_applications_have_filled_the_backlog(cluster):
    cluster.add_agent()
    ann = user(cluster, "ann")
    app = ann.submit_application(Submission(unmanaged=True))
    for name in ("ann", "bo"):
        submit_until_refused(user(cluster, name), env=LARGE | {"MORE": "x" * 25_000}, labels=["absent"])

    with Master(cluster.urls, token=ann.get_amrm_token(app), patience=0) as master:
        master.register()
        master.ask(Resource(64, 1))
        [container] = eventually(lambda: master.poll(1).granted)
        master.launch(container, ["true"], env=LARGE)

        eventually(lambda: ann.get_container_report(container.container_id).exit_status == 0)


def test_a_masters_launches_and_asks_count_too_until_they_end(cluster):
    cluster.add_agent(vcores=32)
    ann = user(cluster, "ann")
    app = ann.submit_application(Submission(unmanaged=True))
    with Master(cluster.urls, token=ann.get_amrm_token(app), patience=0) as master:
        master.register()
        master.ask(Resource(64, 1), count=21)
        granted = []
        eventually(lambda: granted.extend(master.poll(1).granted) or len(granted) == 21)
        for container in granted[:20]:
            master.launch(container, ["sleep", "600"], env=LARGE)

        with pytest.raises(OverloadedError, match="2 MiB"):
            master.launch(granted[20], ["sleep", "600"], env=LARGE)
        with pytest.raises(OverloadedError, match="2 MiB"):
            master.ask(hosts=[f"{'h' * 100}{number}" for number in range(1000)])
        master.release(granted[0])
        eventually(lambda: ann.get_container_report(granted[0].container_id).state == "COMPLETE")
        master.launch(granted[20], ["sleep", "600"], env=LARGE)
