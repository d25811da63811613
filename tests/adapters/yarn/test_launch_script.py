import os
import shutil
import subprocess

import pytest

from clew.adapters.yarn.launch_script import LocalResource, launch_of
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
        given |= {"PATH": os.environ["PATH"]} | sealed
        return subprocess.run(launch.command, cwd=work, env=given, capture_output=True, text=True, check=False)

    return run


def test_commands_are_one_line_of_shell_in_which_the_markers_are_replaced(run, work):
    done = run("echo", "{{A}}<CPS>b '{{CONTAINER_ID}}'", "<LOG_DIR> $NM_HOST | cat", env={"A": "a<CPS>{{PWD}}"})

    assert done.stdout == f"a:{work}:b container_1 {work}/logs node1\n"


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

    done = run("cat __conf__/a.txt", resources=[LocalResource("__conf__", f"file://{archive}", archive=True)])

    assert done.stdout == "inside"


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("missing", {}, "cannot be read on this node"),
        ("a.zip", {"timestamp": 1000}, "has changed since"),
        ("a.zip", {"archive": True}, "could not be unpacked"),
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
        (["true"], {}, LocalResource("a", "hdfs://name-node/a"), "does not read HDFS"),
        (["true"], {}, LocalResource("a", "relative/a"), "not a file:/// URL"),
    ],
)
def test_what_could_never_launch_is_refused_at_once(commands, env, resource, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        launch_of(commands, env, [resource] if resource else [])
