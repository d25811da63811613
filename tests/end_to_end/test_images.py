"""Jobs in images, through a real Apptainer."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from clew import ExitStatus, InvalidRequestError, Resource, Submission
from tests import images
from tests.processes import Processes, eventually, free_port, output, running

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def cluster():
    """Root runs the jobs as `nobody`, who cannot reach pytest's folders. The name is one that needs quoting."""
    images.require_tools()
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="clew images ") as folder:
        os.chmod(folder, 0o711)
        with Processes(Path(folder)) as processes:
            processes.add_server()
            account = ["--run-as", "nobody"] if os.geteuid() == 0 else []
            with patch.dict(os.environ, HTTPS_PROXY="http://127.0.0.1:1"):
                processes.add_agent("node", *account, "--work-dir", processes.folder / "work")
            yield processes


@pytest.fixture
def client(cluster):
    yield cluster.client()
    cluster.clear()


@pytest.fixture(scope="module")
def archive(cluster):
    return images.oci_archive(cluster.folder / "tiny.tar", "from the archive")


@pytest.fixture(scope="module")
def sif(cluster):
    return images.sif_file(cluster.folder / "tiny.sif", "from the SIF file")


def submit(client, image, command, memory_mb=512, **options):
    command = ["sh", "-c", command] if isinstance(command, str) else command
    submission = Submission(command=command, image=image, resource=Resource(memory_mb), **options)
    return client.submit_application(submission)


def ended(client, application_id):
    client.wait_for_application(application_id, 120)
    return client.get_containers(application_id)[0]


def printed(client, image, command, **options):
    container = ended(client, submit(client, image, command, **options))
    assert (container.exit_status, output(client, container, "stderr")) == (0, ""), container.diagnostics
    return output(client, container)


def work_folder(cluster, container):
    return next(cluster.folder.glob(f"work/containers/{container.container_id}*/work"))


def builds(cluster):
    return set(cluster.folder.glob("work/**/build-*"))


def test_a_job_sees_the_images_files_and_its_own_and_gives_its_exit_code(cluster, client, sif, tmp_path):
    (tmp_path / "input").write_text("shipped\n")
    command = "cat /greeting input; ls; test -e /usr/bin/env || echo apart; echo made > result; exit 7"

    done = cluster.clew("run", "--image", sif, "--file", tmp_path / "input", "--", "sh", "-c", command, check=False)

    assert (done.stdout, done.returncode) == ("from the SIF file\nshipped\ninput\napart\n", 7)
    app = client.get_applications(limit=1)[0]
    assert b"".join(client.read_file(ended(client, app.application_id).container_id, "result")) == b"made\n"
    assert "sif:tiny.sif" in cluster.clew("app", "status", app.application_id).stdout


def test_its_variables_and_arguments_are_those_of_a_job_without_an_image(client, archive):
    text = "$(echo no) `x` 'a' \"b\" \\ , é\nsecond line"
    env = {"TEXT": text, "EMPTY": "", "UID": "mine", "APPTAINER_BIND": "/missing", "LANG": "de"}
    names = [*env, "USER", "HOME", "HTTPS_PROXY", "CLEW_NODE", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"]
    show = " ".join(f'print ENVIRON["{name}"] "|";' for name in names)
    command = ["awk", f"BEGIN {{ {show} print ARGV[1]; }}", text]

    assert printed(client, archive, command, env=env) == printed(client, None, command, env=env)


def test_the_images_variables_apply_unless_the_job_sets_them(client, archive):
    command = 'echo $FLAVOUR; test "$PWD" = "$CLEW_WORK_DIR" && cat "$CLEW_STATUS_FILE"'

    flavour, status = printed(client, archive, command).splitlines()

    assert (flavour, json.loads(status)["resource"]["memory_mb"]) == ("plain", 512)
    assert printed(client, archive, "echo $FLAVOUR $HOME", env={"FLAVOUR": "hot", "HOME": "/h"}) == "hot /h\n"


def test_an_image_is_unpacked_once_and_no_job_changes_it(cluster, client):
    archive = images.oci_archive(cluster.folder / "once.tar", "as built")
    before = builds(cluster)

    first = client.wait_for_application(submit(client, archive, "! echo changed > /greeting", tasks=3), 120)

    assert (first.state, printed(client, archive, "cat /greeting")) == ("FINISHED", "as built\n")
    (build,) = builds(cluster) - before
    printed(client, None, ["sh", "-c", 'echo changed > "$0"', build / "tree/rootfs/greeting"])
    assert printed(client, archive, "cat /greeting") == "as built\n"


def test_a_file_on_the_node_is_read_again_when_it_is_replaced(cluster, client, sif):
    path = shutil.copy(sif, cluster.folder / "shared.sif")
    assert printed(client, f"file://{path}", "cat /greeting") == "from the SIF file\n"

    images.sif_file(path, "rebuilt")

    assert printed(client, f"file://{path}", "cat /greeting") == "rebuilt\n"
    assert "No such file" in ended(client, submit(client, f"file://{path}.old", "true")).diagnostics


def test_it_is_killed_at_its_memory_limit(client, archive):
    printed(client, archive, "true")
    greedy = ["awk", 'BEGIN { s = "x"; for (i = 0; i < 29; i++) s = s s; system("sleep 600") }']

    container = ended(client, submit(client, archive, greedy, memory_mb=128))

    assert container.exit_status == ExitStatus.KILLED_EXCEEDED_PMEM
    assert container.start_time


def test_it_outlives_a_restart_of_its_agent(cluster, client, archive):
    application_id = submit(client, archive, f"echo before; {WAIT_FOR_GO}; cat /greeting; exit 3")
    (container,) = running(client, application_id)
    eventually(lambda: output(client, container))

    cluster.agents["node"].kill()
    cluster.agents["node"].start()
    (work_folder(cluster, container) / "go").touch()

    assert ended(client, application_id).exit_status == 3
    assert output(client, container) == "before\nfrom the archive\n"


def test_each_signal_arrives_once_and_the_grace_is_kept(cluster, client, archive):
    traps = f"trap 'echo USR1' USR1; trap 'echo TERM' TERM; echo ready; {WAIT_FOR_GO}; echo saved"
    options = {"signal": "USR1@1h", "time_limit_ms": 3_601_000, "kill_grace_ms": 120_000}
    application_id = submit(client, archive, traps, **options)
    (container,) = running(client, application_id)
    eventually(lambda: "USR1" in output(client, container))

    client.kill_application(application_id)
    eventually(lambda: "TERM" in output(client, container))
    (work_folder(cluster, container) / "go").touch()

    assert b"".join(client.read_output(container.container_id, follow=True)) == b"ready\nUSR1\nTERM\nsaved\n"


@pytest.mark.parametrize(("command", "status"), [(["missing"], 127), (["/greeting"], 126), ("kill -9 $$", 137)])
def test_a_command_that_fails_has_the_usual_status(client, archive, command, status):
    assert ended(client, submit(client, archive, command)).exit_status == status


def test_a_bad_image_fails_the_job_with_the_runtimes_message_and_is_never_run(client, tmp_path):
    (tmp_path / "recipe.sif").write_text("Bootstrap: scratch\n%setup\n  echo ran\n")

    container = ended(client, submit(client, tmp_path / "recipe.sif", "true"))

    assert container.exit_status == 125
    assert "Apptainer says: FATAL" in container.diagnostics
    assert "image format not recognized" in container.diagnostics
    unreachable = ended(client, submit(client, f"docker://127.0.0.1:{free_port()}/tiny", "true"))
    assert "connection refused" in unreachable.diagnostics
    with pytest.raises(InvalidRequestError, match="docker://NAME"):
        submit(client, "python:3.12", "true")


def test_why_says_when_no_node_can_run_images(tmp_path):
    with Processes(tmp_path) as cluster:
        cluster.add_server()
        cluster.add_agent("plain", "--no-images")

        application_id = submit(cluster.client(), "docker://127.0.0.1:1/tiny", "true")

        assert "can run images" in cluster.clew("why", application_id).stdout
        assert cluster.json("node", "status", "plain")["features"] == []
