"""The agent and its units on a real systemd and both versions of cgroups, in a virtual machine."""

import pytest

from tests.shared_data import unavailable
from tools import guest

# Without KVM the guest is emulated, and everything in it takes about ten times as long.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]


def passes_in_guest(*tests, **machine):
    if reason := guest.why_unavailable():
        unavailable(reason)
    pytest_command = [
        "python",
        "-m",
        "pytest",
        "-rsP",
        "--color=no",
        "--tb=short",
        "--timeout=3600",
        "-m",
        "not slow and not kafka",
    ]

    outcome = guest.run(
        ["env", "CLEW_TEST_CGROUPS=1", "CLEW_TEST_SLOWDOWN=10", *pytest_command, *tests], timeout=7000, **machine
    )

    print(outcome.output)
    assert outcome.status == "0", outcome.console


def test_the_agents_tests_pass_on_cgroup_version_2():
    # Installing a released version needs git and a network.
    passes_in_guest("tests/adapters/agent", "--ignore=tests/adapters/agent/test_released_supervisors.py")


@pytest.mark.parametrize(
    ("release", "cgroups"), [("bookworm", 2), ("bookworm", 1), ("trixie", 2)], ids=["252-v2", "252-v1", "257-v2"]
)
def test_the_units_work_as_documented(release, cgroups):
    passes_in_guest("tests/guest/units.py", release=release, cgroups=cgroups)
