"""Local resources that the node's Hadoop client fetches. They are on `viewfs:`, which needs no server."""

import os
import shutil

import pytest

from clew.adapters.yarn.credentials import HadoopCredentials
from tests.adapters.yarn.frameworks.estate import USER, Estate
from tests.adapters.yarn.rpc.client import RpcClient
from tests.adapters.yarn.rpc.masters import ids_of, start_master
from tools.real_yarn import write_site_file

TOKENS = HadoopCredentials(secrets={b"alias": b"the container's own"}).encode()
ARCHIVE, FILE = 1, 2


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    """Its node's `hadoop` notes each call, with the credentials that it was given."""
    with Estate(tmp_path_factory.mktemp("remote")) as estate:
        estate.add_server()
        (estate.folder / "data").mkdir()
        write_site_file(
            estate.conf / "core-site.xml", {"fs.viewfs.mounttable.t.link./data": (estate.folder / "data").as_uri()}
        )
        (noting := estate.folder / "bin/hadoop").parent.mkdir()
        note = (
            f'echo "$2 $HADOOP_USER_NAME $SECRET $(tail -c 19 "$HADOOP_TOKEN_FILE_LOCATION")" >> {estate.folder}/calls'
        )
        noting.write_text(f'#!/bin/sh\n{note}\nexec {estate.home}/bin/hadoop "$@"\n')
        noting.chmod(0o755)
        estate.add_agent(env=estate.hadoop_env | {"HADOOP_HOME": str(estate.folder)})
        yield estate


@pytest.fixture
def run(estate):
    """Run a command in some containers at once, each far smaller than a JVM."""
    (estate.folder / "calls").write_text("")
    with RpcClient(estate.servers[0]) as user, RpcClient(estate.servers[0]) as wire:
        master = start_master(estate, user.log_in(estate.servers[0].token), lambda _: wire)

        def run(command, resources, count=1):
            containers = master.obtain(count, memory=16)
            for each in containers:
                master.start(
                    each,
                    command,
                    local_resources=resources,
                    tokens=TOKENS,
                    environment=[{"key": "SECRET", "value": "x"}],
                )
            master.until(lambda: set(ids_of(containers)) <= set(ids_of(master.ended)))
            reports = map(estate.admin.get_container_report, ids_of(containers))
            return [
                (each.exit_status, b"".join(estate.admin.read_output(each.container_id)).decode() or each.diagnostics)
                for each in reports
            ]

        yield run


def resource(estate, name, path, kind=FILE, timestamp=None):
    url = {"scheme": "viewfs", "host": "t", "port": -1, "file": f"/data/{path}"}
    timestamp = (estate.folder / "data" / path).stat().st_mtime_ns // 10**6 if timestamp is None else timestamp
    return {"key": name, "value": {"resource": url, "type": kind, "timestamp": timestamp}}


def calls(estate):
    return (estate.folder / "calls").read_text().splitlines()


def test_a_node_fetches_once_for_all_its_containers_and_with_their_credentials(estate, run):
    data = estate.folder / "data"
    for path, text in {"one/part": "1", "two/part": "2", "a {b} [c]*%41 é": "3"}.items():
        (data / path).parent.mkdir(exist_ok=True)
        (data / path).write_text(text)
    shutil.make_archive(data / "packed", "gztar", data / "one")
    resources = [
        resource(estate, "a", "one/part"),
        resource(estate, "b", "two/part"),
        resource(estate, "folder", "two"),
    ]
    resources += [resource(estate, "c", "a {b} [c]*%41 é"), resource(estate, "packed", "packed.tar.gz", ARCHIVE)]
    command = "cat a b c packed/part folder/part; echo changed > a"

    assert run(command, resources, count=3) + run(command, resources) == [(0, "12312")] * 4
    assert calls(estate) == [f"{verb} {USER}  the container's own" for verb in ("-get", "-get", "-stat")]


def test_a_resource_that_has_changed_or_gone_fails_the_launch_and_is_not_cached(estate, run):
    (file := estate.folder / "data/changing").write_text("old")
    os.utime(file, ns=(10**12, 10**12))
    stale = resource(estate, "a", "changing", timestamp=10**6 + 1)

    [(status, changed)] = run("cat a", [stale])
    [(_, missing)] = run("cat a", [resource(estate, "a", "missing", timestamp=1)])

    assert (status, "its timestamp is 1000000, and not 1000001" in changed) == (125, True)
    assert "No such file or directory" in missing
    file.write_text("new")
    os.utime(file, ns=(10**12 + 10**6,) * 2)
    assert run("cat a", [stale]) == [(0, "new")]
