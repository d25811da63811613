"""No command fails over the encoding of its output, and what programs read stays exact."""

import csv
import json
import subprocess

import pytest

from clew import LocalCluster, Submission
from clew.adapters.cli.output import show_json
from tests.processes import CLEW, clean_env


@pytest.fixture(scope="module")
def clew(tmp_path_factory):
    queues = tmp_path_factory.mktemp("encodings") / "queues.toml"
    queues.write_text('[queues."漢"]\n', encoding="utf-8")
    with LocalCluster(queues=queues) as cluster:
        client = cluster.client()
        for name in ("漢", "café", "plain"):
            app = client.submit_application(Submission(command=["echo", "漢"], name=name, queue="漢"))
            client.wait_for_application(app, timeout=60)

        def run(*arguments, encoding="latin-1", status=0):
            env = clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token, PYTHONIOENCODING=encoding)
            words = [{"APP": app, "FILE": queues}.get(word, word) for word in arguments]
            done = subprocess.run([*CLEW, *words], env=env, capture_output=True, timeout=150)
            assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done.stderr
            return done.stderr if status else done.stdout

        yield run


def test_a_listing_is_whole_and_aligned_with_a_substitute_for_what_cannot_be_shown(clew):
    heading, *rows = clew("app", "list", "--all").decode("latin-1").splitlines()

    start, queue = heading.index("NAME"), heading.index("QUEUE")
    assert {row[start:].split()[0] for row in rows} == {"\\u6f22", "café", "plain"}
    assert {row[queue:].split()[0] for row in rows} == {"root.\\u6f22"}


@pytest.mark.parametrize("command", ["app status APP", "audit APP", "events", "queue check FILE"])
def test_every_kind_of_text_has_the_substitute(clew, command):
    assert b"\\u6f22" in clew(*command.split(), encoding="ascii")


def test_json_csv_and_a_jobs_output_are_exact_in_any_locale(clew):
    assert {app["name"] for app in json.loads(clew("app", "list", "--all", "--json"))} == {"漢", "café", "plain"}
    assert [row[0] for row in csv.reader(clew("usage", "--by", "queue", "--csv").decode().splitlines())] == [
        "key",
        "root.漢",
    ]
    assert clew("app", "logs", "APP") == "漢\n".encode()


def test_an_argument_that_is_not_text_is_refused(clew):
    assert b"caf\\udce9" in clew("run", "--", "echo", b"caf\xe9", status=1)


def test_json_escapes_a_file_name_that_is_not_utf8(capsysbinary):
    show_json({"result": ["caf\udce9", "漢"]})

    assert json.loads(capsysbinary.readouterr().out) == {"result": ["caf\udce9", "漢"]}
