"""The master protocol and container management, call by call."""

import pytest

from clew import Resource
from clew.adapters.yarn.rpc import tokens
from clew.adapters.yarn.rpc.master_session import MAX_CONTAINERS_PER_RESPONSE
from clew.adapters.yarn.rpc.messages.cluster import NodeState, NodeUpdateType
from clew.adapters.yarn.rpc.messages.masters import ContainerUpdateType
from tests.adapters.yarn.rpc.client import RemoteError
from tests.adapters.yarn.rpc.cluster import QUEUES, YarnCluster
from tests.adapters.yarn.rpc.masters import ScriptedMaster, ids_of, row, start_master, submit
from tests.processes import eventually


@pytest.fixture
def master(cluster, ann, connect):
    return start_master(cluster, ann, connect)


@pytest.fixture
def own_cluster(tmp_path):
    with YarnCluster(tmp_path) as cluster:
        yield cluster


def report(cluster, master):
    return cluster.client().get_application_report(master.application_id)


def node_of(cluster, container):
    return cluster.client().get_container_report(*ids_of([container])).assigned_node


def update(container, memory, version=0, kind=ContainerUpdateType.INCREASE_RESOURCE):
    size = {"memory": memory, "virtual_cores": 1}
    return {"container_id": container.id, "container_version": version, "update_type": kind, "capability": size}


def test_a_count_is_of_the_containers_still_wanted(cluster, master):
    master.obtain(4)
    master.obtain(3)
    master.allocate(ask=[row(5)])
    master.until(lambda: len(master.granted) == 8)
    assert report(cluster, master).pending == Resource(64, 1) * 4

    master.allocate(ask=[row(0)])

    assert (report(cluster, master).pending, len(master.granted)) == (Resource(0, 0), 8)


def test_grants_that_a_master_has_yet_to_hear_of_count_towards_its_next_ask(cluster, master):
    blocker, *_ = master.obtain(8, priority=0)
    master.allocate(ask=[row(1)])
    master.wire.call("stopContainers", container_id=[blocker.id])
    eventually(lambda: not report(cluster, master).pending)

    master.allocate(ask=[row(2)])

    assert (len(master.granted), report(cluster, master).pending) == (9, Resource(64, 1))


def test_a_repeated_call_gets_the_same_answer_and_asks_for_nothing_more(cluster, master):
    first = master.wire.call("allocate", response_id=0, ask=[row(1)])

    assert master.wire.call("allocate", response_id=0, ask=[row(3)]) == first
    assert first.response_id == 1
    assert report(cluster, master).used + report(cluster, master).pending == Resource(64, 1)
    with pytest.raises(RemoteError, match=r"InvalidApplicationMasterRequestException: The response id is 7\. Send 1"):
        master.wire.call("allocate", response_id=7)


def test_a_master_may_register_again_only_if_it_lost_the_answer(master):
    assert master.register().queue == "root.default"
    master.allocate()

    with pytest.raises(RemoteError, match=r"InvalidApplicationMasterRequestException: .* already registered"):
        master.register()


def test_labels_hosts_racks_and_the_blacklist_decide_the_node(cluster, master):
    confined = {"relax_locality": False, "priority": 2}
    (labelled,) = master.obtain(1, node_label_expression="ssd")
    (hosted,) = master.obtain(1, row(1, "plain", priority=2), row(1, "/default-rack", **confined), row(1, **confined))
    assert [node_of(cluster, each) for each in (labelled, hosted)] == ["fast", "plain"]

    elsewhere = [row(0, "plain", priority=2), row(1, "gone", priority=2), row(1, **confined)]
    master.allocate(ask=[*elsewhere, row(1, priority=3)], blacklist_request={"blacklist_additions": ["plain", "fast"]})
    assert report(cluster, master).pending == Resource(64, 1) * 2
    master.allocate(blacklist_request={"blacklist_removals": ["plain"]})
    master.until(lambda: len(master.granted) == 3)
    assert master.granted[2].priority.priority == 3

    master.allocate(ask=[row(0, "gone", priority=2), row(0, **confined)])
    assert report(cluster, master).pending == Resource(0, 0)


def test_a_refused_call_changes_nothing_and_the_next_has_its_id(cluster, ann, connect, master):
    small = start_master(cluster, ann, connect, queue="vision")
    (foreign,) = master.obtain(1)
    refusals = {
        "InvalidResourceRequestException: This needs 3 GiB": {"ask": [row(1), row(1, memory=3072)]},
        "InvalidResourceBlacklistRequestException": {"blacklist_request": {"blacklist_additions": ["*"]}},
        "InvalidContainerReleaseException": {"ask": [row(1)], "release": [foreign.id]},
        "YarnException: Clew does not support placement constraints": {"scheduling_requests": [{}]},
    }
    for thrown, fields in refusals.items():
        with pytest.raises(RemoteError, match=thrown):
            small.allocate(**fields)

    assert small.allocate().response_id == 1
    assert not report(cluster, small).used + report(cluster, small).pending
    assert report(cluster, master).containers == 1


def test_an_ask_for_no_memory_gets_the_usual_amount(master):
    assert master.obtain(1, memory=0)[0].resource.memory == 1024


def test_progress_and_a_new_tracking_url_show_in_the_report(cluster, master):
    master.allocate(progress=0.25, tracking_url="http://127.0.0.1:4041")

    assert (report(cluster, master).progress, report(cluster, master).tracking_url) == (0.25, "http://127.0.0.1:4041")


def test_a_master_whose_application_was_killed_is_told_to_stop(cluster, master):
    cluster.client().kill_application(master.application_id)

    with pytest.raises(RemoteError, match="ApplicationAttemptNotFoundException"):
        master.allocate()


def test_containers_fail_to_start_one_by_one(cluster, ann, connect, master):
    mine, remote = master.obtain(2)
    (foreign,) = start_master(cluster, ann, connect).obtain(1)
    escaping = {"key": "../app.jar", "value": {"resource": {"scheme": "file", "file": "/app.jar"}, "type": 2}}
    contexts = [(foreign, {}), (mine, {}), (remote, {"local_resources": [escaping]})]

    response = master.wire.call(
        "startContainers",
        start_container_request=[
            {"container_token": container.container_token, "container_launch_context": {"command": ["true"], **more}}
            for container, more in contexts
        ],
    )

    assert list(response.succeeded_requests) == [mine.id]
    assert ids_of(response.failed_requests) == ids_of([foreign, remote])
    assert "not a path inside" in response.failed_requests[1].exception.message
    unstarted = master.wire.call("getContainerStatuses", container_id=[remote.id]).failed_requests
    assert "has not been started" in unstarted[0].exception.message


def test_bad_updates_are_answered_in_yarns_words(master):
    running, unknown = master.obtain(2)
    master.start(running)
    unknown.id.id += 100

    master.allocate(update_requests=[update(unknown, 128), update(running, 128, version=5), update(running, 128)])
    master.allocate(update_requests=[update(running, 2**20)])
    master.allocate(update_requests=[update(running, 64, kind=ContainerUpdateType.DEMOTE_EXECUTION_TYPE)])

    assert [(each.reason, each.current_container_version) for each in master.refused] == [
        ("INVALID_CONTAINER_ID", -1),
        ("INCORRECT_CONTAINER_VERSION_ERROR", 0),
        ("UPDATE_OUTSTANDING_ERROR", 0),
        ("RESOURCE_OUTSIDE_ALLOWED_RANGE", 0),
        ("Clew's containers are all guaranteed, so none can be promoted or demoted.", 0),
    ]
    assert not master.updated


def test_an_increase_waits_for_room_and_an_owners_resize_is_told_too(cluster, master):
    (growing,), (blocker,) = (master.obtain(1, memory=size, node_label_expression="ssd") for size in (64, 4000))
    master.start(growing)
    assert not master.allocate(update_requests=[update(growing, 1024)]).updated_containers

    master.allocate(release=[blocker.id])
    master.until(lambda: master.updated)
    cluster.clew("container", "resize", *ids_of([growing]), "--memory", "512M")
    master.until(lambda: len(master.updated) == 2)

    assert [(each.update_type, each.container.resource.memory, each.container.version) for each in master.updated] == [
        (ContainerUpdateType.INCREASE_RESOURCE, 1024, 1),
        (ContainerUpdateType.DECREASE_RESOURCE, 512, 2),
    ]


def test_a_master_is_warned_of_preemption(own_cluster, connect, tmp_path):
    server = own_cluster.add_server()
    own_cluster.add_agent()
    (tmp_path / "eager.toml").write_text(
        'preemption_grace = "2s"\n' + QUEUES.replace("weight", 'preempt_for_min_after = "1s"\nweight')
    )
    own_cluster.clew("queue", "apply", tmp_path / "eager.toml")
    client = connect(server).log_in(server.token)
    greedy, entitled = (start_master(own_cluster, client, connect, queue=queue) for queue in ("default", "prod"))
    for container in greedy.obtain(4, memory=1024):
        greedy.start(container)

    entitled.allocate(ask=[row(1, memory=1024)])

    (warned,) = eventually(lambda: ids_of(greedy.allocate().preempt.strict_contract.container))
    assert ids_of(greedy.until(lambda: greedy.ended)) == [warned]
    assert greedy.ended[0].exit_status == -102
    assert not greedy.allocate().HasField("preempt")


def test_a_second_attempt_takes_over_the_containers_that_were_kept(cluster, ann, connect, tmp_path):
    def take_over(attempt):
        """The managed master only hands its token to this test, and waits to be told to fail."""
        told = tmp_path / f"token{attempt}"
        eventually(lambda: told.exists() and told.read_text())
        master = ScriptedMaster(application_id, tokens.master_token(told.read_text().strip()))
        master.connect(connect(cluster.servers[0]))
        return master, master.register()

    hand_over = f"echo $CLEW_TOKEN > {tmp_path}/token${{CLEW_ATTEMPT_ID: -1}}"
    command = f"{hand_over}; until rm {tmp_path}/fail; do sleep 0.05; done; exit 1"
    application_id = submit(ann, command, keep_containers_across_application_attempts=True)
    first, _ = take_over(1)
    kept, _unlaunched = first.obtain(2, allocation_request_id=12)
    first.start(kept)

    (tmp_path / "fail").touch()
    second, welcome = take_over(2)

    assert list(welcome.containers_from_previous_attempts) == [kept]
    assert [token.node_id for token in welcome.nm_tokens_from_previous_attempts] == [kept.node_id]
    second.wire.call("stopContainers", container_id=[kept.id])
    assert ids_of(second.until(lambda: second.ended)) == ids_of([kept])
    assert not second.granted


def test_after_a_restart_a_master_registers_again_and_hears_each_end_once(own_cluster, connect):
    server = own_cluster.add_server()
    own_cluster.add_agent()
    admin = own_cluster.client()
    master = start_master(own_cluster, connect(server).log_in(server.token), connect)
    heard, unheard, running, unlaunched = master.obtain(4)
    master.start(running)
    master.start(heard, "exit 1")
    master.until(lambda: master.ended)
    master.allocate(ask=[row(1, memory=2**20)])
    master.start(unheard, "exit 2")
    eventually(lambda: admin.get_container_report(*ids_of([unheard])).exit_status)

    server.kill()
    master.connect(connect(server.start()))
    with pytest.raises(RemoteError, match="ApplicationMasterNotRegisteredException"):
        master.allocate()
    master.register()
    master.obtain(1)

    assert dict(zip(ids_of(master.ended), [each.exit_status for each in master.ended], strict=True)) == dict(
        zip(ids_of([heard, unheard, unlaunched]), [1, 2, -100], strict=True)
    )
    assert (len(master.ended), len(master.granted)) == (3, 5)
    assert (report(own_cluster, master).containers, report(own_cluster, master).pending) == (2, Resource(0, 0))


def test_a_standby_sends_clients_on_and_has_callers_of_nodes_wait(own_cluster, connect):
    leader, standby = own_cluster.add_server(), own_cluster.add_server()
    own_cluster.add_agent()
    master = start_master(own_cluster, connect(leader).log_in(leader.token), connect)
    (container,) = master.obtain(1)
    master.connect(connect(standby))

    with pytest.raises(RemoteError, match="StandbyException"):
        connect(standby).log_in(leader.token).call("getNewApplication")
    with pytest.raises(RemoteError, match="StandbyException"):
        master.allocate()
    with pytest.raises(RemoteError, match="RetriableException"):
        master.start(container)


@pytest.mark.slow
def test_more_containers_than_fit_in_a_response_are_each_told_once(own_cluster, connect):
    count = MAX_CONTAINERS_PER_RESPONSE + 50
    server = own_cluster.add_server()
    own_cluster.add_agent(memory="1000G", vcores=2 * count)
    master = start_master(own_cluster, connect(server).log_in(server.token), connect)
    master.allocate(ask=[row(count)])
    eventually(lambda: not report(own_cluster, master).pending)

    master.allocate()
    # As a real master does, it sends the count that it still lacks, which grants already made will satisfy.
    master.allocate(ask=[row(count - len(master.granted))])
    master.until(lambda: len(master.granted) >= count)

    assert len(set(ids_of(master.granted))) == len(master.granted) == report(own_cluster, master).containers == count
    master.allocate(release=[each.id for each in master.granted])
    assert len(master.ended) == MAX_CONTAINERS_PER_RESPONSE
    master.allocate()
    assert sorted(ids_of(master.ended)) == sorted(ids_of(master.granted))


def test_a_master_is_told_its_priority_and_its_acls(cluster, ann, connect):
    acls = {"application_acls": [{"access_type": 1, "acl": "bob staff"}]}
    master = start_master(cluster, ann, connect, priority={"priority": 3}, launch=acls)
    assert [each.acl for each in master.register().application_acls] == ["bob staff", " "]
    assert master.allocate().application_priority.priority == 3

    cluster.client().update_application_priority(master.application_id, 5)

    assert master.allocate().application_priority.priority == 5


def test_a_master_hears_once_of_each_change_to_a_node_that_it_has_used(own_cluster, connect):
    server = own_cluster.add_server()
    own_cluster.add_agent("used", "--label", "a")
    own_cluster.add_agent("other")
    admin = own_cluster.client()
    master = start_master(own_cluster, connect(server).log_in(server.token), connect)
    (container,) = master.obtain(1, node_label_expression="a")

    def updates():
        found = master.allocate().updated_nodes
        assert all(each.node_id == container.node_id for each in found)
        return [(NodeState(each.node_state).name, NodeUpdateType(each.node_update_type).name) for each in found]

    admin.drain_node("other")
    assert updates() == []
    admin.drain_node("used")
    assert (updates(), updates()) == ([("DECOMMISSIONING", "NODE_DECOMMISSIONING")], [])
    admin.resume_node("used")
    assert updates() == [("RUNNING", "NODE_USABLE")]
    own_cluster.agents["used"].kill()
    own_cluster.add_agent("used", "--work-dir", own_cluster.folder / "new-disk")
    eventually(lambda: not admin.get_node_report("used").containers)
    assert (updates(), updates()) == ([("LOST", "NODE_UNUSABLE")], [("RUNNING", "NODE_USABLE")])


def test_a_request_for_a_thread_dump_succeeds_and_any_other_signal_stops_the_container(cluster, master):
    (container,) = master.obtain(1)
    master.start(container)

    master.wire.call("signalToContainer", container_id=container.id, command=1)
    assert cluster.client().get_container_report(*ids_of([container])).phase in ("LAUNCHING", "RUNNING")
    master.wire.call("signalToContainer", container_id=container.id, command=3)

    assert [each.exit_status for each in master.until(lambda: master.ended)] == [-105]


def test_those_who_view_a_job_cannot_find_its_credentials(cluster, master):
    (container,) = master.obtain(1)
    master.start(container, "ls -A")
    master.until(lambda: master.ended)
    admin, (container_id,) = cluster.client(), ids_of([container])

    assert b".tokens." in b"".join(admin.read_output(container_id))
    for pattern in ("", ".tokens.*", "**"):
        assert {each.path for each in admin.list_files(container_id, pattern).entries} <= {"logs", "tmp"}
