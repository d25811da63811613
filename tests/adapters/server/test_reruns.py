"""A rerun's environment and files, which only a server can supply."""

import pytest
from msgspec import json

from clew import AccessDeniedError, ConflictError, Submission
from clew.adapters.api_contract.requests import Rerun, Submit
from clew.adapters.server.handlers.file_ledger import KEEP_AFTER_USE, KEEP_UNUSED
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication
from tests.adapters.server.in_process import ANN, serve
from tests.adapters.server.test_files import shipping, upload


def test_the_environment_is_encrypted_again_for_the_new_application(tmp_path):
    async def scenario(parts, runtime):
        call, server = parts.service.call, parts.server
        app = await call(Submit(Submission(command=["true"]).spec(), {"KEY": "secret"}), ANN)

        again = await call(Rerun(app, request_id="once"), ANN)

        sealed = server.cluster.application(again).sealed_env
        assert again != app and json.decode(server.keys.unseal(sealed, again)) == {"KEY": "secret"}
        assert await call(Rerun(app, request_id="once"), ANN) == again
        with pytest.raises(AccessDeniedError, match="Only its owner, ann"):
            await call(Rerun(app), Caller("root", admin=True))

    serve(tmp_path, scenario, home=tmp_path)


def test_a_long_job_can_be_rerun_after_its_end_until_its_files_are_gone(tmp_path):
    async def scenario(parts, runtime):
        call = parts.service.call

        async def wait(duration):
            await parts.files.sweep()
            runtime.ahead += duration
            await parts.files.sweep()

        app = await call(shipping(await upload(parts, b"needed")), ANN)
        await wait(3 * KEEP_AFTER_USE)
        await call(KillApplication(app), ANN)
        await wait(KEEP_AFTER_USE - KEEP_UNUSED)
        again = await call(Rerun(app, failed=True, request_id="once"), ANN)

        await call(KillApplication(again), ANN)
        for _ in range(2):
            await wait(KEEP_AFTER_USE)
        with pytest.raises(ConflictError, match=r"files that it shipped are gone \(data\)"):
            await call(Rerun(app), ANN)
        assert await call(Rerun(app, failed=True, request_id="once"), ANN) == again

    serve(tmp_path, scenario, home=tmp_path)
