"""Numbers and names in place of ids."""

import pytest

from clew.core.access.acl import Acl
from clew.core.applications.commands import KillApplication
from clew.core.applications.lookup_reports import MAX_LISTED, ResolveApplication
from clew.core.errors import ApplicationNotFoundError, InvalidRequestError
from tests.core.world import ADMIN, ALICE, BOB


def resolve(world, reference, caller=ALICE, *, to_change=False, at=None):
    return world.query(ResolveApplication(reference, to_change), caller, at)


def candidates(world, reference, caller=ALICE, **options):
    with pytest.raises(InvalidRequestError, match="Give the id") as refused:
        resolve(world, reference, caller, **options)
    return [line.split()[0] for line in str(refused.value).splitlines() if line.startswith("  application_")]


def ended(world, **options):
    job = world.run(**options)
    world.do(KillApplication(job.id))
    return job


@pytest.mark.parametrize("to_change", [False, True])
@pytest.mark.parametrize("reference", ["2", "0002", "train", "Train"])
def test_a_number_or_a_whole_name_finds_a_finished_application(world, reference, to_change):
    world.run(name="training")
    job = ended(world, name="train")

    assert resolve(world, reference, to_change=to_change) == job.id


@pytest.mark.parametrize("reference", ["2", "10001", "tra", "", "-1", "1.0", "\u0661", "9" * 30])
def test_nothing_else_matches(world, reference):
    world.run(name="train")

    with pytest.raises(ApplicationNotFoundError, match="No application"):
        resolve(world, reference)


def test_a_repeated_name_means_the_newest_only_while_no_other_is_live(world):
    first, second = ended(world, name="train"), world.run(name="train")
    assert resolve(world, "train", to_change=True) == second.id

    third = world.run(name="train")
    assert candidates(world, "train") == [third.id, second.id, first.id]

    world.do(KillApplication(third.id))
    assert candidates(world, "train", to_change=True) == [second.id, third.id, first.id]


def test_a_name_means_the_callers_own_application_and_anothers_only_for_reading(world):
    alices, bobs = world.run(name="train"), world.run(name="train", caller=BOB)
    report = world.run(name="report", caller=BOB)

    assert (resolve(world, "train"), resolve(world, "train", BOB)) == (alices.id, bobs.id)
    assert candidates(world, "train", ADMIN) == [bobs.id, alices.id]
    assert resolve(world, "report", ADMIN) == report.id
    assert candidates(world, "report", ADMIN, to_change=True) == [report.id]


def test_a_number_that_a_new_leader_used_again_changes_neither_application(world):
    old = ended(world)
    world.restart()
    new = world.run()

    assert resolve(world, "1") == new.id
    assert candidates(world, "1", to_change=True) == [new.id, old.id]


def test_a_number_is_looked_for_among_the_applications_that_the_caller_has_rights_to(world):
    alices = world.run(view_acl=Acl(users=("bob",)))
    assert resolve(world, "1", BOB, to_change=True) == alices.id
    world.restart()
    bobs = world.run(caller=BOB)

    assert resolve(world, "1") == resolve(world, "1", to_change=True) == alices.id
    assert resolve(world, "1", BOB, to_change=True) == bobs.id
    assert candidates(world, "1", BOB) == candidates(world, "1", ADMIN, to_change=True) == [bobs.id, alices.id]


def test_a_name_that_is_another_applications_number_is_ambiguous(world):
    numbered, named = world.run(), world.run(name="1")

    assert candidates(world, "1", to_change=True) == [named.id, numbered.id]


def test_a_name_is_looked_up_as_of_the_time_asked_about(world):
    first, then = world.run(name="train"), world.now
    world.wait("1m")
    world.run(name="train")

    assert resolve(world, "train", at=then) == first.id


def test_the_list_of_candidates_is_short_and_keeps_the_live_ones(world):
    live = world.run(name="train")
    finished = [ended(world, name="train").id for _ in range(MAX_LISTED + 2)]

    assert candidates(world, "train") == [live.id, *finished[:-MAX_LISTED:-1]]
