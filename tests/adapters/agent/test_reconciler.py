"""The agent's decisions, with a made-up clock and no processes."""

import pytest
from msgspec.structs import replace

from clew.adapters.agent.reconciler import REPORT_EVERY_MS, STRAY_KILL_TIMEOUT_MS, ContainerKey, Reconciler, next_after
from clew.core.nodes.protocol import ContainerOrder, ContainerStatus, LaunchOrder, Orders, OwnLaunch, SharedLaunch
from clew.core.resources import Resource


class FakeNode:
    """A runtime whose containers start at once, and end only when the test says so."""

    def __init__(self):
        self.now = 0
        self.known, self.launched, self.aborted = {}, [], set()
        self.reconciler = Reconciler(self, lambda: self.now, None, 0)

    def statuses(self):
        return self.known

    def recover(self, key):
        return key in self.known

    def launch(self, key, order, launch):
        self.launched.append(key.container_id)
        self.known[key] = ContainerStatus(container_id=key.container_id, started=True)

    def update(self, key, order):
        pass

    def abort(self, key, reason, grace_ms):
        self.aborted.add(key.container_id)

    def forget(self, key):
        del self.known[key]

    def problem(self):
        return None

    def receive(self, *names, epoch=1, position):
        launch = LaunchOrder(user="ann", command=("true",))
        containers = tuple(ContainerOrder(container_id=name, resource=Resource(), launch=launch) for name in names)
        self.reconciler.receive(Orders(cluster_id="c", epoch=epoch, position=position, containers=containers))
        return self.reconciler.step()

    def change(self, name, **changes):
        key = ContainerKey("c", name)
        self.known[key] = replace(self.known[key], **changes)
        return self.reconciler.step()

    def wait(self, ms):
        self.now += ms
        return self.reconciler.step()


@pytest.fixture
def fake():
    return FakeNode()


def test_nothing_is_stopped_or_reported_before_the_first_orders(fake):
    fake.launch(ContainerKey("c", "inherited"), None, None)

    assert fake.wait(STRAY_KILL_TIMEOUT_MS) is None
    assert not fake.aborted


@pytest.mark.parametrize(("epoch", "position"), [(2, 9), (1, 99)])
def test_older_orders_neither_start_nor_stop_anything(fake, epoch, position):
    fake.receive("a", epoch=2, position=10)

    fake.receive("b", epoch=epoch, position=position)

    assert (fake.launched, fake.aborted) == (["a"], set())


def test_repeated_orders_launch_once(fake):
    fake.receive("a", position=1)
    fake.receive("a", position=1)

    assert fake.launched == ["a"]


def test_an_exit_is_reported_until_the_orders_drop_the_container(fake):
    fake.receive("a", position=1)

    report = fake.change("a", exit_status=0)

    assert report.containers[0].exit_status == 0
    assert fake.wait(1) is None
    assert fake.receive("a", position=2) == report
    fake.receive(position=3)
    assert not fake.known


def test_memory_figures_wait_for_the_routine_report(fake):
    fake.receive("a", position=1)

    assert fake.change("a", memory_mb=70) is None
    assert fake.wait(REPORT_EVERY_MS).containers[0].memory_mb == 70


def test_an_idle_node_reports_once_to_each_leader(fake):
    assert fake.receive(position=1) is not None
    assert fake.wait(10 * REPORT_EVERY_MS) is None
    assert fake.receive(epoch=2, position=2) is not None


def test_a_stray_that_will_not_die_holds_up_launches_and_makes_the_node_unhealthy(fake):
    fake.receive("stuck", position=1)

    fake.receive("next", position=2)

    assert (fake.launched, fake.aborted) == (["stuck"], {"stuck"})
    assert "stuck do not die" in fake.wait(STRAY_KILL_TIMEOUT_MS).problem
    assert fake.change("stuck", exit_status=137).problem is None
    assert fake.launched == ["stuck", "next"]


def test_the_leader_sets_the_time_between_routine_reports(fake):
    fake.receive("a", position=1)
    fake.reconciler.receive(Orders(cluster_id="c", epoch=1, position=1, containers=None, report_every_ms=50_000))
    fake.reconciler.step()

    assert fake.wait(49_999) is None
    assert fake.wait(1) is not None
    assert fake.change("a", exit_status=0) is not None


def test_a_launch_that_must_wait_for_a_stray_is_kept_though_later_orders_leave_it_out(fake):
    fake.receive("stuck", position=1)
    containers = (ContainerOrder(container_id="next", resource=Resource(), launching=True),)
    launch = SharedLaunch(LaunchOrder(user="ann", command=("true",)), {"next": OwnLaunch({})})

    for position, launches in ((2, (launch,)), (3, ())):
        orders = Orders(cluster_id="c", epoch=1, position=position, containers=containers, launches=launches)
        fake.reconciler.receive(orders)
        fake.reconciler.step()
    fake.change("stuck", exit_status=137)

    assert fake.launched == ["stuck", "next"]


def test_a_new_leader_is_asked_for_everything():
    old = Orders(cluster_id="c", epoch=1, position=7, containers=())
    new = replace(old, epoch=2, position=9)

    assert next_after(old, 0, None) == 7
    assert next_after(new, 7, old) == 0
    assert next_after(new, 0, new) == 9
