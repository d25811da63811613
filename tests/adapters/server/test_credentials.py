"""A master exits when its token is refused, so a server refuses one only when it is certain."""

import pytest

from clew import AuthenticationError, Submission, UnavailableError
from clew.adapters.api_contract.requests import Submit
from clew.adapters.server.credentials import token_for
from clew.core.applications.commands import KillApplication
from tests.adapters.server.in_process import ANN, serve


def authenticate(parts, subject):
    return parts.service.authenticate(token_for(parts.server.keys, parts.server.cluster.id, subject))


def test_a_token_that_only_a_later_leader_can_have_signed_is_told_to_try_again(tmp_path):
    async def scenario(parts, runtime):
        app = await parts.service.call(Submit(Submission(unmanaged=True).spec()), ANN)
        known = app.removeprefix("application_")

        assert authenticate(parts, f"appattempt_{known}_000001").application_id == app
        for newer in f"appattempt_{known}_000002", f"container_{known}_01_000001", "appattempt_9_0001_000001":
            with pytest.raises(UnavailableError):
                authenticate(parts, newer)

    serve(tmp_path, scenario)


def test_a_master_hears_of_its_end_only_once_that_is_committed(tmp_path):
    async def scenario(parts, runtime):
        app = await parts.service.call(Submit(Submission(unmanaged=True).spec()), ANN)
        attempt = parts.server.cluster.applications[app].attempt.id

        parts.service.execute(KillApplication(app), ANN)
        with pytest.raises(UnavailableError):
            authenticate(parts, attempt)
        await parts.server.leader.wait_until_durable()
        with pytest.raises(AuthenticationError, match="has ended"):
            authenticate(parts, attempt)

    serve(tmp_path, scenario)
