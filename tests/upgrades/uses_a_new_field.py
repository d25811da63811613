"""Run by test_schema_changes.py, in a copy of the source in which format level 3 gives `Launch` the field `umask`.

It prints the value of that field in each submission of a log that has been through every level.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import clew
from clew.adapters.api_contract.requests import Submit
from clew.adapters.client.transport import Transport
from clew.adapters.producer import requests
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.commands.upgrades import RaiseFormatLevel
from clew.core.nodes.commands import RegisterNode
from tests.adapters.export_import.logs import export, restore, save, stored
from tests.core.world import World
from tools.fixture_log import FOLDER

folder = Path(sys.argv[1])
plain, masked = Launch(("work",)), Launch(("work",), umask=0o027)

world = World(format_level=1)
world.add_node()
for level in (2, 3):
    world.run(launch=plain).finish()
    with pytest.raises(clew.UpgradeRequiredError, match=r"umask needs format level 3.*`clew upgrade`"):
        world.run(launch=masked)
    world.do(RaiseFormatLevel(level))
job = world.run(launch=masked)
assert not job.containers, "the node's agent does not know the new field"
offer = replace(world.agents["node1"].offer, version="0.3.0")
world.do(RegisterNode(offer))
assert job.containers
job.finish()
url = save(world, folder / "events.db")

for suffix in ("avro", "jsonl"):
    export(url, folder / f"backup.{suffix}")
    restore(folder / f"backup.{suffix}", f"sqlite:///{folder}/{suffix}.db")
    assert stored(f"sqlite:///{folder}/{suffix}.db")[: len(world.log)] == world.log
export(url, folder / "tables.parquet")

for launch, level in (plain, 1), (masked, 3):
    request = requests.SubmitRequest(request_id="one", spec=ApplicationSpec(launch=launch))
    assert requests.version_for(request).level == level
    assert requests.decode(requests.encode(request)) == request

with clew.LocalCluster(nodes=0, format_level=2) as cluster, pytest.raises(clew.UpgradeRequiredError, match="umask"):
    Transport(cluster.url, token=cluster.token).send(Submit(ApplicationSpec(launch=masked)))

with clew.replay(f"sqlite:///{shutil.copy(FOLDER / '0.1.0' / 'events.db', folder / 'released.db')}") as log:
    assert log.verify().ok
with clew.replay(url) as log:
    assert log.verify(every_decision=True).ok
    print(json.dumps([event.spec["launch"]["umask"] for event in log.events(types="ApplicationSubmitted")]))
