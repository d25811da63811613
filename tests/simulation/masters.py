"""Runs the real `clew.Master` in a greenlet, so that its blocking calls can wait on the virtual loop."""

from unittest.mock import patch

from greenlet import getcurrent, greenlet

from clew import AttemptNotFoundError, AuthenticationError, ClewError, ConflictError, Master
from clew.adapters.client import master as master_module
from tests.simulation.servers import SimulatedClient


class _GreenletTransport:
    def send(self, request):
        return getcurrent().parent.switch(request)


def _program(master, workers, random):
    """Run `workers` containers to success, asking for one at a time, and check that nothing is reported twice."""
    kept = master.register().containers
    granted, completed, succeeded = set(), set(), 0
    for _ in range(workers - len(kept)):
        master.ask()
    while succeeded < workers:
        update = master.poll()
        for container in update.granted:
            assert container.container_id not in granted, "A grant was reported twice."
            granted.add(container.container_id)
            try:
                master.launch(container, ["task", random.uniform(0.1, 5), 0])
            except ConflictError:
                continue
        for container in update.completed:
            assert container.container_id not in completed, "An end was reported twice."
            completed.add(container.container_id)
            succeeded += container.exit_status == 0
            if container.exit_status:
                master.ask()
    master.finish()


async def run_master(world, token, workers):
    """Returns the master's exit code."""
    with patch.object(master_module, "Transport", lambda *arguments, **options: _GreenletTransport()):
        master = Master()
    # Its polls serve as heartbeats, since the heartbeat thread would run on the real clock.
    master._send_heartbeats = lambda: None
    client, program = SimulatedClient(world, token), greenlet(_program)
    try:
        request = program.switch(master, workers, world.faults.random)
        while not program.dead:
            try:
                reply = await client.send(request)
            except ClewError as error:
                request = program.throw(error)
            else:
                request = program.switch(reply)
    except (AttemptNotFoundError, AuthenticationError):
        return 1
    finally:
        program.throw()
    return 0
