"""Numbers and names in place of ids, and the commands that act on several applications."""

import json
import subprocess

import pytest

from clew import Client, LocalCluster, Submission
from tests.processes import CLEW, clean_env, run_clew


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        yield cluster


class User:
    def __init__(self, cluster, name, home):
        token = cluster.client().create_token(user=name).token
        self.client = Client(cluster.url, token=token)
        self.env = clean_env(CLEW_HOME=str(home), CLEW_SERVER=cluster.url, CLEW_TOKEN=token)

    def clew(self, *words, check=True):
        return run_clew(*map(str, words), env=self.env, check=check)

    def stuck(self, **options):
        return self.client.submit_application(Submission(command=["true"], labels=["absent"], **options))

    def exits(self, code, **options):
        return self.client.submit_application(Submission(command=["sh", "-c", f"exit {code}"], **options))

    def states(self, *apps):
        return [self.client.get_application_report(app).state for app in apps]

    def start_killing(self, *options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*CLEW, "app", "kill", *options], env=self.env, text=True, **pipes)


@pytest.fixture
def ann(cluster, tmp_path):
    user = User(cluster, "ann", tmp_path)
    with user.client:
        yield user


def test_a_name_or_a_number_works_live_in_the_past_and_from_the_log(cluster, ann):
    first = ann.stuck(name="train")
    then = ann.client.get_cluster_metrics().position
    second = ann.stuck(name="train")

    refused = ann.clew("app", "kill", "train", check=False)

    assert refused.returncode == 1 and first in refused.stderr and second in refused.stderr
    assert ann.states(first, second) == ["ACCEPTED", "ACCEPTED"]
    assert json.loads(ann.clew("why", "train", "--at", then, "--json").stdout)["application_id"] == first
    assert json.loads(ann.clew("audit", second.number, "--log", cluster.log_url, "--json").stdout)["subject"] == second
    assert second in ann.clew("events", "--subject", second.number).stdout


def test_wait_reports_each_application_and_exits_as_the_first_that_failed(ann):
    good, bad, worse, stuck = ann.exits(0), ann.exits(3, name="bad"), ann.exits(4), ann.stuck()

    done = ann.clew("app", "wait", good, "bad", worse.number, check=False)
    late = ann.clew("app", "wait", stuck, good, "--timeout", "0.2s", check=False)

    assert (done.returncode, done.stdout) == (3, f"{good} SUCCEEDED\n{bad} FAILED\n{worse} FAILED\n")
    assert (late.returncode, late.stdout) == (1, f"{good} SUCCEEDED\n")
    assert late.stderr == f"{stuck} is still ACCEPTED after 0.2s.\n"


def test_kill_by_filter_kills_exactly_what_was_confirmed(cluster, ann):
    mine, other_tag = ann.stuck(tags=["sweep"]), ann.stuck(tags=["keep"])
    not_mine = cluster.client().submit_application(Submission(command=["true"], labels=["absent"], tags=["sweep"]))

    with ann.start_killing("--tag", "sweep") as killing:
        question = "Kill 1 application?"
        assert killing.stderr.read(len(question)) == question
        later = ann.stuck(tags=["sweep"])
        listed, _ = killing.communicate("y\n", timeout=60)

    assert killing.returncode == 0 and mine in listed and not_mine not in listed
    assert ann.states(mine, other_tag, not_mine, later) == ["KILLED", "ACCEPTED", "ACCEPTED", "ACCEPTED"]


def test_kill_by_filter_needs_an_answer_or_yes(ann):
    app, longer_name = ann.stuck(name="old"), ann.stuck(name="older")

    with ann.start_killing("--name", "old") as killing:
        _, said = killing.communicate("", timeout=60)
    assert killing.returncode == 1 and "add --yes" in said and ann.states(app) == ["ACCEPTED"]

    ann.clew("app", "kill", "--name", "old", "--yes")
    assert ann.states(app, longer_name) == ["KILLED", "ACCEPTED"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Either name"),
        (["1", "--waiting"], "Either name"),
        (["--tag", ""], "A filter is empty"),
        (["--search", ""], "A filter is empty"),
        (["--since", "1s ago"], "every live application"),
    ],
)
def test_kill_refuses_what_would_match_more_than_was_meant(ann, words, message):
    app = ann.stuck()

    assert message in ann.clew("app", "kill", "--yes", *words, check=False).stderr
    assert ann.states(app) == ["ACCEPTED"]
