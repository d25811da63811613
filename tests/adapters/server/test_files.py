import pytest

from clew import InvalidRequestError, Submission
from clew.adapters.api.requests import GetFile, PutFile, Submit
from clew.adapters.server.files import KEEP_UNUSED
from clew.core.applications.commands import KillApplication
from clew.core.errors import OverloadedError
from clew.core.nodes.protocol import ShippedFile
from tests.adapters.server.in_process import ANN, serve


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
