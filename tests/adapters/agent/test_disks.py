"""A node's disk, on real file systems of 64 MiB. Of that, 3.2 MiB must stay free."""

import io
import os
import shutil
import tarfile
from contextlib import ExitStack

import pytest

from clew.adapters.agent.disk_monitor import OVER_DISK_LIMIT
from clew.adapters.agent.supervision.yarn_launch import SHUFFLE_VARIABLE
from clew.core.containers.exits import ExitStatus, counts_toward_max_attempts
from clew.core.nodes.protocol import Stream
from tests.adapters.agent.harness import python, running, until, wait_for
from tests.small_disks import small_disk, write

FILL = "cat /dev/zero > big; sleep 600"


@pytest.fixture
def start_on(unstarted):
    def start(**disk):
        stack.enter_context(small_disk(unstarted.work_dir, **disk))
        stack.callback(unstarted.close)
        return unstarted.start()

    with ExitStack() as stack:
        yield start


@pytest.fixture
def small(start_on):
    return start_on()


def finish(node, command, **launch):
    """Run a container to its end, and have the leader take note."""
    job = node.launch(command, **launch)
    assert node.ended(job).exit_status == 0
    node.link.withdraw(job)
    return job


def has_files(node, job):
    return (node.directory(job) / "work").exists()


def back_in_service(node):
    until(lambda: os.statvfs(node.work_dir).f_bavail * 4096 > 4 * 2**20)
    node.link.wait(lambda: node.link.reports[-1].problem is None)
    assert node.output(node.launch("echo served")) == "served\n"


def zeros_archive(megabytes):
    entry, archive = tarfile.TarInfo("zeros"), io.BytesIO()
    entry.size = megabytes * 2**20
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar, open("/dev/zero", "rb") as zeros:
        tar.addfile(entry, zeros)
    return archive.getvalue()


def test_a_container_that_fills_the_disk_is_stopped_and_costs_no_other_its_files(small):
    earlier = finish(small, "echo result; echo 42 > answer")
    neighbour = small.launch(f"{write('data', 8)}; echo ready; {wait_for()}; wc -c < data")
    small.lines(neighbour, 1)

    hog = small.launch(f"echo filling; {FILL}")

    status = small.ended(hog)
    assert (
        status.exit_status == OVER_DISK_LIMIT
        and counts_toward_max_attempts(status.exit_status)
        and not status.node_fault
    )
    assert "was filling the node's disk" in status.diagnostics
    back_in_service(small)
    assert small.output(hog) == "filling\n"
    assert "was filling the node's disk" in small.read(hog, Stream.FILE, path="big").error
    assert small.read(earlier, Stream.FILE, path="answer").chunk.data == b"42\n"
    small.signal(neighbour)
    assert small.output(neighbour) == f"ready\n{8 * 2**20}\n"


def test_a_container_whose_write_fails_on_the_disk_that_another_filled_uses_no_try(small):
    victim = small.launch(f"echo ready; {wait_for()}; echo result > file || exit 9")
    hog = small.launch(f"echo ready; {wait_for()}; cat /dev/zero > big; rm go; sleep 600")
    for job in (victim, hog):
        small.lines(job, 1)

    with small.stopped():
        small.signal(hog)
        until(lambda: not (small.directory(hog) / "work" / "go").exists())
        small.signal(victim)
        small.wait_for_supervisor(victim)

    status = small.ended(victim)
    assert status.exit_status == ExitStatus.DISKS_FAILED and not status.node_fault
    assert "failed with status 9 just as another container filled the node's disk" in status.diagnostics
    assert small.ended(hog).exit_status == OVER_DISK_LIMIT


def test_the_container_that_grew_is_stopped_and_not_the_largest(small):
    large = small.launch(f"{write('data', 40)}; echo ready; {wait_for()}")
    small.lines(large, 1)
    until(lambda: max(next(iter(small.agent._runtime.disk._baseline.values())).used.values(), default=0) > 39 * 2**20)

    assert small.ended(small.launch(FILL)).exit_status == OVER_DISK_LIMIT

    small.signal(large)
    assert small.ended(large).exit_status == 0


def test_the_oldest_finished_files_make_room_for_a_running_container(small):
    oldest, newer = finish(small, f"{write('a', 20)}; echo kept"), finish(small, write("b", 20))

    job = small.launch(f"{write('c', 22)}; {wait_for()}")

    until(lambda: not has_files(small, oldest))
    back_in_service(small)
    small.signal(job)
    assert small.ended(job).exit_status == 0
    assert has_files(small, newer)
    assert small.output(oldest) == "kept\n"
    assert "the disk was nearly full" in small.read(oldest, Stream.FILE, path="a").error


def test_map_output_goes_after_the_files_of_jobs_that_have_ended(small):
    in_use = finish(small, write("a", 20), container_id="container_1_0001_01_000002", env={SHUFFLE_VARIABLE: "00"})
    newer = finish(small, write("b", 20))

    small.launch(f"{write('c', 22)}; {wait_for()}")

    until(lambda: not has_files(small, newer))
    back_in_service(small)
    assert has_files(small, in_use)


def test_unused_shipped_files_go_before_any_results(small):
    earlier = finish(small, f"rm input; {write('result', 20)}", files=(small.ship("input", bytes(20 * 2**20)),))

    small.launch(f"{write('c', 22)}; {wait_for()}")

    until(lambda: not any((small.work_dir / "blobs").iterdir()))
    back_in_service(small)
    assert has_files(small, earlier)


@pytest.mark.parametrize("command", ["cat /dev/zero > big", "head -c 70M /dev/zero"], ids=["a file", "its output"])
def test_a_job_that_fills_the_disk_and_exits_does_not_keep_its_node_out_of_service(small, command):
    earlier = finish(small, "echo result")

    hog = small.launch(f"{command}; exit 0")
    small.ended(hog)
    small.link.withdraw(hog)

    back_in_service(small)
    assert small.output(earlier) == "result\n"


def test_a_job_that_fails_on_the_disk_that_it_filled_is_told_why(small):
    status = small.ended(small.launch("cat /dev/zero > big"))

    assert status.exit_status in (1, OVER_DISK_LIMIT)
    assert "was filling the node's disk" in status.diagnostics


@pytest.mark.parametrize("unpack", [True, False], ids=["unpacked", "downloaded"])
def test_shipped_files_that_the_disk_cannot_hold_use_up_a_try(small, unpack):
    content = zeros_archive(100) if unpack else bytes(70 * 2**20)

    status = small.ended(small.launch("true", files=(small.ship("data", content, unpack=unpack),)))

    assert (status.exit_status, status.started, status.node_fault) == (OVER_DISK_LIMIT, False, False)
    assert "was filling the node's disk" in status.diagnostics
    back_in_service(small)


def test_a_download_that_cannot_fit_stops_at_the_reserve(small):
    free = []

    def pieces():
        for _ in range(70):
            free.append(shutil.disk_usage(small.work_dir).free)
            yield bytes(2**20)

    status = small.ended(small.launch("true", files=(small.ship("data", pieces()),)))

    assert (status.exit_status, min(free) > 2**20) == (OVER_DISK_LIMIT, True)
    back_in_service(small)


def test_an_archive_that_meets_a_disk_of_old_files_uses_no_try_and_gets_its_room(small):
    finish(small, write("old", 50))
    files = (small.ship("data", zeros_archive(30), unpack=True),)

    assert small.ended(small.launch("true", files=files)).exit_status in (0, ExitStatus.DISKS_FAILED)

    assert small.ended(small.launch("true", files=files)).exit_status == 0


def test_no_container_pays_for_a_disk_that_something_else_filled(small):
    earlier = finish(small, "echo result")
    job = small.launch(f"{write('data', 10)}; echo ready; {wait_for()}")
    small.lines(job, 1)

    (small.work_dir / "other").write_bytes(bytes(52 * 2**20))

    small.link.wait(lambda: small.link.reports[-1].problem)
    failed = small.ended(small.launch("exit 7"))  # Its review takes the same decision as the monitor.
    assert (failed.exit_status, failed.diagnostics) == (7, "The node's disk was nearly full at the time.")
    assert small.output(earlier) == "result\n"
    small.signal(job)
    assert small.ended(job).exit_status == 0


def test_a_container_that_uses_up_the_inodes_is_stopped(start_on):
    node = start_on(inodes=1000)

    status = node.ended(node.launch("seq 2000 | xargs touch; sleep 600"))

    assert status.exit_status == OVER_DISK_LIMIT
    assert "inodes" in status.diagnostics
    back_in_service(node)


def test_a_deleted_file_that_is_still_open_counts(small):
    status = small.ended(small.launch("exec 3> big; rm big; cat /dev/zero >&3; sleep 600"))

    assert status.exit_status == OVER_DISK_LIMIT
    back_in_service(small)


def test_a_disk_that_filled_while_no_agent_ran_is_freed_by_the_next(small):
    hog = small.launch(f"{wait_for()}; cat /dev/zero > big; rm go; sleep 600")
    small.status(hog)

    with small.stopped():
        small.signal(hog)
        until(lambda: not (small.directory(hog) / "work" / "go").exists())

    assert small.ended(hog).exit_status == OVER_DISK_LIMIT
    back_in_service(small)


@pytest.mark.parametrize("then", ["sleep 600", "exit 0", "exit 3"])
def test_a_container_over_its_limit_fails_however_soon_it_exits(node, then):
    job = node.launch(f"echo wrote; {write('big', 3)}; {then}", disk_mb=2)

    status = node.ended(job)

    assert status.exit_status == OVER_DISK_LIMIT
    assert "KiB, and its limit is 2 MiB. Ask for more with --disk." in status.diagnostics
    assert node.output(job) == "wrote\n"
    assert not has_files(node, job)


def test_output_holes_and_links_do_not_count_against_the_limit(node):
    command = f"{write('a', 1)}; ln a b; ln a c; ln -s /usr d; truncate -s 1G sparse; head -c 3M /dev/zero"

    job = node.launch(command, disk_mb=2)

    assert node.ended(job).exit_status == 0
    assert has_files(node, job)


def test_shipped_files_count_against_the_limit(node):
    job = node.launch("sleep 600", disk_mb=2, files=(node.ship("data", zeros_archive(5), unpack=True),))

    assert node.ended(job).exit_status == OVER_DISK_LIMIT


def test_files_deeper_than_the_longest_path_count(node):
    descend = "import os\nfor _ in range(100): os.mkdir('d' * 99); os.chdir('d' * 99)\n"

    job = node.launch(python(f"{descend}open('big', 'wb').write(bytes(3 << 20))"), disk_mb=2)

    assert node.ended(job).exit_status == OVER_DISK_LIMIT


def test_the_limit_outlives_the_agent_and_so_does_the_verdict(node):
    job = node.launch(f"echo $$; {wait_for()}; {write('big', 3)}; sleep 600", disk_mb=2)
    [process] = node.processes(job, 1)

    with node.stopped():
        node.signal(job)

    assert node.ended(job).exit_status == OVER_DISK_LIMIT
    assert not running(process)
    with node.stopped():
        node.link.statuses.clear()
    assert node.ended(job).exit_status == OVER_DISK_LIMIT
