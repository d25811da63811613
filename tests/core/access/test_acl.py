import pytest

from clew.core.access.acl import EVERYONE, NOBODY, Acl
from tests.shared_data import vectors


@vectors("acl_strings")
def test_hadoops_acl_strings(case):
    acl = Acl.parse(case["acl"])

    if case["kind"] == "parse":
        assert {"everyone": acl.everyone, "users": list(acl.users), "groups": list(acl.groups)} == case["expected"]
    for caller in case.get("callers", ()):
        assert acl.allows(caller["user"], caller["groups"]) == caller["allowed"]


@pytest.mark.parametrize("acl", [EVERYONE, NOBODY, Acl(("ann", "bo")), Acl((), ("ops",)), Acl(("ann",), ("a", "b"))])
def test_an_acl_survives_being_written_in_hadoops_form(acl):
    assert Acl.parse(str(acl)) == acl


def test_a_user_is_not_a_group_of_the_same_name():
    assert not Acl.parse(" ops").allows("ops", [])
    assert not Acl.parse("ops").allows("ann", ["ops"])
