"""Large shipped files, from a real client through a real server and store to a real node.

In this process's client, "large" starts at one part, so that the files can be small.
"""

import hashlib
import os
import tarfile

import pytest

from clew import InvalidRequestError, LocalCluster, Submission
from clew.adapters.agent import shipped_files
from clew.adapters.api_contract.requests import MAX_FILE_BYTES
from clew.adapters.api_contract.uploads import PART_BYTES
from clew.adapters.client import uploads
from clew.adapters.store.interface import StoreError
from tests.processes import Processes, output


@pytest.fixture
def big(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_FILE_BYTES", PART_BYTES)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "big").write_bytes(os.urandom(2 * PART_BYTES + 1))
    return tmp_path / "data" / "big"


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def submit(client, command, progress=None, **options):
    return client.submit_application(Submission(command=["sh", "-c", command], **options), progress)


def result(client, app):
    report = client.wait_for_application(app, timeout=60)
    assert report.final_status == "SUCCEEDED", report.diagnostics
    return output(client, client.get_containers(app)[-1]).split()


def uploaded(client, **options):
    """Run a job that prints the hash of each file. Returns its output, and how many bytes were sent."""
    sent = {}
    app = submit(
        client, "cat $(find . -name big) | sha256sum", lambda stage, done, _: sent.update({stage: done}), **options
    )
    return result(client, app)[0], sum(done for stage, done in sent.items() if stage.startswith("Uploading"))


def test_a_file_a_folder_and_an_archive_arrive_and_are_uploaded_once(store_url, big, tmp_path):
    with tarfile.open(archive := tmp_path / "env.tar", "w") as tar:
        tar.add(big, "big")
    with LocalCluster(store=store_url) as cluster:
        for options in ({"files": [big]}, {"files": [big.parent]}, {"archives": [archive]}):
            digest, sent = uploaded(cluster.client(), **options)
            assert (digest, sent >= big.stat().st_size) == (sha256(big), True)
            assert uploaded(cluster.client(), **options) == (sha256(big), 0)


def test_a_file_beside_the_log_is_not_uploaded_again_either(tmp_path):
    (file := tmp_path / "big").write_bytes(os.urandom(PART_BYTES + 1))
    with LocalCluster() as cluster:
        assert [uploaded(cluster.client(), files=[file]) for _ in range(2)] == [
            (sha256(file), PART_BYTES + 1),
            (sha256(file), 0),
        ]


def test_without_a_store_or_before_an_upgrade_a_large_file_is_refused_unread(folder_url, tmp_path):
    with (file := tmp_path / "huge").open("wb") as holes:
        holes.truncate(100 * MAX_FILE_BYTES)
    for options, advice in (({}, "--store"), ({"store": folder_url, "format_level": 1}, "clew upgrade")):
        with LocalCluster(0, **options) as cluster:
            for source in (file, tmp_path):
                with pytest.raises(InvalidRequestError, match=f"is over 256 MiB.*{advice}"):
                    submit(cluster.client(), "true", files=[source])


def test_a_file_that_changes_during_its_upload_is_refused(folder_url, big):
    def change(stage, done, total):
        if stage.startswith("Uploading"):
            big.write_bytes(bytes(total))

    with LocalCluster(0, store=folder_url) as cluster, pytest.raises(InvalidRequestError, match="changed meanwhile"):
        submit(cluster.client(), "true", change, files=[big])


def test_a_damaged_part_fails_the_job_and_the_next_submission_repairs_it(folder_url, big, tmp_path):
    def damage(stage, done, total):
        if stage.startswith("Uploading") and done == total:
            (part,) = tmp_path.glob("store/*/files/*/00001")
            part.write_bytes(bytes(part.stat().st_size))

    with LocalCluster(store=folder_url) as cluster:
        client = cluster.client()
        report = client.wait_for_application(submit(client, "true", damage, files=[big]), timeout=60)
        assert (report.exit_status, "damaged" in report.diagnostics) == (125, True)

        assert uploaded(client, files=[big])[0] == sha256(big)


def test_a_node_retries_a_store_that_is_down_and_then_gives_up(monkeypatch):
    class Flaky:
        failures = 2

        def read(self, *arguments):
            self.failures -= 1
            if self.failures >= 0:
                raise StoreError("The store is down.")
            return b"part"

    assert shipped_files._read(Flaky(), "key", 4) == b"part"
    monkeypatch.setattr(shipped_files, "STORE_TIMEOUT_SECONDS", 0)
    with pytest.raises(OSError, match="The store is down"):
        shipped_files._read(Flaky(), "key", 4)


def test_an_upload_outlives_its_server_and_the_job_waits_for_a_node_with_the_store(folder_url, big, tmp_path):
    with Processes(tmp_path / "cluster") as cluster:
        server = cluster.add_server("--store", folder_url)
        cluster.add_agent("plain")
        client, sent = cluster.client(), []

        def restart_once(stage, done, total):
            if stage.startswith("Uploading"):
                sent.append(done)
                if len(sent) == 1:
                    server.kill()
                    server.start()

        app = submit(client, "echo $CLEW_NODE; sha256sum < big", restart_once, files=[big])
        assert sent == [PART_BYTES, 2 * PART_BYTES, 2 * PART_BYTES + 1]
        assert "can use the store" in cluster.clew("why", app).stdout

        cluster.add_agent("stored", "--store", folder_url)
        assert result(client, app)[:2] == ["stored", sha256(big)]
