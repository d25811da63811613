"""The node's cache of unpacked archives."""

import os
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import psutil
import pytest

from clew.adapters.agent import node_cache
from clew.adapters.agent.disk_usage import tree, usage
from clew.adapters.agent.supervision import cache_entries, manifests
from clew.adapters.agent.supervision.archive_copies import SMALL_BYTES
from clew.adapters.agent.supervision.messages import CacheEntry
from clew.adapters.yarn.launch_script import launch_of
from clew.adapters.yarn.local_resources import LocalResource, ResourceType
from clew.core.nodes.protocol import Stream
from tests.adapters.agent.harness import ME, python, until, wait_for
from tests.adapters.agent.test_shipping import entry, tar
from tests.small_disks import small_disk

ENV = tar(
    entry("lib", type=tarfile.DIRTYPE, mode=0o755, mtime=1000),
    entry("lib/big", bytes(SMALL_BYTES), mtime=2000),
    entry("lib/a", b"first\n", mode=0o755, mtime=3000),
    entry("lib/same", type=tarfile.LNKTYPE, linkname="lib/a"),
    entry("lib/link", type=tarfile.SYMTYPE, linkname="a", mtime=4000),
    entry("etc", type=tarfile.DIRTYPE, mode=0o555, mtime=5000),
    entry("etc/a", b"other\n", mode=0o755, mtime=3000),
    entry("etc/pipe", type=tarfile.FIFOTYPE, mtime=6000),
    entry(".", type=tarfile.DIRTYPE, mode=0o755, mtime=7000),
    compression="gz",
)
DESCRIBE = "find env -printf '%p %y %m %n %T@ %l\\n' | sort; find env -type f | sort | xargs cksum"
CHANGES = {
    "append": "echo more >> env/lib/a",
    "the same size and date": "echo FIRST > env/lib/a; touch -d @3000 env/lib/a",
    "add": "mkdir env/lib/__pycache__; echo x > env/lib/__pycache__/a.pyc; echo y > env/out",
    "delete": "rm env/lib/a",
    "delete a folder": "rm -r env/lib",
    "modes": "chmod 700 env/lib env; chmod 600 env/etc/a",
    "swap folders": "chmod u+w env/etc; mv env/lib env/x; mv env/etc env/lib; mv env/x env/etc",
    "a link for a folder": "mv env/lib lib; ln -s ../lib env/lib",
    "a link from outside": "ln env/lib/big mine",
    "move it all": "mv env moved; mkdir env",
}
CHANGE_BY_MMAP = python(
    "import mmap; f = open('env/lib/a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 1; print(m[:5])"
)


@pytest.fixture(autouse=True)
def reusable_copies(tmp_path):
    if not manifests.shows_mapped_writes(tmp_path):
        pytest.skip("Copies are not reused on a tmpfs. Set TMPDIR to a folder on a disk.")


@pytest.fixture
def env(node):
    return (node.ship("env", ENV, unpack=True),)


def builds(node):
    return sorted(node.work_dir.glob("cache/*/build-*"))


def spares(node):
    return sorted(node.work_dir.glob("cache/*/spare-*"))


def size(path):
    return usage(tree(path)).bytes


def run(node, command, files, **options):
    job = node.launch(command, files=files, **options)
    assert node.ended(job).exit_status == 0, (node.ended(job), node.output(job, Stream.STDERR))
    return node.output(job)


def test_a_copy_is_what_tar_unpacks(node, env, tmp_path):
    (tmp_path / "env").mkdir()
    subprocess.run(["tar", "-xz", "--no-same-permissions", "-C", "env"], input=ENV, cwd=tmp_path, check=True)

    expected = subprocess.check_output(DESCRIBE, shell=True, cwd=tmp_path, text=True, env={"PATH": os.defpath})

    assert [run(node, DESCRIBE, env) for _ in range(2)] == [expected] * 2


def test_containers_that_start_together_unpack_once_and_change_only_their_own_copies(node, env):
    command = "echo $MINE >> env/lib/a; echo ready; " + wait_for() + "; cat env/lib/a"
    jobs = [node.launch(command, files=env, env={"MINE": str(number)}) for number in range(8)]
    for job in jobs:
        node.lines(job, 1)
    assert len(builds(node)) == 1
    for job in jobs:
        node.signal(job)

    assert [node.output(job) for job in jobs] == [f"ready\nfirst\n{number}\n" for number in range(8)]


def test_the_next_container_gets_the_files_of_the_last_even_after_a_restart(node, env):
    first = run(node, "stat -c '%i %z' env/lib/big", env)

    with node.stopped():
        pass

    assert run(node, "stat -c '%i %z' env/lib/big", env) == first
    assert node.link.downloads == [env[0].digest]


def test_no_change_by_one_job_reaches_the_next(node, env):
    expected, built = run(node, DESCRIBE, env), builds(node)

    for kind, change in CHANGES.items():
        run(node, change, env)
        assert run(node, DESCRIBE, env) == expected, kind
    assert builds(node) == built


def test_a_write_through_mmap_does_not_reach_the_next_job(node, env):
    assert [run(node, CHANGE_BY_MMAP, env) for _ in range(2)] == ["b'girst'\n"] * 2


def test_nor_does_it_on_a_tmpfs_where_it_changes_no_date(unstarted):
    with small_disk(unstarted.work_dir, "128m"):
        node = unstarted.start()
        env = (node.ship("env", ENV, unpack=True),)

        assert [run(node, CHANGE_BY_MMAP, env) for _ in range(2)] == ["b'girst'\n"] * 2


def test_a_finished_container_keeps_only_what_it_added_or_changed(node, env):
    job = node.launch(f"{CHANGES['add']}; echo more >> env/etc/a", files=env)
    node.ended(job)

    work = node.directory(job) / "work"
    left = {str(path.relative_to(work)): path.read_text() for path in work.rglob("*") if path.is_file()}
    assert left == {"env/out": "y\n", "env/lib/__pycache__/a.pyc": "x\n", "env/etc/a": "other\nmore\n"}
    assert node.read(job, Stream.FILE, path="env/out").chunk.data == b"y\n"


def test_a_small_archive_stays_whole(node):
    job = node.launch("true", files=(node.ship("src", tar(entry("a.py", b"pass")), unpack=True),))
    node.ended(job)

    assert node.read(job, Stream.FILE, path="src/a.py").chunk.data == b"pass"
    assert len(builds(node)) == 1


def test_files_and_archives_may_be_shipped_into_an_archive(node, env):
    inner, early = node.ship("env/inner", ENV, unpack=True), node.ship("env/early", b"early\n")

    for _ in range(2):
        assert run(node, "cat env/inner/lib/a env/early", (*env, inner, early)) == "first\nearly\n"
        assert run(node, "cat env/lib/a env/early", (early, *env)) == "first\nearly\n"
    assert run(node, "ls env", env) == "etc\nlib\n"


@pytest.mark.parametrize("places", [["spare-*"], ["build-*"], ["spare-*", "build-*"]])
def test_a_change_made_in_the_cache_itself_is_undone(node, env, places):
    expected = run(node, DESCRIBE, env)
    for place in places:
        for path in node.work_dir.glob(f"cache/*/{place}/tree/lib/a"):
            path.write_text("FIRST\n")
            os.utime(path, (3000, 3000))
    for blob in (node.work_dir / "blobs").iterdir():
        blob.write_bytes(tar(entry("planted")))

    jobs = [node.launch(f"{DESCRIBE}; {wait_for()}", files=env) for _ in range(2)]

    for job in jobs:
        assert node.lines(job, expected.count("\n")) == expected.splitlines()


def test_users_share_nothing_even_under_one_account(unstarted):
    node = unstarted.start(run_as=ME)
    env = (node.ship("env", ENV, unpack=True),)

    inodes = {run(node, "stat -c %i env/lib/big", env, user=user) for user in ("ann", "bo")}

    assert len(inodes) == len(builds(node)) == 2


def test_a_build_that_was_killed_is_started_again(tmp_path):
    place = CacheEntry(str(tmp_path), "boot1")
    if (child := os.fork()) == 0:
        cache_entries.cached(place, lambda folder: (Path(folder, "half").touch(), os.kill(os.getpid(), 9)))
    psutil.Process(child).wait()

    built = cache_entries.cached(place, lambda folder: Path(folder, "whole").touch())

    assert os.listdir(built) == ["whole"]


def test_an_entry_is_built_again_only_after_a_change_or_a_reboot(tmp_path):
    def use(boot):
        return Path(cache_entries.cached(CacheEntry(str(tmp_path), boot), lambda at: Path(at, "a").write_text("x")))

    first = use("boot1")
    assert use("boot1") == first
    (first / "a").write_text("y")
    second = use("boot1")

    assert (second / "a").read_text() == "x"
    assert (first / "a").exists()  # A running container may be using it.
    assert use("boot2") not in (first, second)


def test_the_cache_drops_the_oldest_and_never_what_is_in_use(unstarted):
    node = unstarted.start(cache_bytes=int(3.5 * SMALL_BYTES))
    used, old, new = ((node.ship("env", ENV, unpack=True),) for _ in range(3))
    running = node.launch(f"echo ready; {wait_for()}", files=used)
    node.lines(running, 1)
    (pinned,) = builds(node)
    with node.stopped():
        pass
    run(node, "true", old)
    (dropped,) = set(builds(node)) - {pinned}
    run(node, "true", new)
    run(node, "true", (node.ship("env", ENV, unpack=True),))

    until(lambda: size(node.work_dir / "cache") <= 3.5 * SMALL_BYTES)
    assert pinned.exists()
    assert not dropped.exists()


def test_a_full_cache_drops_an_old_archive_before_the_spare_copy_of_a_new_one(unstarted):
    node = unstarted.start(cache_bytes=int(2.5 * SMALL_BYTES))
    old, new = ((node.ship("env", ENV, unpack=True),) for _ in range(2))
    run(node, "true", old)
    (dropped,) = builds(node)

    run(node, "true", new)

    until(lambda: not dropped.exists() and len(builds(node)) == 1)
    assert len(spares(node)) == 1


def test_one_spare_copy_outlasts_an_array(node, env, monkeypatch):
    monkeypatch.setattr(node_cache, "KEEP_SPARES_SECONDS", 0)
    jobs = [node.launch(f"echo ready; {wait_for()}", files=env) for _ in range(3)]
    for job in jobs:
        node.lines(job, 1)
    for job in jobs:
        node.signal(job)
        node.ended(job)

    until(lambda: len(spares(node)) == 1)


def test_a_bad_archive_leaves_nothing_in_the_cache(node):
    node.ended(node.launch("true", files=(node.ship("env", ENV[: len(ENV) // 2], unpack=True),)))

    until(lambda: not any((node.work_dir / "cache").iterdir()))


def test_a_copy_keeps_the_holes_of_a_sparse_file(node, tmp_path):
    subprocess.run(
        "truncate -s 1G holes; echo end >> holes; tar -cSf a.tar holes", shell=True, cwd=tmp_path, check=True
    )
    files = (node.ship("env", (tmp_path / "a.tar").read_bytes(), unpack=True),)

    blocks, end = run(node, "stat -c %b env/holes; tail -c 4 env/holes", files).split()

    assert (int(blocks) < 1000, end) == (True, "end")


def test_cleaning_an_application_clears_its_part_of_the_cache_unless_that_is_in_use(node, env):
    app, ended = "application_1700000000000_0001", "container_1700000000000_0001_01_000001"
    running = node.launch(f"echo ready; {wait_for()}", files=env, container_id=ended.replace("_0001_", "_0002_"))
    node.lines(running, 1)
    run(node, "true", env, container_id=ended)
    clean = partial(node.agent._runtime.retained.remove_application, node.link.cluster_id, app, [])

    clean()
    assert len(builds(node)) == 1

    node.signal(running)
    node.ended(running)
    assert clean() > 2 * SMALL_BYTES
    assert not any((node.work_dir / "cache").iterdir())


def test_a_yarn_container_uses_the_cache_and_leaves_no_large_copy(node, tmp_path):
    files = {"libs.tar.gz": ENV, "large.jar": bytes(2**21), "changed.jar": bytes(2**21), "conf.xml": b"<a/>"}
    resources, kinds = [], {"libs.tar.gz": ResourceType.ARCHIVE}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (1000, 1000))
        resources.append(
            LocalResource(f"lib/{name}", f"file://{tmp_path / name}", kinds.get(name, ResourceType.FILE), 1_000_000)
        )
    commands = ["stat -c %i lib/libs.tar.gz/lib/big lib/large.jar && echo more >> lib/changed.jar"]
    launch, variables = launch_of(commands, {}, resources)

    first, second = (run(node, launch.command, (), env=variables).split()[0] for _ in range(2))

    assert (first, len(builds(node))) == (second, 1)
    for work in node.work_dir.glob("containers/*/work"):
        assert {path.name for path in work.rglob("*") if path.is_file()} == {"changed.jar", "conf.xml"}
    os.utime(tmp_path / "libs.tar.gz")
    refused = node.launch(launch.command, env=variables)
    assert (node.ended(refused).exit_status, "has changed" in node.output(refused, Stream.STDERR)) == (125, True)
