"""The real 0.1.0 beside today's code: its clients, agents and producers, its server, and what it stored."""

import json
import shutil
import subprocess
import uuid

import pytest

import clew
from clew import LocalCluster, Producer, Submission, UpgradeRequiredError
from clew.adapters.yarn.launch_script import launch_of
from clew.adapters.yarn.local_resources import LocalResource
from clew.core.formats.versions import FORMAT_LEVEL, VERSION
from tests.adapters.export_import.logs import export, restore
from tests.adapters.history.logs import read_all
from tests.processes import CLEW, Processes, ServerProcess, clean_env, eventually, run_clew
from tests.released import ROOT, released_clew, released_python

FIXTURE = ROOT / "tests" / "fixtures" / "0.1.0"


def run_old_python(code, env, **settings):
    done = subprocess.run([*released_python(), "-c", code], env=env, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_old_commands_agents_and_masters_work_with_a_new_server_at_the_newest_level(tmp_path):
    old = released_clew()
    (tmp_path / "data.txt").write_text("shipped")
    with Processes(tmp_path) as cluster:
        cluster.add_server()
        cluster.add_agent("old", program=old)
        client = cluster.client()

        def old_clew(*arguments):
            return cluster.clew(*arguments, program=old).stdout

        assert old_clew("run", "--file", tmp_path / "data.txt", "--", "cat", "data.txt") == "shipped"
        (app,) = json.loads(old_clew("app", "list", "--all", "--json"))
        for command in ("container list", "audit", "why"):
            assert old_clew(*command.split(), app["application_id"])
        assert "old" in old_clew("node", "list")
        master = subprocess.run(
            ["git", "show", "c86ff3c:examples/master.py"], cwd=ROOT, capture_output=True, text=True, check=True
        )
        (tmp_path / "master.py").write_text(master.stdout)
        subprocess.run([*released_python(), tmp_path / "master.py", "2", "true"], env=cluster.env(), check=True)
        queries = "c = clew.Client(); c.get_cluster_metrics(), c.get_usage(), c.get_all_queues(), list(c.events())"
        run_old_python(f"import clew; {queries}", cluster.env())

        assert client.get_cluster_metrics().format_level == FORMAT_LEVEL
        assert client.get_node_report("old").version == "0.1.0"
        assert [each.cpu_ms for each in client.get_containers(app["application_id"])] == [None]
        assert [each.cpu_seconds for each in client.get_usage()] == [None]


@pytest.mark.kafka
def test_an_old_producer_finds_an_upgraded_cluster_whose_node_has_a_name_as_long_as_its_id(kafka_url):
    with LocalCluster(nodes=0, log=kafka_url, format_level=1) as cluster:
        client = cluster.client()
        client.upgrade()
        cluster.add_node(name=str(uuid.uuid4()))
        code = f"""
import clew
with clew.Producer({kafka_url!r}) as producer:
    print(producer.wait(producer.submit(clew.Submission(command=["true"]))).application_id)
"""
        app = run_old_python(code, clean_env(CLEW_TOKEN=cluster.token)).strip()

        assert client.wait_for_application(app, 60).final_status == "SUCCEEDED"


@pytest.mark.kafka
def test_an_old_producer_can_retry_even_a_request_that_is_named_after_its_application(kafka_url):
    code = f"""
import clew
with clew.Producer({kafka_url!r}) as producer:
    job = clew.Submission(command=["true"], request_id="once")
    (app,) = {{producer.wait(producer.submit(job)).application_id for _ in range(2)}}
    print(*(producer.wait(producer.kill(app, request_id=app)).application_id == app for _ in range(2)))
"""
    with LocalCluster(nodes=0, log=kafka_url) as cluster:
        assert run_old_python(code, clean_env(CLEW_TOKEN=cluster.token)).split() == ["True", "True"]
        assert [each.state for each in cluster.client().events() if each.type == "ApplicationUnchanged"] == [
            "ACCEPTED",
            "KILLED",
        ]


@pytest.mark.kafka
def test_a_request_that_0_1_0_obeyed_is_still_a_retry_after_the_upgrade(tmp_path, kafka_url):
    job = Submission(command=["true"], env={"A": "b"})
    with Processes(tmp_path, kafka_url) as cluster:
        server = cluster.add_server(program=released_clew())
        with Producer(kafka_url, token=server.token) as producer:
            first = producer.wait(producer.submit(job, request_id="once")).application_id
            server.stop()
            server.program = CLEW
            server.start()
            cluster.client().upgrade()

            assert producer.wait(producer.submit(job, request_id="once")).application_id == first


def test_a_folder_that_was_submitted_before_the_upgrade_is_still_a_retry_after_it(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "data.txt").write_text("shipped")
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(program=released_clew())

        def submit(request_id, program, *options, check=True):
            run = "run", "--detach", "--request-id", request_id, "--file", tmp_path / "folder", *options, "--", "true"
            return cluster.clew(*run, program=program, check=check).stdout

        before = submit("by old", released_clew()), submit("by new", CLEW)
        server.stop()
        server.program = CLEW
        server.start()

        assert (submit("by old", CLEW), submit("by new", CLEW)) == before
        assert not submit("by old", CLEW, "--env", "A=b", check=False)


def test_an_old_agent_launches_a_yarn_container_with_its_local_resources(tmp_path):
    (tmp_path / "data.txt").write_text("shipped ")
    launch, env = launch_of(["cat data; echo $NM_HOST"], {}, [LocalResource("data", (tmp_path / "data.txt").as_uri())])
    with Processes(tmp_path) as cluster:
        cluster.add_server()
        cluster.add_agent("old", program=released_clew())
        variables = [f"--env={name}={value}" for name, value in env.items()]

        assert cluster.clew("run", *variables, "--", *launch.command).stdout == "shipped 127.0.0.1\n"


def test_new_commands_and_agents_work_with_an_old_server_which_is_named_when_it_lacks_something(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "data.txt").write_text("shipped")
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(program=released_clew())
        cluster.add_agent("new")
        client = cluster.client()

        assert cluster.clew("run", "--file", tmp_path / "folder", "--", "cat", "folder/data.txt").stdout == "shipped"
        assert client.get_cluster_metrics().format_level == 1
        assert client.get_node_report("new").version is None
        too_old = f"{server.url} runs Clew 0.1.0, which is too old for this request from Clew {VERSION}"
        with pytest.raises(UpgradeRequiredError, match=too_old):
            client.get_upgrade_plan()
        with pytest.raises(UpgradeRequiredError, match=too_old):
            client.submit_application(Submission(command=["true"], disk_mb=10))


def test_a_cluster_that_is_not_upgraded_can_go_back_to_0_1_0(tmp_path):
    with Processes(tmp_path) as cluster:
        server = cluster.add_server("--format-level", 1)
        cluster.add_agent()
        cluster.clew("run", "--", "true")
        refused = cluster.clew("run", "--disk", "10M", "--", "true", check=False)
        assert refused.returncode and "`clew upgrade`" in refused.stderr
        before = cluster.json("app", "list", "--all")
        server.stop()
        server.program = released_clew()
        server.arguments = [each for each in server.arguments if each not in ("--format-level", "1")]
        server.start()

        unknown_to_0_1_0 = dict.fromkeys(["run_ms", "wait_ms", "outcome_container_id", "task_counts"])
        assert cluster.json("app", "list", "--all") == [app | unknown_to_0_1_0 for app in before]
        assert cluster.clew("run", "--", "echo", "hello").stdout == "hello\n"
        assert cluster.client().verify().ok


def test_clew_up_upgrades_its_embedded_log_and_no_other(tmp_path):
    log_url = f"sqlite:///{tmp_path}/shared.db"

    def level_after_a_start(home, *options, program):
        up = ServerProcess(tmp_path / home, ["up", "--gpus", 0, *options], {}, program).start()
        try:
            with clew.Client(up.url, token=up.token) as client:
                eventually(lambda: client.get_node_reports("RUNNING"))
                return client.get_cluster_metrics().format_level
        finally:
            up.stop()

    programs = released_clew(), CLEW
    assert [level_after_a_start("shared", "--log", log_url, program=each) for each in programs] == [1, 1]
    assert [level_after_a_start("embedded", program=each) for each in programs] == [1, FORMAT_LEVEL]


@pytest.mark.parametrize("suffix", ["avro", "jsonl"])
def test_each_release_imports_what_the_other_exported_at_level_1(tmp_path, suffix):
    url = f"sqlite:///{shutil.copy(FIXTURE / 'events.db', tmp_path)}"
    stored, env = read_all(url), clean_env(CLEW_HOME=str(tmp_path / "home"))
    by_old, by_new = tmp_path / f"old.{suffix}", tmp_path / f"new.{suffix}"
    run_clew("export", "--log", url, by_old, env=env, program=released_clew())
    export(url, by_new)

    restore(by_old, f"sqlite:///{tmp_path}/new.db")
    run_clew("import", by_new, "--log", f"sqlite:///{tmp_path}/old.db", env=env, program=released_clew())

    for name in ("new", "old"):
        assert read_all(f"sqlite:///{tmp_path}/{name}.db")[: len(stored)] == stored
    run_clew("verify", "--log", f"sqlite:///{tmp_path}/new.db", env=env, program=released_clew())


def test_clew_schemas_still_writes_every_file_that_0_1_0_wrote(tmp_path):
    run_clew("schemas", tmp_path / "old", env=clean_env(), program=released_clew())
    run_clew("schemas", tmp_path / "new", env=clean_env())

    old, new = ({path.name: path.read_bytes() for path in (tmp_path / each).iterdir()} for each in ("old", "new"))
    assert old.items() < new.items()
    assert "ContainerFinished.v2.avsc" in new
