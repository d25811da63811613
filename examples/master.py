"""An application master that runs a command as several shards, which keep running if the master dies.

    python examples/master.py 4 sh -c 'echo "shard $SHARD"; sleep 60'

That submits this file as the master. Kill the master's process or restart the server meanwhile: no shard starts twice.
"""

import sys
from collections import Counter
from contextlib import suppress

from clew import Client, ConflictError, ContainerReport, ExitStatus, Master, Resource, Submission

SIZE = Resource(memory_mb=256, vcores=1)
TRIES = 3
OUT_OF_MEMORY = ExitStatus.KILLED_EXCEEDED_PMEM


def submit(client: Client, shards: int, command: list[str]) -> str:
    return client.submit_application(
        Submission(
            command=[sys.executable, "shards.py", "--master", str(shards), *command],
            files=[f"{__file__}#shards.py"],
            resource=SIZE,
            name="shards",
            master=True,
            keep_containers=True,
            attempts=5,
        )
    )


def run_master(shards: int, command: list[str]) -> None:
    with Master() as master, Client() as client:
        registration = master.register()
        # Each shard has a key of its own, which its containers' reports carry. So the cluster's record of the
        # application says all that earlier attempts did, and this master needs no state of its own.
        history = {each.container_id: each for each in client.get_containers(registration.application_id)}
        while not (outcome := final_status(shards, list(history.values()))):
            busy = {each.key for each in history.values() if each.exit_status in (None, 0)}
            for key in map(str, range(shards)):
                if key not in busy and not master.pending(key):
                    master.ask(SIZE, key=key)
            master.progress(sum(each.exit_status == 0 for each in history.values()) / shards)
            update = master.poll()
            history |= {each.container_id: each for each in (*update.granted, *update.completed)}
            for container in update.granted:
                # If the grant has just ended, as when its node is lost, the next poll reports that.
                with suppress(ConflictError):
                    master.launch(container, command, env={"SHARD": container.key})
        master.finish(*outcome)


def final_status(shards: int, containers: list[ContainerReport]) -> tuple[str, str] | None:
    """The final status and diagnostics, or None if not yet known. Preemption and lost nodes are not failures."""
    failures = Counter(
        each.key for each in containers if (each.exit_status or 0) > 0 or each.exit_status == OUT_OF_MEMORY
    )
    for shard, count in failures.most_common(1):
        if count >= TRIES:
            return "FAILED", f"Shard {shard} failed {count} times."
    succeeded = {each.key for each in containers if each.exit_status == 0}
    return ("SUCCEEDED", "") if succeeded >= set(map(str, range(shards))) else None


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if sys.argv[1] == "--master":
        run_master(int(sys.argv[2]), sys.argv[3:])
    else:
        with Client() as own:
            print(application_id := submit(own, int(sys.argv[1]), sys.argv[2:]), flush=True)
            report = own.wait_for_application(application_id)
        sys.exit(0 if report.final_status == "SUCCEEDED" else report.diagnostics)
