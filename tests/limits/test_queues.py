"""The limits in docs/operating/queue-files.md, through `clew queue apply` and the client."""

import pytest

import clew
from clew import LocalCluster, Submission
from clew.adapters.queue_files.load import load_queue_file
from tests.limits.checks import MIB, output_of, refused
from tests.processes import Processes, clean_env, run_clew

TEAM = """
[queues.division{division}.team-number-{n}]
weight = 2
min = {{ memory = "1G", vcores = 1 }}
max = {{ memory = "50%", vcores = "50%" }}
user_max = {{ memory = "64G", vcores = 16 }}
submit = {{ users = ["first.member.{n}", "second.member.{n}"], groups = ["team-number-{n}"] }}
administer = {{ users = ["team.leader.{n}"], groups = ["operations"] }}
"""


def plain_queues(count):
    """The root counts as one."""
    return "".join(f"[queues.q{n}]\n" for n in range(count - 1))


def teams(count):
    """With the root and ten divisions, so many queues. 5,000 are too large for one event."""
    return "".join(TEAM.format(division=n % 10, n=n) for n in range(count - 11))


def acl(count, letter="u"):
    return f"{{ users = {[f'{n:04}'.ljust(128, letter) for n in range(count)]} }}"


FILE_LIMITS = {
    "queues": (5_000, "5,000", plain_queues),
    "levels": (16, "16", lambda n: f"[queues.{'.'.join(['q' * 128] * n)}]"),
    "a name": (128, "128", lambda n: f"[queues.{'q' * n}]"),
    "placement rules": (1_000, "1,000", lambda n: '[[placement]]\nqueue = "a"\n' * n + "[queues.a]"),
    "names in an ACL": (1_000, "1,000", lambda n: f"[queues.a]\nsubmit = {acl(n)}"),
    "the file": (16 * MIB, "16 MiB", lambda n: "[queues.b]\n#".ljust(n, "x")),
}


@pytest.mark.parametrize("name", FILE_LIMITS)
def test_a_queue_file(client, tmp_path, name):
    limit, naming, text = FILE_LIMITS[name]
    file = tmp_path / "queues.toml"

    file.write_text(text(limit))
    client.configure_queues(file)
    assert client.get_queue_config() == load_queue_file(file).config
    file.write_text(text(limit + 1))
    with refused(client, naming):
        client.configure_queues(file)


def test_the_settings_of_one_queue_must_fit_in_an_event(client, tmp_path):
    file = tmp_path / "queues.toml"

    def configure(wide_names):
        """Four full ACLs take 508 KiB, and each wide name in the fifth takes half a KiB more."""
        plan = f"submit = {acl(1000)}\nview = {acl(1000)}\nadminister = {acl(1000)}"
        fifth = acl(wide_names, "\N{BALL OF YARN}")
        file.write_text(
            f"[queues.a]\nsubmit = {acl(1000)}\nadminister = {fifth}\n[queues.a.reservable]\n{plan}", "utf-8"
        )
        client.configure_queues(file)

    configure(528)
    assert client.get_queue_config() == load_queue_file(file).config
    with refused(client, "786,432"):
        configure(529)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(lambda: teams(5_000), id="5,000 queues", marks=pytest.mark.slow),
        pytest.param(
            lambda: teams(20) + "".join(f"[queues.q{n}]\nsubmit = {acl(1000)}\n" for n in range(8)), id="long ACLs"
        ),
    ],
)
def test_a_configuration_too_large_for_one_event_is_applied_whole_and_outlives_a_restart(log_url, tmp_path, text):
    file = tmp_path / "queues.toml"
    file.write_text(text())
    config, leaf = load_queue_file(file).config, "root.division8.team-number-8"
    with LocalCluster(log=log_url, home=tmp_path / "home") as cluster:
        client = cluster.client()
        before = client.get_cluster_metrics().position

        run_clew("queue", "apply", file, env=clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token))

        assert output_of(client, Submission(command=["echo", "ran"], queue=leaf)) == "ran\n"
        first = next(client.events(before, types=["QueueConfigPart", "QueuesConfigured"]))
        assert first.type == "QueueConfigPart"
        assert len(client.at(first.position).get_all_queues()) == 1
        assert "added" in client.audit(leaf).lines[0].sentence

    with LocalCluster(0, log=log_url, home=tmp_path / "home") as cluster:
        assert cluster.client().get_queue_config() == config
        assert cluster.client().verify().ok


@pytest.mark.slow
def test_a_file_of_16_mib_of_settings_seeds_a_cluster_and_can_be_changed(log_url, tmp_path):
    file, queues = tmp_path / "queues.toml", (f"[queues.q{n}]\nsubmit = {acl(25)}\n" for n in range(4_999))
    file.write_text("".join(queues))
    assert 15.5 * MIB < file.stat().st_size <= 16 * MIB
    with Processes(tmp_path, log_url) as cluster:
        cluster.add_server("--queues", file)
        assert cluster.client().get_queue_config() == load_queue_file(file).config

        file.write_text(file.read_text() + "weight = 3\n")
        assert "q4998" in cluster.clew("queue", "apply", file).stdout
        assert cluster.client().get_queue_info("q4998").weight == 3


@pytest.mark.slow
def test_at_format_level_1_a_configuration_must_fit_in_one_event(tmp_path):
    file = tmp_path / "queues.toml"
    with LocalCluster(0, format_level=1) as cluster:
        client = cluster.client()

        file.write_text(plain_queues(5_000))
        client.configure_queues(file)
        assert len(client.get_queue_config().queues) == 5_000
        file.write_text(teams(5_000))
        with refused(client, "too large", clew.ClewError):
            client.configure_queues(file)
