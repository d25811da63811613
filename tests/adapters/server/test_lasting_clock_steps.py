"""A leader on a virtual clock, which can wait for minutes until a step of its wall clock has lasted."""

import asyncio
from contextlib import ExitStack

import pytest

from clew import Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.server.credentials import token_for
from clew.adapters.server.keys import Keys
from clew.adapters.server.settings import ServerSettings
from clew.core.errors import LogUnavailableError
from clew.core.values.units import HOUR, MINUTE, SECOND
from tests.simulation import log
from tests.simulation.servers import KEY, ServerHost, SimulatedClient
from tests.simulation.world import SimulatedWorld


@pytest.fixture
def run_scenario(tmp_path):
    """Runs a scenario about two servers, of which the first leads."""

    def run(scenario, **settings):
        async def main():
            for name in ("first", "second"):
                world.servers[name] = ServerHost(world, name, ServerSettings(**settings))
                await asyncio.sleep(2)
            client = SimulatedClient(world, token_for(Keys([KEY]), world.log.truth.cluster.id, "owner_admin"))

            async def submit(lifetime_ms):
                spec = Submission(command=["true"], lifetime_ms=lifetime_ms).spec()
                return world.log.truth.cluster.application(await client.send(Submit(spec)))

            await scenario(*world.servers.values(), submit)

        with ExitStack() as closing:
            world = SimulatedWorld(0, tmp_path, closing)
            world.loop.run(main())

    return run


def test_a_lasting_step_forward_is_followed_by_every_server_and_uses_up_no_lifetime(run_scenario):
    async def scenario(leader, standby, submit):
        app = await submit(3 * MINUTE)
        leader.skew = standby.skew = HOUR

        await asyncio.sleep(55)
        assert (leader.clock.offset, standby.clock.offset) == (HOUR, HOUR)
        await asyncio.sleep(10)
        assert (leader.clock.offset, standby.clock.offset) == (0, 0)
        await asyncio.sleep(110)
        assert app.live
        await asyncio.sleep(10)
        assert app.state == "KILLED"

    run_scenario(scenario)


def test_a_step_whose_event_is_lost_is_not_made(run_scenario, monkeypatch):
    append, failures = log.Writer.append, []

    def fail_once(writer, records):
        if not failures:
            failures.append(records)
            raise LogUnavailableError("The append failed.")
        append(writer, records)

    async def scenario(leader, standby, submit):
        app = await submit(10 * MINUTE)
        leader.skew = standby.skew = HOUR
        monkeypatch.setattr(log.Writer, "append", fail_once)

        await asyncio.sleep(150)

        assert (len(failures), app.live, leader.clock.offset) == (1, True, 0)

    run_scenario(scenario)


def test_at_format_level_1_a_lasting_step_waits_for_the_work_that_it_would_end(run_scenario, caplog):
    async def scenario(leader, standby, submit):
        brief, lasting = await submit(150 * SECOND), await submit(2 * HOUR)
        leader.skew = standby.skew = HOUR

        await asyncio.sleep(145)
        assert (brief.live, leader.clock.offset) == (True, HOUR)
        assert "a step would end live work" in caplog.text
        await asyncio.sleep(45)
        assert (brief.state, lasting.live, leader.clock.offset, standby.clock.offset) == ("KILLED", True, 0, 0)

    run_scenario(scenario, format_level=1)


def test_sleep_is_elapsed_time(run_scenario):
    async def scenario(leader, standby, submit):
        brief, lasting = await submit(HOUR), await submit(3 * HOUR)

        leader.process.paused = standby.process.paused = True
        await asyncio.sleep(2 * 3600)
        leader.process.resume()
        await asyncio.sleep(2)

        assert (brief.state, lasting.live, leader.clock.offset) == ("KILLED", True, 0)

    run_scenario(scenario)


def test_a_lasting_step_back_is_followed_once_no_work_is_live_and_the_clock_has_passed_the_log(run_scenario):
    async def scenario(leader, standby, submit):
        app = await submit(2 * MINUTE)
        leader.skew = standby.skew = -30 * SECOND

        await asyncio.sleep(119)
        assert app.live
        assert leader.clock.offset == pytest.approx(-29.4 * SECOND, abs=100)
        await asyncio.sleep(3)
        assert app.state == "KILLED"
        await asyncio.sleep(35)
        assert (leader.clock.offset, standby.clock.offset) == (0, 0)
        later = await submit(5 * SECOND)
        await asyncio.sleep(6)
        assert later.state == "KILLED"

    run_scenario(scenario)


def test_a_step_that_is_undone_while_the_server_starts_is_ignored(run_scenario):
    async def scenario(leader, standby, submit):
        app = await submit(HOUR)
        leader.process.alive = standby.process.alive = False

        leader.skew = 2 * HOUR
        leader.start()
        leader.skew = 0
        await asyncio.sleep(5)

        assert (bool(leader.server.leader), app.live, leader.clock.offset) == (True, True, 0)

    run_scenario(scenario)


def test_stopping_for_as_long_as_the_log_is_ahead_brings_the_time_back(run_scenario):
    async def scenario(leader, standby, submit):
        await submit(HOUR)
        for server in (leader, standby):
            server.skew, server.process.alive = -10 * MINUTE, False

        await asyncio.sleep(601)
        leader.start()
        await asyncio.sleep(5)

        assert (bool(leader.server.leader), leader.clock.offset) == (True, 0)

    run_scenario(scenario)


def test_a_forged_time_is_ignored(run_scenario, monkeypatch):
    async def scenario(leader, standby, submit):
        signature = leader.server.signed_time().partition(" ")[2]
        for forged in (f"{leader.now() + HOUR} {signature}", "é", "None"):
            monkeypatch.setattr(leader.server, "signed_time", lambda forged=forged: forged)
            await asyncio.sleep(1)
            assert standby.clock.offset == 0

    run_scenario(scenario)
