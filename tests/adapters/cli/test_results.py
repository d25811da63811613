"""`clew app ls`, `fetch` and `logs` on a cluster with no store. The commands run in this process."""

import json
import os
import sys
from random import Random

import httpx
import pytest

from clew import ConflictError, LocalCluster, Master, NotFoundError, Resource, Submission
from clew.adapters.cli.main import main
from clew.adapters.client.transport import Transport
from clew.core.errors import UnavailableError
from tests.processes import eventually, running

LARGE = Random(0).randbytes(3 * 2**20 + 5)
ODD_NAMES = [b"not\xffutf8", b"two\nlines\x1b[31m", b"back\\slash", b"star*", b" spaces "]
TASK = f"""
import os, pathlib, random
task = os.environ["CLEW_TASK_INDEX"]
for path in ["out/a.csv", "out/deep/b.csv", "out/tool", f"only-{{task}}"]:
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_text(f"{{path}} of {{task}}\\n")
os.chmod("out/tool", 0o4755), os.mkdir("out/empty"), os.symlink("/etc", "out/link"), os.mkfifo("out/pipe")
os.mkdir("odd")
for name in {ODD_NAMES}:
    open(b"odd/" + name, "wb").write(name)
open("large", "wb").write(random.Random(0).randbytes({len(LARGE)}))
print("I am", task)
"""


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sweep(cluster):
    return run(cluster, [sys.executable, "-c", TASK], array="4,7")


@pytest.fixture
def clew(cluster, capfd, monkeypatch, tmp_path):
    """Runs `clew app ...` in an empty folder."""
    monkeypatch.setenv("CLEW_HOME", str(cluster.home))
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["clew", "app", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert bool(ended.value.code) == fails, printed.err
        return printed

    return call


def run(cluster, command, **settings):
    client, command = cluster.client(), ["sh", "-c", command] if isinstance(command, str) else command
    app = client.submit_application(Submission(command=command, **settings))
    client.wait_for_application(app, 60)
    return app


def files_in(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if not each.is_dir())


def test_ls_shows_a_folder_a_pattern_or_everything_beneath(clew, sweep):
    heading, *rows = clew("ls", sweep, "out").out.splitlines()
    matches = json.loads(clew("ls", sweep, "**/*.csv", "--task", 7, "--json").out)

    assert [(row.split()[0], row[heading.index("PATH") :]) for row in rows] == [
        ("15", "out/a.csv"),
        ("-", "out/deep/"),
        ("-", "out/empty/"),
        ("-", "out/link  (a link)"),
        ("-", "out/pipe  (cannot be read)"),
        ("14", "out/tool"),
    ]
    assert [each["path"] for each in matches] == ["out/a.csv", "out/deep/b.csv"]
    assert "out/deep/b.csv" in clew("ls", sweep, "-R").out and "passwd" not in clew("ls", sweep, "-R").out


@pytest.mark.parametrize("command", ["ls", "fetch"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], 'has no file "nothing"'),
        (["*.pt"], 'has no file that matches "*.pt"'),
        (["out/link/passwd"], "has no file"),
        (["out/link/*"], "has no file"),
        (["../stdout"], "not inside"),
        (["/etc/passwd"], "not inside"),
        (["out", "--task", 5], "has no task 5"),
    ],
)
def test_what_is_not_there_is_an_error_and_nothing_is_written(clew, sweep, tmp_path, command, arguments, message):
    assert message in clew(command, sweep, *arguments, fails=True).err
    assert list(tmp_path.iterdir()) == []


def test_a_folder_comes_with_its_execute_bits_and_empty_folders_and_without_its_links(clew, sweep, tmp_path):
    told = clew("fetch", sweep, "out", "here").err

    assert files_in(tmp_path) == ["here/out/a.csv", "here/out/deep/b.csv", "here/out/tool"]
    assert (tmp_path / "here/out/empty").is_dir() and 'Left out "out/link"' in told and "Wrote 3 files" in told
    assert [(tmp_path / "here/out" / name).stat().st_mode & 0o7100 for name in ("tool", "a.csv")] == [0o100, 0]
    assert "not a regular file" in clew("fetch", sweep, "out/link", fails=True).err


def test_a_pattern_keeps_the_folders_from_its_first_wildcard_on(clew, sweep, tmp_path):
    clew("fetch", sweep, "out/**/*.csv", "--task", 7)

    assert files_in(tmp_path) == ["a.csv", "deep/b.csv"]
    assert (tmp_path / "a.csv").read_text() == "out/a.csv of 7\n"


def test_each_task_gets_a_folder_and_one_that_lacks_the_file_does_not_stop_the_others(clew, sweep, tmp_path):
    clew("fetch", sweep, "out/a.csv", "all", "--all-tasks")
    told = clew("fetch", sweep, "only-7", "all", "--all-tasks", fails=True).err

    assert files_in(tmp_path) == ["all/task-4/a.csv", "all/task-7/a.csv", "all/task-7/only-7"]
    assert "task-4: container_" in told and 'has no file "only-7"' in told
    assert clew("fetch", sweep, "only-*", "-", "--all-tasks").out == "only-4 of 4\nonly-7 of 7\n"


def test_odd_names_are_fetched_exactly_and_shown_escaped(clew, sweep, tmp_path):
    shown = clew("ls", sweep, "odd").out + clew("fetch", sweep, "odd/two*", "one").err
    clew("fetch", sweep, "odd")
    clew("fetch", sweep, os.fsdecode(b"odd/" + ODD_NAMES[0]), "renamed")

    assert {os.fsencode(each.name): each.read_bytes() for each in (tmp_path / "odd").iterdir()} == {
        name: name for name in ODD_NAMES
    }
    assert (tmp_path / "renamed").read_bytes() == ODD_NAMES[0]
    assert "\x1b" not in shown and shown.count(r"two\nlines\x1b[31m") == 2


def test_a_download_that_is_cut_off_goes_on_from_where_it_was(clew, sweep, tmp_path, monkeypatch):
    stream, offsets = Transport.stream, []

    def cut_off(transport, request, name):
        offsets.append(request.offset)
        pieces = stream(transport, request, name)
        yield next(pieces)
        if next(pieces, None):
            pieces.close()
            raise UnavailableError("It was cut off.")

    monkeypatch.setattr(Transport, "stream", cut_off)
    clew("fetch", sweep, "large")

    assert (tmp_path / "large").read_bytes() == LARGE and len(offsets) > 2


def test_a_file_that_is_replaced_while_it_is_read_is_an_error_and_not_a_mixture(cluster):
    client = cluster.client()
    script = "head -c 3000000 /dev/zero > model; echo $PWD; exec sleep 600"
    app = client.submit_application(Submission(command=["sh", "-c", script]))
    container = running(client, app)[0].container_id
    work = eventually(lambda: b"".join(client.read_output(container))).decode().strip()
    pieces = client.read_file(container, "model")
    next(pieces)

    with open(f"{work}/newer", "wb") as newer:
        newer.write(b"x" * 3_000_000)
    os.replace(f"{work}/newer", f"{work}/model")

    with pytest.raises(ConflictError, match="replaced"):
        next(pieces)
    client.kill_application(app)


def test_the_client_copies_files_or_raises(cluster, sweep, tmp_path):
    client = cluster.client()
    container = client.get_task_report(sweep, 4).container_id

    assert client.fetch_files(container, "out/deep", tmp_path) == [tmp_path / "deep/b.csv"]
    with pytest.raises(NotFoundError):
        client.fetch_files(container, "only-7", tmp_path)


def test_logs_of_one_task_are_printed_or_followed(clew, sweep):
    assert clew("logs", sweep, "--task", 7).out == clew("logs", sweep, "--task", 7, "--follow").out == "I am 7\n"


def test_a_workers_log_files_are_reached_by_every_command_and_by_yarns_link(cluster, clew, sweep, tmp_path):
    client = cluster.client()
    app = client.submit_application(Submission(unmanaged=True))
    scripts = [r"mkdir logs; echo quiet > logs/syslog; printf '\0' > logs/dump", "mkdir logs; echo loud | tee logs/gc"]
    with Master(cluster.url, token=client.get_amrm_token(app)) as master:
        master.register()
        for number, script in enumerate(scripts):
            master.ask(Resource(), key=f"worker{number}")
            master.launch(eventually(lambda: master.poll(1).granted)[0], ["sh", "-c", script])
        eventually(lambda: [each.exit_status for each in client.get_containers(app)] == [0, 0])
    quiet, loud = (each.container_id for each in client.get_containers(app))

    printed = clew("logs", app)
    assert printed.out == "quiet\nloud\n"
    assert "dump is not text" in printed.err and f"{loud} also has log files: gc." in printed.err
    assert clew("logs", app, "--container", loud, "--log-file", "gc").out == "loud\n"
    assert "logs/syslog" in clew("ls", app, "logs", "--container", quiet).out
    clew("fetch", app, "logs", "--all-tasks")
    assert files_in(tmp_path) == [f"{quiet}/logs/dump", f"{quiet}/logs/syslog", f"{loud}/logs/gc"]
    assert "--container" in clew("ls", app, fails=True).err
    assert f"is not of {sweep}" in clew("ls", sweep, "--container", quiet, fails=True).err
    link, headers = f"{cluster.url}/node/containerlogs/{quiet}/me/syslog", {"Authorization": f"Bearer {cluster.token}"}
    assert httpx.get(link, headers=headers).text == "quiet\n"
