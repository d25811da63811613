import asyncio

import pytest

from clew import InvalidRequestError, Submission
from clew.adapters.api.requests import GetFile, PutFile, Submit
from clew.adapters.history.caches import Caches
from clew.adapters.history.timeline import Timeline
from clew.adapters.log.urls import open_log
from clew.adapters.server.assembly import Assembly
from clew.adapters.server.files import KEEP_UNUSED
from clew.adapters.server.keys import Keys
from clew.adapters.server.member import Member
from clew.adapters.server.settings import ServerSettings
from clew.adapters.server.surroundings import Surroundings
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication
from clew.core.errors import OverloadedError
from clew.core.nodes.protocol import ShippedFile

ANN = Caller("ann")


class Hastened(Surroundings):
    ahead = 0

    def now(self):
        return super().now() + self.ahead


def serve(tmp_path, story, **settings):
    async def main():
        member = Member(log, caches, lambda is_new: Keys([bytes(32)]), around, ServerSettings(**settings), url="here")
        parts = Assembly(member, Timeline(log, caches))
        running = asyncio.create_task(parts.run())
        await member.caught_up.wait()
        try:
            await story(parts, around)
        finally:
            member.stop()
            await running

    log, around = open_log(f"sqlite:///{tmp_path / 'events.db'}", create=True), Hastened()
    caches = Caches(tmp_path, log)
    asyncio.run(main())
    for each in (caches, around, log):
        each.close()


def shipping(digest, request_id=None):
    return Submit(Submission(command=["true"]).spec((ShippedFile("data", digest),)), request_id=request_id)


def test_a_file_is_sealed_and_kept_while_live_work_needs_it_and_a_retry_outlives_it(tmp_path):
    async def story(parts, around):
        call, blobs = parts.service.call, parts.member.log.blobs
        used, unused = await call(PutFile(b"needed"), ANN), await call(PutFile(b"forgotten"), ANN)
        app = await call(shipping(used, "once"), ANN)
        await parts.files.sweep()
        assert blobs.names() == {used, unused}
        assert b"needed" not in blobs.get(used)

        around.ahead = KEEP_UNUSED
        await parts.files.sweep()
        assert (blobs.names(), await call(GetFile(used), ANN)) == ({used}, b"needed")
        with pytest.raises(InvalidRequestError, match="has stored no file"):
            await call(shipping(unused), ANN)

        await call(KillApplication(app), ANN)
        await parts.files.sweep()
        assert (blobs.names(), await call(shipping(used, "once"), ANN)) == (set(), app)

    serve(tmp_path, story)


def test_past_the_limit_on_live_applications_a_submission_is_told_to_try_again(tmp_path):
    async def story(parts, around):
        call, spec = parts.service.call, Submission(command=["true"]).spec()
        first = await call(Submit(spec, request_id="first"), ANN)

        with pytest.raises(OverloadedError, match="Try again"):
            await call(Submit(spec), ANN)
        assert await call(Submit(spec, request_id="first"), ANN) == first
        await call(KillApplication(first), ANN)
        assert await call(Submit(spec), ANN) != first

    serve(tmp_path, story, max_applications=1)
