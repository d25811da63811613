"""What ResourceManagers log that the two real samples lack: retries, kills, lost nodes, restarts and clock changes."""

import re
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

import clew
from clew import Resource
from clew.adapters.export_import.input_file import FileError
from clew.adapters.traces.formats import parse_zone
from tests.adapters.export_import.logs import verified_state
from tests.adapters.traces.samples import YarnLog, imported, reasons

PRAGUE = ZoneInfo("Europe/Prague")


def read(tmp_path, log, zone=UTC):
    done, url = imported(tmp_path, log.text, zone)
    verified_state(url)
    return done, clew.replay(url)


def summarised(zone=UTC, start=datetime(2020, 1, 1, tzinfo=UTC), log=None, number=1):
    log = log or YarnLog(start, zone)
    submitted = log.milliseconds + 1000
    app = log.submit(number)
    log.transition(app, "KILLED")
    facts = rf"name=a\,b\=c,user=ann,queue=default,state=KILLED,startTime={submitted},finalStatus=KILLED"
    log.write("RMAppManager$ApplicationSummary", f"appId={app},{facts},applicationType=SPARK")
    return log


def test_a_master_that_was_lost_with_its_node_has_a_second_attempt(tmp_path):
    log = YarnLog()
    log.add_node("a:1"), log.add_node("b:1")
    app = log.submit(1, queue="root.research.vision")
    first, master = log.start_master(1, 1, "a:1")
    log.write("RMNodeImpl", "a:1 Node Transitioned from RUNNING to LOST")
    log.transition(master, "KILLED"), log.transition(first, "FAILED")
    second, master = log.start_master(1, 2, "b:1")
    (
        log.transition(app, "KILLING"),
        log.transition(second, "KILLED"),
        log.transition(master, "KILLED"),
        log.transition(app, "KILLED"),
    )

    _, past = read(tmp_path, log)

    report = past.get_application_report(app)
    assert (report.user, report.queue, report.state) == ("ann", "root.research.vision", "KILLED")
    assert [(each.attempt_id, each.state) for each in past.get_application_attempts(app)] == [
        (first, "FAILED"),
        (second, "KILLED"),
    ]
    assert past.get_application_attempt_report(second).master_container_id == master
    assert report.usage.vcore_seconds == 6 + 8
    assert {node.name: node.state for node in past.get_node_reports()} == {"a:1": "LOST", "b:1": "RUNNING"}
    assert past.get_cluster_metrics().capacity == Resource(8192, 8, gpus=2)


def test_a_restart_ends_only_what_is_never_mentioned_again(tmp_path):
    log = YarnLog()
    log.start(), log.add_node("a:1")
    forgotten, recovered = log.submit(1), log.submit(2)
    log.start_master(1, 1, "a:1")
    _, master = log.start_master(2, 1, "a:1")
    stopped = log.milliseconds
    log.start(), log.add_node("a:1"), log.transition(recovered, "ACCEPTED"), log.transition(master, "RUNNING")

    done, past = read(tmp_path, log)

    lost, running = past.get_application_report(forgotten), past.get_application_report(recovered)
    assert (lost.state, lost.finish_time, lost.used.vcores) == ("KILLED", stopped, 0)
    assert (running.state, running.used.vcores) == ("RUNNING", 1)
    assert reasons(done.oddities) == {
        "it was lost when the ResourceManager stopped, and is shown as KILLED": 1,
        "it had not finished by the end of the log": 1,
    }


def test_a_log_that_begins_in_the_middle_keeps_what_it_can_and_counts_the_rest(tmp_path):
    log = YarnLog()
    log.transition("container_1_0001_01_000001", "COMPLETED")
    log.transition("container_1_0001_01_000002", "RESERVED", "KILLED")
    log.allocate("container_1_0001_01_000003", "unseen:1")
    log.transition("container_1_0001_01_000003", "RUNNING", "COMPLETED")
    log.transition("application_1_0001", "FINISHED")
    log.text += "2020-01-01 01:00:00,000 INFO Impl: application_1_0002 State change from NEW to NEW_SAV"

    done, past = read(tmp_path, log)

    (app,) = past.get_applications()
    assert (app.user, app.state, app.final_status, app.usage.vcore_seconds) == ("unknown", "FINISHED", "UNDEFINED", 3)
    assert reasons(done.skipped_records) == {
        "it was allocated before the log begins": 1,
        "it was reserved but never allocated": 1,
        "the file ends within this line, so it may have been cut": 1,
    }


def test_the_time_zone_is_worked_out_from_the_summaries(tmp_path):
    done, past = read(tmp_path, summarised(timezone(timedelta(hours=5, minutes=45))), zone=None)

    (app,) = past.get_applications()
    assert (app.name, app.application_type, app.start_time) == ("a,b=c", "SPARK", 1_577_836_801_000)
    assert "UTC+05:45" in done.notes[0]


def test_a_time_zone_that_the_summaries_contradict_is_used_and_reported(tmp_path):
    done, past = read(tmp_path, summarised(PRAGUE), zone=UTC)

    assert past.get_applications()[0].start_time == 1_577_840_401_000
    assert "+1 hours" in done.notes[0]


def test_a_log_that_does_not_show_its_zone_needs_to_be_told(tmp_path):
    log = YarnLog()
    log.submit(1)

    with pytest.raises(FileError, match=r"does not show its time zone.*--timezone"):
        read(tmp_path, log, zone=None)


def test_the_hour_that_comes_twice_is_told_apart(tmp_path):
    log = summarised(PRAGUE, start=datetime(2020, 10, 25, 0, 50, tzinfo=UTC))
    log.now = datetime(2020, 10, 25, 1, 10, tzinfo=UTC)
    summarised(log=log, number=2)

    with pytest.raises(FileError, match="changes its offset"):
        read(tmp_path, log, zone=None)
    done, past = read(tmp_path, log, zone=PRAGUE)

    later, earlier = past.get_applications()
    assert (later.start_time - earlier.start_time, done.notes, done.warnings) == (20 * 60_000, [], [])


def test_a_log_with_an_impossible_time_or_no_application_is_refused(tmp_path):
    with pytest.raises(FileError, match=r'line 1: "2020-13-01 00:00:01,000" is not a time'):
        imported(tmp_path, summarised().text.replace("2020-01", "2020-13"))
    with pytest.raises(FileError, match="mentions no application"):
        imported(tmp_path, "2020-01-01 00:00:00,000 INFO NameNode: Ready\n")


def test_zones_are_named_or_given_as_offsets():
    noon = datetime(2020, 1, 1, 12)
    hours = [parse_zone(each).utcoffset(noon) / timedelta(hours=1) for each in ("utc", "UTC-7", "+05:30", "Asia/Tokyo")]

    assert hours == [0, -7, 5.5, 9]
    for wrong in "Mars/Olympus", "../etc", "", "Europe":
        with pytest.raises(clew.ClewError, match="is not a time zone"):
            parse_zone(wrong)


def test_rotated_files_that_were_joined_newest_first_get_a_warning(tmp_path):
    older, newer = (summarised(start=datetime(2020, 1, day, tzinfo=UTC), number=day).text for day in (1, 2))

    in_order, _ = imported(tmp_path, older + newer, name="in-order")
    swapped, _ = imported(tmp_path, newer + older, name="swapped")

    assert in_order.warnings == []
    assert re.fullmatch("The times go back at line 5, .* put the oldest first.*", "".join(swapped.warnings))


def test_a_log_in_another_layout_is_refused_as_a_log(tmp_path):
    on_a_console = "20/01/01 00:00:01 INFO org.apache.hadoop.yarn.server.resourcemanager.ResourceManager: Ready\n"

    with pytest.raises(FileError, match=r"ResourceManager's log .* whose lines start as in `2026-03-01 14:30:02,123"):
        imported(tmp_path, on_a_console)
