"""The limits on archives in docs/running/jobs.md, in containers of the default size."""

import shutil
import tarfile
import zipfile

import pytest

from clew import LocalCluster, Submission
from tests.limits.checks import GIB, output_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
ENTRIES = 500_000


@pytest.fixture
def client():
    """A cluster for each test, whose end removes what was unpacked."""
    with LocalCluster() as cluster:
        yield cluster.client()


def require_refused(client, job):
    report = client.wait_for_application(client.submit_application(job), timeout=1200)
    assert report.exit_status == 125
    assert "more than 8 GiB or 500,000 entries" in report.diagnostics


def add_to_zip(path, numbers):
    with zipfile.ZipFile(path, "a") as archive:
        for number in numbers:
            archive.writestr(f"{number // 1000}/{number}", b"")


def add_to_tar(path, numbers):
    """It stays plain, which the 256 MiB of a shipped file just allow."""
    with tarfile.open(path, "a") as archive:
        for number in numbers:
            archive.addfile(tarfile.TarInfo(f"{number // 1000}/{number}"))


@pytest.mark.parametrize(("name", "add"), [("data.zip", add_to_zip), ("data.tar", add_to_tar)], ids=["zip", "tar"])
def test_the_entries_of_an_archive(client, tmp_path, name, add):
    job = Submission(command=["sh", "-c", "find data -type f | wc -l"], archives=[tmp_path / name])

    add(tmp_path / name, range(ENTRIES))
    assert int(output_of(client, job)) == ENTRIES
    add(tmp_path / name, [ENTRIES])
    require_refused(client, job)


def test_the_unpacked_size_of_an_archive(client, tmp_path):
    if shutil.disk_usage(tmp_path).free < 20 * GIB:
        pytest.skip("This test needs 20 GiB of free disk.")
    path = tmp_path / "data.zip"
    job = Submission(command=["sh", "-c", "wc -c < data/zeros"], archives=[path])
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("zeros", "w", force_zip64=True) as entry,
    ):
        for _ in range(8 * 1024):
            entry.write(bytes(2**20))

    assert int(output_of(client, job)) == 8 * GIB
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("one more byte", b"x")
    require_refused(client, job)
