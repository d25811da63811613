"""A leader runs schedules as its clock moves on, and keeps what they need for as long as they exist."""

import asyncio

import pytest

from clew import ConflictError, InvalidRequestError, Submission, Timetable
from clew.adapters.api_contract.requests import Submit
from clew.adapters.api_contract.schedules import AddSchedule, RunSchedule
from clew.adapters.server.handlers.file_ledger import KEEP_AFTER_USE
from clew.adapters.store.folder import FolderStore
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication
from clew.core.nodes.protocol import ShippedFile
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.schedules.reports import ListOccurrences
from clew.core.values.units import HOUR
from tests.adapters.log.blobs import names
from tests.adapters.server import test_files, test_large_files
from tests.adapters.server.in_process import serve

ANN = Caller("ann", token_id="owner_ann", admin=True)
HOURLY = Timetable("@hourly")
JOB = Submission(command=["true"])


async def next_occurrence(parts, runtime, name):
    """Move the clock to the schedule's next time, and return what became of it."""
    schedule = parts.server.cluster.schedules[f"ann:{name}"]
    due = schedule.next_time
    runtime.ahead += due - runtime.now()
    async with asyncio.timeout(60):
        while schedule.next_time == due:
            await asyncio.sleep(0.01)
    return (await parts.service.call(ListOccurrences(name), ANN))[0]


def test_files_are_kept_for_as_long_as_their_schedule(tmp_path):
    async def scenario(parts, runtime):
        async def kept_after_two_days():
            for _ in range(2):
                runtime.ahead += KEEP_AFTER_USE
                await parts.files.sweep()
                await parts.files.large.sweep()
            return names(parts.server.log) | test_large_files.stored(tmp_path / "store")

        parts.server.store = FolderStore(tmp_path / "store", create=True)
        digests = [await test_files.upload(parts, b"small"), await test_large_files.upload(parts, [b"large"])]
        files = ShippedFile("small", digests[0]), ShippedFile("large", digests[1])
        await parts.service.call(AddSchedule("rare", HOURLY, JOB.spec(files)), ANN)
        await parts.service.call(PauseSchedule("rare"), ANN)
        assert await kept_after_two_days() == set(digests)

        await parts.service.call(KillApplication(await parts.service.call(RunSchedule("rare"), ANN)), ANN)
        await parts.service.call(RemoveSchedule("rare"), ANN)
        assert await kept_after_two_days() == set()

    serve(tmp_path, scenario, home=tmp_path)


def test_a_lost_file_is_named_and_shipping_it_again_mends_the_schedule(tmp_path):
    async def add(parts):
        digest = await test_files.upload(parts, b"data")
        await parts.service.call(AddSchedule("etl", HOURLY, JOB.spec((ShippedFile("data", digest),))), ANN)
        return digest

    async def lose_it(parts, runtime):
        parts.server.log.blobs.delete(await add(parts))

    async def mend_it(parts, runtime):
        with pytest.raises(ConflictError, match="The file 'data' of ann:etl is no longer stored"):
            await parts.service.call(RunSchedule("etl"), ANN)
        await add(parts)
        assert (await next_occurrence(parts, runtime, "etl")).state == "ACCEPTED"

    serve(tmp_path, lose_it, home=tmp_path)
    serve(tmp_path, mend_it, home=tmp_path)


def test_a_job_that_needs_a_store_is_refused_at_once_if_there_is_none(tmp_path):
    async def scenario(parts, runtime):
        with pytest.raises(InvalidRequestError, match="--keep needs a store"):
            await parts.service.call(AddSchedule("etl", HOURLY, Submission(command=["true"], keep=["out"]).spec()), ANN)

    serve(tmp_path, scenario)


def test_an_occurrence_obeys_the_limit_on_its_owners_applications(tmp_path):
    async def scenario(parts, runtime):
        other = await parts.service.call(Submit(JOB.spec()), ANN)
        await parts.service.call(AddSchedule("etl", HOURLY, JOB.spec()), ANN)

        refused = await next_occurrence(parts, runtime, "etl")
        await parts.service.call(KillApplication(other), ANN)
        submitted = await next_occurrence(parts, runtime, "etl")

        assert (refused.skip_cause, "limit of 1 live application" in refused.message) == ("REFUSED", True)
        assert (submitted.state, submitted.scheduled_time) == ("ACCEPTED", refused.scheduled_time + HOUR)

    serve(tmp_path, scenario, max_user_applications=1)
