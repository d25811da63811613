"""Shipped files through a real server: its memory, its disk, and the files that Clew 0.1.0 stores and reads."""

import hashlib
import os
import shutil
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from clew import LocalCluster
from clew.adapters.api_contract.requests import MAX_FILE_BYTES, GetFile, PutFile
from clew.adapters.client.transport import Transport
from tests.processes import CLEW, Processes, ServerProcess, clean_env, eventually, run_clew
from tests.released import released_clew
from tests.small_disks import small_disk

MIB = 2**20


def open_temporary_files(folder):
    files = (os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd"))
    return [each for each in files if each.startswith(str(folder)) and each.endswith(("(deleted)", ".blob"))]


def test_the_server_never_holds_a_whole_file_and_leaves_none_open(tmp_path, log_url):
    size, file = 40 * MIB, tmp_path / "file"
    file.write_bytes(os.urandom(size))
    expected = hashlib.sha256(file.read_bytes()).digest()

    def fetch(digest):
        received = hashlib.sha256()
        for piece in transport.download(digest):
            received.update(piece)
        return received.digest()

    with (
        LocalCluster(0, log=log_url, home=tmp_path / "home") as cluster,
        closing(Transport(cluster.url, token=cluster.token)) as transport,
        file.open("rb") as source,
        ThreadPoolExecutor(4) as nodes,
    ):
        tracemalloc.start()
        try:
            digest = transport.upload(source)
            assert list(nodes.map(fetch, [digest] * 4)) == [expected] * 4
            assert tracemalloc.get_traced_memory()[1] < size / 2
        finally:
            tracemalloc.stop()

        with closing(transport.download(digest)) as abandoned:
            next(abandoned)
            assert open_temporary_files(tmp_path)
        eventually(lambda: not open_temporary_files(tmp_path))


@pytest.mark.parametrize(("size", "reply"), [(MAX_FILE_BYTES, b"HTTP/1.1 100"), (MAX_FILE_BYTES + 1, b"HTTP/1.1 400")])
def test_a_file_past_the_limit_is_refused_before_it_is_sent(size, reply):
    with LocalCluster(0) as cluster, socket.create_connection(("127.0.0.1", urlsplit(cluster.url).port), 60) as link:
        headers = f"Authorization: Bearer {cluster.token}\r\nContent-Length: {size}\r\nExpect: 100-continue"
        link.sendall(f"POST /v1/files HTTP/1.1\r\nHost: here\r\n{headers}\r\n\r\n".encode())

        assert link.recv(12) == reply


def test_each_release_reads_the_files_that_the_other_stored(tmp_path, log_url):
    old_data, new_data = os.urandom(2 * MIB), os.urandom(2 * MIB)

    def send(request):
        with closing(Transport(server.url, token=server.token, patience=60)) as transport:
            return transport.send(request)

    with Processes(tmp_path, log_url) as cluster:
        server = cluster.add_server(program=released_clew())
        old_program, old = server.program, send(PutFile(old_data))
        server.stop()

        server.program = CLEW
        server.start()
        assert (send(GetFile(old)), send(PutFile(old_data))) == (old_data, old)
        new = send(PutFile(new_data))
        server.stop()

        server.program = old_program
        server.start()
        assert (send(GetFile(new)), send(PutFile(new_data))) == (new_data, new)


def test_uploads_cannot_fill_the_disk_and_finished_jobs_files_make_way(tmp_path):
    def ship(name, check=True):
        (tmp_path / name).write_bytes(os.urandom(10 * MIB))
        return run_clew("run", "--detach", "--file", tmp_path / name, "--", "true", env=env, check=check)

    with small_disk(tmp_path / "server" / "home") as disk:
        server, env = ServerProcess(tmp_path / "server", ["serve"], {}).start(), clean_env(CLEW_HOME=str(disk))
        try:
            first, _ = ship("first").stdout.split()[0], ship("second")

            refused = ship("third", check=False)
            assert refused.returncode and "16 MiB is reserved for the log" in " ".join(refused.stderr.split())
            assert shutil.disk_usage(disk).free >= 16 * MIB

            run_clew("app", "kill", first, env=env)
            ship("third")
            server.kill()
            server.start()
            run_clew("run", "--detach", "--", "true", env=env)
        finally:
            server.kill()


def test_a_server_that_was_stopped_starts_on_a_disk_that_has_since_filled(tmp_path):
    (tmp_path / "data").write_text("data")
    with small_disk(tmp_path / "server" / "home") as disk:
        server, env = ServerProcess(tmp_path / "server", ["serve"], {}).start(), clean_env(CLEW_HOME=str(disk))
        try:
            app = run_clew("run", "--detach", "--file", tmp_path / "data", "--", "true", env=env).stdout.split()[0]
            server.stop()
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(64 * MIB))

            server.start()
            run_clew("app", "kill", app, env=env)
        finally:
            server.kill()
