import os
import shutil
import subprocess
import uuid

import pytest

from clew.adapters.yarn.launch_script import launch_of
from clew.adapters.yarn.local_resources import LocalResource, ResourceType
from clew.core.applications.spec import require_env
from clew.core.errors import InvalidRequestError


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def run(work):
    def run(*commands, env=None, resources=(), setup=()):
        launch, sealed = launch_of(commands, env or {}, resources, setup)
        given = {"CLEW_WORK_DIR": str(work), "CLEW_CONTAINER_ID": "container_1", "CLEW_NODE": "node1"}
        given |= {"CLEW_NODE_HOST": "host1", "CLEW_APPLICATION_USER": "ann"}
        given |= {"PATH": os.environ["PATH"]} | sealed
        return subprocess.run(launch.command, cwd=work, env=given, capture_output=True, text=True, check=False)

    return run


def test_commands_are_one_line_of_shell_in_which_the_markers_are_replaced(run, work):
    done = run("echo", "{{A}}<CPS>b '{{CONTAINER_ID}}'", "<LOG_DIR> $NM_HOST $USER | cat", env={"A": "a<CPS>{{PWD}}"})

    assert done.stdout == f"a:{work}:b container_1 {work}/logs host1 ann\n"


def test_a_variable_may_use_one_that_arrives_after_it(run):
    env = {"A": "$B-${C}", "B": "b{{C}}", "C": "c", "PATH": "$PATH:/extra", "Z": "$FROM_SETUP"}

    done = run("echo $A ${PATH##*:} $Z", env=env, setup=["FROM_SETUP=z"])

    assert done.stdout == "bc-c /extra z\n"


def test_variables_that_name_each_other_are_still_set(run):
    assert run("echo $A $B", env={"A": "a$B", "B": "b$A"}).stdout == "a ba\n"


@pytest.mark.parametrize(
    "redirections",
    [
        ["1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"],
        ["1>", "<LOG_DIR>/stdout", "2>", "<LOG_DIR>/stderr"],
        [">> <LOG_DIR>/AppMaster.stdout 2>><LOG_DIR>/AppMaster.stderr; true"],
    ],
)
def test_output_meant_for_yarns_log_files_becomes_the_containers_own(run, redirections):
    done = run("(echo out; echo err >&2)", *redirections)

    assert (done.stdout, done.stderr) == ("out\n", "err\n")


def test_other_log_files_are_left_in_the_containers_directory(run, work):
    run("echo kept ><LOG_DIR>/stdout.old")

    assert (work / "logs/stdout.old").read_text() == "kept\n"


def test_only_the_command_is_readable_in_the_log():
    launch, _ = launch_of(["train"], {"KEY": "hunter2"}, setup=["echo credentials"])

    assert "train" in str(launch) and "hunter2" not in str(launch) and "credentials" not in str(launch)


def test_a_file_arrives_executable_under_its_key_whatever_its_name(run, tmp_path):
    script = tmp_path / "it's $(a) [script].sh"
    script.write_text("#!/bin/sh\necho ran\n")
    resource = LocalResource("bin/go", script.as_uri(), timestamp=script.stat().st_mtime_ns // 10**6)

    assert run("bin/go", resources=[resource]).stdout == "ran\n"


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_is_unpacked_into_a_folder(run, tmp_path, form):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/a.txt").write_text("inside")
    archive = shutil.make_archive(tmp_path / "conf", form, tmp_path / "source")

    done = run("cat __conf__/a.txt", resources=[LocalResource("__conf__", f"file://{archive}", ResourceType.ARCHIVE)])

    assert done.stdout == "inside"


def test_a_jar_of_type_pattern_is_put_among_its_own_files(run, tmp_path):
    (tmp_path / "source/classes").mkdir(parents=True)
    os.rename(shutil.make_archive(tmp_path / "job", "zip", tmp_path / "source"), tmp_path / "job.jar")

    done = run(
        "ls job.jar", resources=[LocalResource("job.jar", (tmp_path / "job.jar").as_uri(), ResourceType.PATTERN)]
    )

    assert done.stdout.split() == ["classes", "job.jar"]


def test_a_thousand_resources_fit_in_an_environment_and_more_are_refused(run, tmp_path):
    (staging := tmp_path / "user/ann/.staging/job_1700000000000_0001/libjars").mkdir(parents=True)
    resources = []
    for _ in range(1000):
        (file := staging / f"library-{uuid.uuid4()}.jar").touch()
        resources.append(LocalResource(f"lib/{file.name}", file.as_uri()))

    require_env(launch_of(["true"], {}, resources)[1])
    assert run("ls lib | wc -l", resources=resources).stdout == "1000\n"
    with pytest.raises(InvalidRequestError, match="1,001 local resources, and the limit is 1,000"):
        launch_of(["true"], {}, [*resources, resources[0]])


def test_an_agent_that_fetches_nothing_says_so(run):
    done = run("echo ran", resources=[LocalResource("a", "hdfs://127.0.0.1:8020/a")])

    assert (done.returncode, "Upgrade this node's agent" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("missing", {}, "cannot be read on this node"),
        ("a.zip", {"timestamp": 1000}, "has changed since"),
        ("a.zip", {"type": ResourceType.ARCHIVE}, "could not be unpacked"),
    ],
)
def test_a_resource_that_cannot_be_placed_stops_the_launch(run, tmp_path, name, options, problem):
    (tmp_path / "a.zip").write_text("not a zip")

    done = run("echo ran", resources=[LocalResource("a", (tmp_path / name).as_uri(), **options)])

    assert (done.returncode, done.stdout) == (125, "")
    assert problem in done.stderr


@pytest.mark.parametrize(
    ("commands", "env", "resource", "problem"),
    [
        ([" "], {}, None, "no command"),
        (["true"], {"A;B": ""}, None, "cannot name a shell variable"),
        (["true"], {}, LocalResource("../a", "file:///a"), "not a path inside"),
        (["true"], {}, LocalResource("a", "hdfs://name-node"), "is not a URL such as"),
        (["true"], {}, LocalResource("a\0", "file:///a"), "NUL"),
        (["true"], {}, LocalResource("a", "relative/a"), "is not a URL such as"),
    ],
)
def test_what_could_never_launch_is_refused_at_once(commands, env, resource, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        launch_of(commands, env, [resource] if resource else [])
