"""The Standard Workload Format, as it is written and as it is damaged."""

import gzip

import pytest

import clew
from clew import Resource
from clew.adapters.export_import.input_file import MAX_LINE, FileError
from tests.adapters.export_import.logs import export, restore, stored, verified_state
from tests.adapters.traces.samples import HEADER, START, imported, job, reasons

TWO_JOBS = HEADER + job(1, 0, 100, 4, wait=10, kb=2048, user=7) + job(2, 5.5, 20, 8, status=0, user=9)


def at(url, seconds):
    return clew.replay(url, at=f"2001-09-09T01:{46 + (40 + seconds) // 60}:{(40 + seconds) % 60:02}Z")


def test_a_job_waits_and_then_runs_up_to_its_end(tmp_path):
    done, url = imported(tmp_path, TWO_JOBS)

    states = [at(url, second).get_applications(users="7")[0].state for second in (0, 9, 10, 109, 110)]

    assert states == ["ACCEPTED", "ACCEPTED", "RUNNING", "RUNNING", "FINISHED"]
    assert at(url, 30).get_cluster_metrics().used == Resource(8, 4)
    failed, first = clew.replay(url).get_applications()
    assert (first.name, first.final_status, first.usage.vcore_seconds) == ("job 1", "SUCCEEDED", 400)
    assert (failed.user, failed.state, failed.start_time) == ("9", "FAILED", START * 1000 + 5500)
    assert done.notes == ["Up to 12 cores were in use at once, on a machine of 8. That is kept."]
    assert verified_state(url).identity.origin == "IMPORTED"


def test_every_record_that_is_skipped_or_odd_is_counted_and_explained(tmp_path):
    skipped = job(2, 0, -1, 4, status=5), job(3, 0, 9, -1), job(4, -1, 9, 1), job(1, 0, 5, 1, status=2), job(1, 0, 9, 1)
    odd = job(1, 7, 9, 1), job(5, 3, 0, 1), job(6, 0, 90, 1, limit=60, wait=-1, status=-1, user=-1)

    done, url = imported(tmp_path, HEADER + job(1, 0, 9, 1) + "".join(skipped + odd))

    assert (done.jobs, done.skipped) == (4, 5)
    assert {each.reason: each.examples for each in done.skipped_records} == {
        "its run time is unknown or below zero": ["job 2, line 4"],
        "it has no processors": ["job 3, line 5"],
        "its number or its submit time is unknown": ["job 4, line 6"],
        "it is one part (status 2 to 4) of a job that has a line of its own": ["job 1, line 7"],
        "it repeats an earlier line": ["job 1, line 8"],
    }
    assert reasons(done.oddities) == {
        "it has the number of an earlier job, and is given a new one": 1,
        "it ran for no time": 1,
        "it outran its time limit": 1,
        "its wait is unknown, and is taken as 0": 1,
    }
    assert not verified_state(url).applications
    assert clew.replay(url).get_applications(users="unknown")[0].final_status == "UNDEFINED"


def test_queues_take_their_names_from_the_header(tmp_path):
    header = HEADER + "; Queue:  1  batch   (long jobs)\n"

    _, url = imported(tmp_path, header + job(1, 0, 9, 1, queue=1) + job(2, 1, 9, 1, queue=2) + job(3, 2, 9, 1))

    assert [app.queue for app in clew.replay(url).get_applications()] == ["root.default", "root.2", "root.batch"]


def test_the_alea_dialect_has_unix_times_bytes_nodes_and_named_queues(tmp_path):
    line = job(0, START, 60, 3, kb=3 * 2**30).strip() + " {11,11,12} q_1d 1:ppn=2+1:ppn=1\n"

    _, url = imported(tmp_path, line)

    (app,) = (past := at(url, 1)).get_applications()
    assert (app.queue, app.used) == ("root.q_1d", Resource(3072, 3))
    assert {node.name: node.used for node in past.get_node_reports()} == {"11": Resource(2048, 2), "12": Resource()}
    assert not verified_state(url).containers


def test_times_with_no_start_count_from_a_stated_date(tmp_path):
    done, url = imported(tmp_path, job(1, 0, 60, 2))

    assert "count from 2000-01-01T00:00:00Z" in done.notes[0]
    assert clew.replay(url, at="2000-01-01T00:00:30Z").get_cluster_metrics().used.vcores == 2


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TWO_JOBS,
        TWO_JOBS.replace("\n", "\r\n"),
        TWO_JOBS.replace("\n", "\r"),
        TWO_JOBS.replace(" ", "\t"),
        TWO_JOBS.replace(" ", "\u00a0"),
        "\n" + TWO_JOBS.replace("\n", "  \n\n  ").rstrip(),
        TWO_JOBS.replace("-1", "-1.00"),
        ("; Installation: Universität\n" + TWO_JOBS).encode("latin-1"),
        gzip.compress(TWO_JOBS.encode()),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_gives_the_same_jobs(saved, tmp_path):
    _, clean = imported(tmp_path, TWO_JOBS, name="clean")

    _, url = imported(tmp_path, saved)

    assert clew.replay(url).get_applications() == clew.replay(clean).get_applications()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO_JOBS[:-20], "line 4: .* this line has 11.* The file is cut short"),
        (TWO_JOBS + job(3, 0, 9, 1).strip() + job(4, 0, 9, 1), "line 5: .* has 18 fields, and this line has 35"),
        ("My jobs\n" + TWO_JOBS, "line 1: .* start a comment with `;`"),
        (TWO_JOBS.replace("5.5", "5,5"), r'line 4: field 2 \(submit time\) is "5,5". Write a number'),
        (HEADER + job(1, 0, "nan", 1), r"line 3: field 4 \(run time\) is \"nan\""),
        (HEADER + job(1, "1e30", 1, 1), "line 3: .* the limit is"),
        (HEADER + job(1, 0, 1, 1.5), "line 3: .* must be a whole number"),
        ("; UnixStartTime: Monday\n", "holds no job that ran"),
        (job(0, START, 60, 1).strip() + " {a} q 1\n", "line 1: field 19"),
        (job(0, START, 60, 1).strip() + " {1} a/b 1\n", "line 1: .* cannot name a queue"),
        (HEADER + job(1, 0, -1, 1), "holds no job that ran. 1 skipped: its run time"),
        (gzip.compress((TWO_JOBS * 5000).encode())[:-100], "after line .*: the compressed data is cut short"),
        (gzip.compress(TWO_JOBS.encode())[:-8] + bytes(8), "the compressed data is damaged"),
        (gzip.compress(b"1" * MAX_LINE), "line 1: it is longer than the limit"),
        (TWO_JOBS.encode("utf-16"), "save it as UTF-8"),
        (b"BZh91AY", "compressed with bzip2"),
        ("", "is empty"),
    ],
    ids=range(17),
)
def test_a_damaged_file_is_refused_with_the_place_and_leaves_no_log(content, message, tmp_path):
    with pytest.raises(FileError, match=message):
        imported(tmp_path, content)

    assert [path.name for path in tmp_path.iterdir()] == ["trace"]


def test_the_same_file_gives_the_same_log_and_its_export_is_only_copied(tmp_path):
    _, first = imported(tmp_path, TWO_JOBS, name="first")
    _, second = imported(tmp_path, gzip.compress(TWO_JOBS.encode()), name="second")
    export(first, tmp_path / "first.avro")

    restore(tmp_path / "first.avro", third := f"sqlite:///{tmp_path}/third.db")

    assert stored(first) == stored(second) == stored(third)


def test_a_server_shows_an_imported_log_and_changes_nothing(tmp_path):
    _, url = imported(tmp_path, TWO_JOBS)
    before = stored(url)

    with clew.LocalCluster(0, log=url) as cluster:
        assert len(cluster.client().get_applications()) == 2
        with pytest.raises(clew.ConflictError, match="read and not changed"):
            cluster.client().submit_application(clew.Submission(command=["true"]))

    assert stored(url) == before


@pytest.mark.parametrize(
    "header",
    [
        "MaxProcs: unknown",
        "MaxNodes: N/A",
        "MaxProcs: 1,024",
        "MaxNodes: inf",
        "UnixStartTime: Mon Sep 23 1996",
        "UnixStartTime: 1700000000000",
        "Queue: 1 root",
        "Queue: 1 " + "q" * 200,
    ],
    ids=range(8),
)
def test_a_header_that_makes_no_sense_is_a_warning(header, tmp_path):
    jobs = job(1, 0, 9, 1, queue=1) + job(2, 1, 9, 1)
    without, clean = imported(tmp_path, jobs, name="clean")

    done, url = imported(tmp_path, f"; Version: 2.2\n; {header}\n{jobs}")

    assert clew.replay(url).get_applications() == clew.replay(clean).get_applications()
    assert (without.warnings, len(done.warnings)) == ([], 1)
    assert "line 2 is ignored" in done.warnings[0]
