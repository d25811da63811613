"""Real traces give the figures that were worked out from them by other means. See data/traces/SOURCES.md."""

import gzip
import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

import clew
from clew.adapters.simulation.node_specs import parse_nodes
from clew.adapters.simulation.what_if import what_if
from clew.adapters.simulation.workload import RecordedWorkload
from clew.adapters.traces.formats import parse_zone
from clew.adapters.traces.importing import import_trace
from tests.adapters.export_import.logs import verified_state
from tests.adapters.traces.samples import imported, trace_of
from tests.processes import clean_env, run_clew
from tests.shared_data import shared_path

pytestmark = pytest.mark.vectors


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "home"))


class Known(NamedTuple):
    file: str
    jobs: tuple
    """Usable, skipped, and their users."""
    core_seconds: int
    top_users: list
    instant: str
    then: tuple
    """Running jobs, their cores, and waiting jobs."""
    week: int
    queues: dict


KTH = Known(
    "KTH-SP2-1996-2.1-cln.swf.gz",
    (28_475, 1, 214),
    2_016_591_520,
    [("6", 178_069_464), ("3", 152_636_174), ("14", 129_068_927)],
    "1997-03-16T02:40:31Z",
    (13, 96, 17),
    45_428_054,
    {"default": 2_016_591_520},
)
NASA = Known(
    "NASA-iPSC-1993-3.1-cln.swf.gz",
    (18_239, 0, 69),
    474_238_015,
    [("4", 171_530_396), ("2", 74_716_779), ("7", 53_331_874)],
    "1993-11-16T14:06:43Z",
    (4, 70, 0),
    46_845_492,
    {"default": 474_238_015},
)
CERIT = Known(
    "CERIT-SC-2013-extended.swf.gz",
    (17_898, 2, 75),
    9_647_254_226,
    [("62", 1_231_433_384), ("836", 945_327_551), ("239", 867_375_063)],
    "2013-02-04T17:46:40Z",
    (184, 1_405, 112),
    683_058_088,
    {"q_1w": 4_988_019_948, "q_1d": 1_474_804_384, "q_2w": 1_393_018_246, "q_2d": 736_074_291, "q_4d": 648_116_559}
    | {"q_2w_plus": 249_099_364, "q_2h": 107_902_778, "q_4h": 30_795_796, "priority_long": 16_513_582}
    | {"backfill": 2_909_170, "ops": 108},
)


def slowly(known):
    return pytest.param(known, marks=pytest.mark.slow)


@pytest.mark.parametrize("known", [NASA, slowly(KTH), slowly(CERIT)], ids=lambda known: known.file)
def test_a_workload_gives_its_usage_and_its_past(known, tmp_path):
    url, instant = f"sqlite:///{tmp_path}/events.db", datetime.fromisoformat(known.instant)

    done = import_trace(trace_of(shared_path(f"data/traces/swf/{known.file}")), url)

    with clew.replay(url) as whole, clew.replay(url, at=known.instant) as past:
        users = [(each.key, each.vcore_seconds) for each in whole.get_usage("user")]
        queues = {each.key.removeprefix("root."): each.vcore_seconds for each in whole.get_usage("queue")}
        week = whole.get_usage("user", since=instant, until=instant + timedelta(days=7))
        then = past.get_cluster_metrics()
    assert (done.jobs, done.skipped, len(users)) == known.jobs
    assert (sum(seconds for _, seconds in users), users[:3]) == (known.core_seconds, known.top_users)
    assert (then.applications["RUNNING"], then.used.vcores, then.applications["ACCEPTED"]) == known.then
    assert (sum(each.vcore_seconds for each in week), queues) == (known.week, known.queues)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("known", "nodes"), [(KTH, "100x1core"), (CERIT, "20x80cores,48x12cores")], ids=["KTH", "CERIT"]
)
def test_a_simulation_keeps_the_jobs_and_their_core_seconds_in_a_log_that_verifies(known, nodes, tmp_path):
    url, file = f"sqlite:///{tmp_path}/events.db", shared_path(f"data/traces/swf/{known.file}")

    result = what_if(RecordedWorkload(trace_of(file)), nodes=parse_nodes([nodes]), url=url)

    assert (result.jobs, result.skipped, result.vcore_seconds) == (*known.jobs[:2], known.core_seconds)
    waits = result.recorded.wait_seconds
    # CERIT-SC's median is 370 with its two unusable jobs, which are not counted here.
    assert (waits.median, waits.max) == ((300, 980_040) if known is KTH else (370.5, 3_650_805))
    with clew.replay(url) as simulated:
        assert [(each.key, each.vcore_seconds) for each in simulated.get_usage("user")[:3]] == known.top_users
        assert not simulated.verify().problems


MANAGERS = {
    "2.6.5": ("UTC", 12, {"COMPLETED": 65, "RELEASED": 4}, {"FAILED": 12}, 304_252, 975_204, 577.9),
    "2.8.5": (
        "America/Los_Angeles",
        *(6, {"COMPLETED": 14, "RELEASED": 52, "KILLED": 6}, {"FAILED": 4, "SUCCEEDED": 2}, 205_567, 785_425, 527.0),
    ),
}


def manager_log(version):
    return shared_path(f"data/traces/yarn-rm/rm-hadoop-{version}.log.gz")


@pytest.mark.parametrize("version", MANAGERS)
def test_a_resource_managers_log_gives_its_counts_and_resource_seconds(version, tmp_path):
    zone, count, endings, statuses, lifetimes, memory, vcores = MANAGERS[version]
    url, told = f"sqlite:///{tmp_path}/events.db", f"sqlite:///{tmp_path}/told.db"

    done = json.loads(run_clew("import", manager_log(version), "--log", url, "--json", env=clean_env()).stdout)
    import_trace(trace_of(manager_log(version), zone=parse_zone(zone)), told)

    with clew.replay(url) as past, clew.replay(told) as same:
        apps = past.get_applications()
        attempts = [each for app in apps for each in past.get_application_attempts(app.application_id)]
        containers = [each for attempt in attempts for each in past.get_containers(attempt.attempt_id)]
        (usage,) = past.get_usage("user")
        assert apps == same.get_applications()
        assert not past.verify(every_decision=True).problems
    assert (done["jobs"], done["skipped"], done["oddities"]) == (count, 0, [])
    assert [each.state for each in [*apps, *attempts]] == ["FINISHED"] * 2 * count
    assert Counter(app.final_status for app in apps) == statuses
    assert Counter(each.diagnostics.split()[-1].rstrip(".") for each in containers) == endings
    assert sum(app.finish_time - app.start_time for app in apps) == lifetimes
    assert (round(usage.memory_mb_seconds), round(usage.vcore_seconds, 1)) == (memory, vcores)


@pytest.mark.parametrize("seed", [*range(6), *(slowly(seed) for seed in range(6, 200))])
def test_any_part_of_a_resource_managers_log_is_a_lawful_history(seed, tmp_path):
    """Logs are rotated, and filtered with grep."""
    chance = random.Random(seed)
    lines = gzip.decompress(manager_log(chance.choice(list(MANAGERS))).read_bytes()).splitlines(keepends=True)
    start, kept = chance.randrange(len(lines) - 600), chance.choice([1, 0.9, 0.5])
    part = b"".join(line for line in lines[start : start + 600] if chance.random() < kept)

    done, url = imported(tmp_path, part, UTC)

    assert verified_state(url).position == done.events
