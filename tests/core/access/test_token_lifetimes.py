import pytest
from msgspec.structs import replace

from clew.core.access.commands import CancelToken, IssueDelegationToken, IssueToken, RenewToken
from clew.core.access.decisions import require_valid_token
from clew.core.access.reports import ListTokens
from clew.core.access.tokens import (
    Grant,
)
from clew.core.errors import AccessDeniedError, AuthenticationError
from clew.core.values.units import DAY
from tests.core.world import ALICE, BOB, MIDNIGHT


def test_only_the_renewer_renews_a_delegation_token_and_never_past_a_week(world):
    world.do(IssueDelegationToken("t", renewer="bob"), ALICE)
    with pytest.raises(AccessDeniedError, match='Only "bob"'):
        world.do(RenewToken("t"), ALICE)

    for _ in range(8):
        world.wait("20h")
        expiry = world.do(RenewToken("t"), BOB)
    assert (expiry, require_valid_token(world.cluster, "t", world.now).caller().user) == (MIDNIGHT + 7 * DAY, "alice")

    world.wait("8h")
    assert world.query(ListTokens(), ALICE) == []
    with pytest.raises(AuthenticationError):
        world.do(RenewToken("t"), BOB)


def test_a_delegation_token_cannot_breed(world):
    world.do(IssueDelegationToken("t", renewer="alice"), ALICE)
    for command in IssueDelegationToken("u", renewer="alice"), RenewToken("t"):
        with pytest.raises(AccessDeniedError, match="Use your own token"):
            world.do(command, replace(ALICE, token_id="t"))


def test_an_administrator_issues_tokens_and_their_holder_may_cancel_them(world):
    issue = IssueToken("t", Grant(name="alice"))
    with pytest.raises(AccessDeniedError):
        world.do(issue, ALICE)
    world.do(issue)
    with pytest.raises(AccessDeniedError):
        world.do(CancelToken("t"), BOB)

    world.do(CancelToken("t"), ALICE)

    with pytest.raises(AuthenticationError, match="was cancelled"):
        require_valid_token(world.cluster, "t", world.now)
