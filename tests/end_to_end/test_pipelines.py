"""Pipelines and placement, through the commands and real agents."""

from clew import Client, Submission


def submit(cluster, name, *arguments):
    return cluster.clew("run", "--detach", "--name", name, *arguments).stdout.strip()


def test_a_pipeline_runs_with_no_client_and_its_last_job_hears_how_it_went(cluster, client, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 3"
    first = submit(cluster, "first-step", "--", "sh", "-c", wait)
    second = submit(cluster, "second-step", "--after", "first-step", "--", "true")
    report = "printenv CLEW_DEPENDENCIES"
    notice = submit(cluster, "notice", "--after-failure", first, "--after-any", second, "--", "sh", "-c", report)
    assert [reason.code for reason in client.explain(second).reasons] == ["dependency"]
    assert [each.application_id for each in client.get_dependencies(first).dependents] == [second, notice]
    position = client.get_cluster_metrics().position

    (tmp_path / "go").touch()

    assert client.wait_for_application(notice, 60).final_status == "SUCCEEDED"
    assert cluster.clew("app", "logs", notice).stdout == f"{first}=FAILED {second}=KILLED\n"
    assert client.explain(notice).waits[0].code == "dependency"
    assert [each["met"] for each in cluster.json("app", "dependencies", notice)["dependencies"]] == [True, True]
    then = cluster.json("app", "dependencies", notice, "--at", str(position))
    assert [each["met"] for each in then["dependencies"]] == [False, False]


def test_a_gang_is_spread_and_ranked(cluster):
    script = "echo $RANK $NODE_RANK $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_WORLD_SIZE $CLEW_NODE"
    done = cluster.clew("run", "--gang", "--tasks", "3", "--tasks-per-node", "2", "--", "sh", "-c", script)
    ranks, nodes = zip(*(line.rsplit(" ", 1) for line in sorted(done.stdout.splitlines())), strict=True)
    assert ranks == ("0 0 0 2 2", "1 0 1 2 2", "2 1 0 1 2")
    assert nodes[0] == nodes[1] != nodes[2]


def test_a_mistake_in_a_dependency_or_a_node_submits_nothing(cluster, client):
    token = cluster.clew("token", "create", "--user", "nobody").stdout.strip()
    with Client(client.server, token=token) as stranger:
        stranger.submit_application(Submission(name="not-mine", command=["true"]))
    before = client.count_applications()
    for message, option in {
        "There is no application_1_0001 to depend on": ("--after", "application_1_1"),
        "A dependency is empty": ("--after", ""),
        'None of your applications is named "not-mine"': ("--after", "not-mine"),
        "--node is empty": ("--node", ""),
        'Did you mean "two"?': ("--avoid-node", "twoo"),
    }.items():
        refused = cluster.clew("run", *option, "--", "true", check=False)
        assert refused.returncode and message in refused.stderr
    assert client.count_applications() == before
