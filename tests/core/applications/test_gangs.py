from clew.core.applications.reports import ListAttempts


def test_a_gang_starts_whole_or_not_at_all(world):
    world.add_node("3G")
    gang = world.run(tasks=4, gang=True)
    assert (gang.containers, gang.why) == ([], ["too_large"])

    world.add_node("1G")

    assert [each.state for each in gang.containers] == ["RUNNING"] * 4


def test_every_member_is_told_task_zeros_host_and_port(world):
    first, second = world.add_node("2G"), world.add_node("1G")
    world.run(tasks=3, gang=True)

    leader, *others = [*first.launches.values(), *second.launches.values()]

    assert "MASTER_PORT" in leader.port_variables
    told = [[each.env[name] for name in ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")] for each in others]
    assert told == [["node1.test", "29500", "1", "3"], ["node1.test", "29500", "2", "3"]]


def test_a_gang_restarts_whole_once_its_old_members_are_gone(world):
    world.add_node("1G")
    slow = world.add_node("1G")
    gang = world.run(tasks=2, gang=True, attempts=2)
    world.add_node("8G")
    slow.responsive = False

    world.exit(gang.container, 1)
    assert (gang.why, [each.phase for each in gang.containers]) == (["gang_restarting"], ["STOPPING"])
    assert gang.reasons[0].message == "The gang failed, and starts again once its last task has stopped."

    slow.responsive = True
    world.settle()
    assert [each.task for each in gang.containers] == [0, 1]
    world.exit(gang.container, 1)
    assert gang.state == "FAILED"


def test_a_member_that_had_succeeded_runs_again_with_the_rest(world):
    world.add_node()
    gang = world.run(tasks=2, gang=True, attempts=2)
    world.exit(gang.container, 0)
    world.exit(gang.container, 1)

    world.exit(gang.container, 0)
    assert gang.state == "RUNNING"
    gang.finish()
    assert gang.final_status == "SUCCEEDED"


def test_a_lost_node_costs_a_gang_no_attempt(world):
    world.add_node("1G")
    world.add_node("1G")
    gang = world.run(tasks=2, gang=True)
    world.add_node("1G")

    world.wait_in_silence("62s", "node:node2")

    assert [attempt.state for attempt in world.query(ListAttempts(gang.id))] == ["FAILED", "RUNNING"]
    assert {each.assigned_node for each in gang.containers} == {"node1", "node3"}
