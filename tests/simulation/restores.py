"""Restores the log from an older backup, while the agents and their containers keep running."""

import asyncio

from clew import Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.history.replica import Replica
from clew.core.commands.restores import restore
from clew.core.errors import DamagedLogError
from clew.core.nodes.commands import ResumeNode
from clew.core.values.cluster_ids import successor_id
from tests.simulation.servers import SimulatedClient

SHARE_OF_RUNS = 0.1


async def restore_from_backup(world):
    """Returns the ids of all the applications that were submitted before the restore."""
    log, random, servers = world.log, world.random, world.servers.values()
    backup = random.choice(log.commits)
    endless = Submission(command=["task", 10**6, 0], tasks=3, queue="a").spec()
    lost = await SimulatedClient(world, world.admin_token).send(Submit(endless, request_id="endless"))
    # Its tasks start, and every server records that it has seen them.
    await asyncio.sleep(30)
    for host in servers:
        host.process.alive = False
    await asyncio.sleep(1)
    now = random.choice(list(servers)).now()

    log.truncate_to(backup)
    for host in servers:
        await _require_refusal(host)
    replica = Replica()
    replica.feed(log.values)
    recorder = Recorder(log.fence(), replica.cluster, replica.chain)
    restore(recorder.engine, successor_id(replica.cluster.id, random.randbytes(3)), now, "admin")
    recorder.finish()

    world.faults.counts["restore"] += 1
    for host in servers:
        host.start()
    # The backup may be from the middle of a drain, whose end is then lost.
    for name in [node.name for node in replica.cluster.nodes.values() if node.drained]:
        await SimulatedClient(world, world.admin_token).send(ResumeNode(name))
    return {lost, *world.acknowledged.values()}


async def _require_refusal(host):
    try:
        await asyncio.wait_for(host.assemble().run(), 10)
    except DamagedLogError:
        return
    except TimeoutError:
        raise AssertionError(f"{host.url} served a log that is shorter than it has seen.") from None
