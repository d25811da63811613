"""What the agent tells the leader about when a container started and how long it ran."""

from clew.adapters.agent.supervision.messages import monotonic_ms
from clew.core.errors import UnavailableError
from tests.adapters.agent.harness import until, wait_for


def test_a_report_that_is_retried_says_how_long_ago_the_start_was_when_it_is_at_last_sent(node):
    node.ended(node.launch("true"))
    report, node.link.report = node.link.report, lambda status: refuse()
    refusals = []

    def refuse():
        refusals.append(monotonic_ms())
        raise UnavailableError("The server is down.")

    launched = monotonic_ms()
    job = node.launch(f"touch started; {wait_for()}")
    until((node.directory(job) / "work" / "started").exists)
    started = monotonic_ms()
    until(lambda: sum(time > started for time in refusals) > 3)
    last_refusal, node.link.report = refusals[-1], report

    status = node.status(job)
    sent = next(each for each in node.link.reports if status.container_id in str(each))
    assert last_refusal - started <= sent.since_start(status) <= monotonic_ms() - launched
    assert status.run_ms is None


def test_a_container_that_could_not_start_has_no_run_time(node):
    status = node.ended(node.launch(("no-such-program",)))

    assert (status.exit_status, status.start_clock_ms, status.run_ms) == (127, None, None)
