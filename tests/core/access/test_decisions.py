import pytest

from clew.core.access.acl import NOBODY, Acl
from clew.core.access.caller import Caller, Role
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.reports import GetApplication, ListApplications, ListAttempts
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.reports import GetContainer
from clew.core.errors import AccessDeniedError
from clew.core.masters.commands import FinishApplication
from clew.core.queues.commands import ConfigureQueues
from clew.core.queues.reports import ListQueueAcls
from clew.core.resources import Resource
from clew.core.scheduling.why import Explain
from tests.core.world import ALICE, BOB, queues, size

CAROL = Caller("carol")


@pytest.fixture
def world(world):
    lab = {"submit": Acl(groups=("vision",)), "administer": Acl(("carol",))}
    world.configure({"root": {"submit": NOBODY}, "default": {"submit": Acl(("alice",))}, "lab": lab, "lab.x": {}})
    world.add_node()
    return world


def test_a_queues_acls_reach_everything_beneath_it(world):
    def rights(caller):
        return {each.queue: len(each.operations) for each in world.query(ListQueueAcls(), caller) if each.operations}

    assert rights(ALICE) == {"root.default": 1}
    assert rights(BOB) == {"root.lab": 1, "root.lab.x": 1}
    assert rights(CAROL) == {"root.lab": 2, "root.lab.x": 2}


def test_no_one_submits_or_moves_to_a_queue_that_is_closed_to_them(world):
    with pytest.raises(AccessDeniedError, match=r"alice may not submit to root\.lab\.x"):
        world.run(queue="x")
    with pytest.raises(AccessDeniedError):
        world.do(MoveApplication(world.run().id, "x"), ALICE)
    with pytest.raises(AccessDeniedError, match="Only an administrator"):
        world.do(ConfigureQueues(queues({"default": {}})), CAROL)


def test_a_stranger_sees_a_masked_report_in_lists_too_and_nothing_else(world):
    job = world.run_master()

    masked = world.query(GetApplication(job.id), BOB)

    assert (masked.user, masked.state, world.query(ListApplications(), BOB)) == ("alice", "RUNNING", [masked])
    texts = masked.host, masked.client_token, masked.diagnostics, masked.tracking_url, masked.original_tracking_url
    assert set(texts) == {"N/A"}
    assert (masked.rpc_port, masked.usage.vcore_seconds, masked.used, masked.command) == (-1, -1, Resource(-1, -1), ())
    for query in ListAttempts(job.id), GetContainer(job.container.container_id), Explain(job.id):
        with pytest.raises(AccessDeniedError):
            world.query(query, BOB)


def test_viewing_and_modifying_are_separate_rights(world):
    job = world.run(view_acl=Acl(groups=("vision",)), modify_acl=Acl(("carol",)))

    assert [world.query(GetApplication(job.id), each).command for each in (BOB, CAROL)] == [("work",), ()]
    with pytest.raises(AccessDeniedError):
        world.do(KillApplication(job.id), BOB)
    world.do(KillApplication(job.id), CAROL)
    assert job.diagnostics == "Killed by carol."


def test_a_queues_administrator_may_kill_what_is_in_it(world):
    job = world.run(queue="x", caller=BOB)
    world.do(KillApplication(job.id), CAROL)
    assert job.state == "KILLED"


def test_a_container_may_resize_itself_and_do_nothing_else(world):
    job, other = world.run("2G", tasks=2), world.run()
    own, sibling = (each.container_id for each in job.containers)
    caller = Caller("alice", role=Role.CONTAINER, subject=own, application_id=job.id)

    assert world.do(ResizeContainer(own, size("1G")), caller).resizing_to == size("1G")
    for command in (
        ResizeContainer(sibling, size("1G")),
        KillApplication(job.id),
        FinishApplication(),
        world.submission(),
    ):
        with pytest.raises(AccessDeniedError):
            world.do(command, caller)
    with pytest.raises(AccessDeniedError):
        world.query(GetApplication(other.id), caller)
