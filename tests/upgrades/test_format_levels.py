"""The logged format level chooses the schemas, and an administrator raises it."""

import json
import random
import tomllib

import duckdb
import fastavro
import httpx
import pytest

import clew
from clew import AccessDeniedError, ConflictError, LocalCluster, Submission, UpgradeRequiredError
from clew.adapters.avro.event_codec import formats
from clew.adapters.avro.registry import KINDS, PREFIX_BYTES, in_use_at, prefix_of, versions_in
from clew.core.commands.upgrades import RaiseFormatLevel
from clew.core.containers.events import ContainerFinished
from clew.core.formats.versions import FORMAT_LEVEL, VERSION, level_of
from clew.core.nodes.protocol import ContainerStatus
from tests.adapters.export_import.logs import export, restore, save, stored
from tests.core.checks import check_replays
from tests.core.moves import WEIGHTS, Moves
from tests.core.world import ALICE, World
from tests.processes import clean_env, eventually, run_clew
from tests.released import ROOT


def finish_with_cpu_time(world, cpu_ms):
    container = world.run().container
    world.wait("10s")
    status = ContainerStatus(container_id=container.container_id, started=True, exit_status=0, cpu_ms=cpu_ms)
    world.agents[container.assigned_node].report(status)
    return world.container(container)


@pytest.fixture
def mixed():
    """A log that began at level 1, with one measured container on each side of its upgrade."""
    world = World(format_level=1)
    world.add_node()
    finish_with_cpu_time(world, 100)
    world.do(RaiseFormatLevel())
    finish_with_cpu_time(world, 200)
    return world


def test_a_measurement_that_the_level_cannot_hold_is_left_out_of_the_state_as_of_the_log(mixed):
    first, second = mixed.events(ContainerFinished)

    assert (first.cpu_ms, second.cpu_ms) == (None, 200)
    assert [mixed.cluster.container(each.container_id).cpu_ms for each in (first, second)] == [None, 200]
    check_replays(mixed)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_is_written_in_the_schemas_of_its_level_and_replays(seed):
    chance, world = random.Random(seed), World(format_level=1)
    moves, ends = Moves(world, chance), {}
    for level in range(1, FORMAT_LEVEL + 1):
        world.do(RaiseFormatLevel(level))
        for name in ["add_node"] * 2 + chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=150):
            moves.make(name)
        ends[level] = len(world.log)

    for level, end in ends.items():
        allowed = {each.prefix for each in in_use_at(versions_in("events").values(), level).values()}
        assert {value[:PREFIX_BYTES] for value in world.log[ends.get(level - 1, 0) : end]} <= allowed
    check_replays(world)


def test_only_an_administrator_raises_the_level_and_only_upwards_and_once():
    world = World(format_level=1)

    with pytest.raises(AccessDeniedError):
        world.do(RaiseFormatLevel(), ALICE)
    with pytest.raises(UpgradeRequiredError, match=f"knows format levels up to {FORMAT_LEVEL}"):
        world.do(RaiseFormatLevel(FORMAT_LEVEL + 1))
    assert world.do(RaiseFormatLevel()) == FORMAT_LEVEL
    position = world.cluster.position
    assert (world.do(RaiseFormatLevel()), world.cluster.position) == (FORMAT_LEVEL, position)
    with pytest.raises(ConflictError, match="cannot be lowered"):
        world.do(RaiseFormatLevel(1))


@pytest.mark.parametrize("suffix", ["avro", "jsonl"])
def test_an_export_of_mixed_levels_imports_to_the_same_bytes(mixed, tmp_path, suffix):
    export(save(mixed, tmp_path / "old.db"), tmp_path / f"backup.{suffix}")

    restore(tmp_path / f"backup.{suffix}", f"sqlite:///{tmp_path}/new.db")

    assert stored(f"sqlite:///{tmp_path}/new.db")[: len(mixed.log)] == mixed.log


def test_other_tools_read_both_versions_from_every_kind_of_export(mixed, tmp_path):
    url = save(mixed, tmp_path / "events.db")
    for suffix in ("avro", "jsonl", "parquet"):
        export(url, tmp_path / f"log.{suffix}")

    with (tmp_path / "log.avro").open("rb") as file:
        records = [each for each in fastavro.reader(file, return_record_name=True) if "ContainerFinished" in each[0]]
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    table = tmp_path / "log.parquet" / "containers.parquet"

    names = ["clew.ContainerFinished", "clew.v2.ContainerFinished"]
    assert [(name, fields.get("cpu_ms")) for name, fields in records] == list(zip(names, [None, 200], strict=True))
    assert [line.get("cpu_ms") for line in lines if line["type"] == "ContainerFinished"] == [None, 200]
    assert duckdb.sql(f"SELECT cpu_ms FROM '{table}' ORDER BY start_time").fetchall() == [(None,), (200,)]


def test_a_json_export_from_a_newer_release_says_to_upgrade(mixed, tmp_path):
    path = tmp_path / "backup.jsonl"
    export(save(mixed, tmp_path / "old.db"), path)
    known = formats()[mixed.log[mixed.events(ContainerFinished)[1].position - 1][:PREFIX_BYTES]].prefix[2:].hex()
    path.write_text(path.read_text().replace(known, "0" * 16))

    with pytest.raises(clew.InvalidRequestError, match=r"this version of ContainerFinished.*upgrade Clew"):
        restore(path, f"sqlite:///{tmp_path}/new.db")


@pytest.mark.parametrize(
    ("version", "level"), [(None, 1), ("0.1.0", 1), ("0.1.9", 1), ("0.2.0", 2), ("0.2.1.dev3", 2), ("0.10.0", 2)]
)
def test_a_release_knows_the_levels_up_to_its_own(version, level):
    assert level_of(version) == level


def test_the_package_has_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    assert project["version"] == clew.__version__ == VERSION


def test_clew_upgrade_asks_first_and_the_log_then_holds_versions_and_cpu_time(tmp_path):
    with LocalCluster(format_level=1) as cluster:
        client = cluster.client()
        env = clean_env(CLEW_HOME=str(tmp_path), CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token)

        def cpu_ms_of_a_job():
            app = client.submit_application(Submission(command=["true"]))
            client.wait_for_application(app, 60)
            return client.get_containers(app)[0].cpu_ms

        def logged_version():
            return client.at(client.get_cluster_metrics().position).get_node_report("node1").version

        for answer in ("n\n", ""):
            assert run_clew("upgrade", env=env, input=answer, check=False).returncode == 1
        assert "Format level 1" in " ".join(run_clew("status", env=env).stdout.split())
        assert (cpu_ms_of_a_job(), logged_version(), client.get_node_report("node1").version) == (None, None, VERSION)

        assert f"is at format level {FORMAT_LEVEL}" in run_clew("upgrade", "--yes", env=env).stderr

        assert cpu_ms_of_a_job() is not None
        assert eventually(logged_version) == VERSION
        assert VERSION in run_clew("node", "list", env=env).stdout
        assert "already" in run_clew("upgrade", env=env).stderr


def test_anyone_can_look_up_every_schema_by_its_fingerprint():
    with LocalCluster(nodes=0) as cluster, httpx.Client(base_url=f"{cluster.url}/v1/schemas") as http:
        for version in (each for kind in KINDS for each in versions_in(kind).values()):
            assert prefix_of(http.get(version.fingerprint.upper()).json()) == version.prefix
        unknown = http.get("0" * 16)

    assert unknown.status_code == 404 and "16 hexadecimal digits" in unknown.json()["message"]


def test_a_server_refuses_a_request_that_needs_a_later_level_or_names_no_real_version():
    with LocalCluster(nodes=0) as cluster:
        url, headers = f"{cluster.url}/v1/cluster", {"Authorization": f"Bearer {cluster.token}"}
        later = httpx.get(url, params={"needs_level": FORMAT_LEVEL + 1}, headers=headers)
        garbled = httpx.get(url, headers=headers | {"Clew-Version": "<b>"})

    assert (later.status_code, later.json()["error"]) == (409, "UpgradeRequiredError")
    assert (garbled.status_code, garbled.headers["Clew-Version"]) == (400, VERSION)
