"""How long `clew simulate` takes over the KTH trace: a year of 28,475 jobs on 100 processors. The target is 30 seconds.

On the recorded machine a job is one container. With --all it is also run on 100 nodes of one core, where a job is a
gang with a container for each processor, and the trace is imported, exported and restored. Times are the CPU time of
the whole command.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.shared_data import SHARED

TRACE = SHARED / "data/traces/swf/KTH-SP2-1996-2.1-cln.swf.gz"
JOBS, CORE_SECONDS = 28_475, 2_016_591_520
TARGET_SECONDS = 30


def measure(what: str, folder: str, *arguments: str | Path) -> None:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "clew", *map(str, arguments), "--json"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"CLEW_HOME": folder}, stdout=subprocess.PIPE, check=True
    )
    after, result = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    verdict = ""
    if arguments[0] == "simulate":
        if (result["jobs"], result["vcore_seconds"]) != (JOBS, CORE_SECONDS):
            sys.exit(f"The simulation lost work: {result['jobs']:,} jobs and {result['vcore_seconds']:,} core-seconds.")
        verdict = f"  target {TARGET_SECONDS} s: {'met' if seconds <= TARGET_SECONDS else 'MISSED'}"
    print(f"{what:38}{result['events']:>10,} events {seconds:6.1f} s{verdict}", flush=True)


def main() -> None:
    if not TRACE.exists():
        sys.exit(f"{TRACE} is missing. It is in the Parallel Workloads Archive; CLEW_SHARED names the data's folder.")
    with tempfile.TemporaryDirectory() as folder:
        measure("simulate", folder, "simulate", TRACE)
        measure("simulate, keeping the log", folder, "simulate", TRACE, "--output", "sqlite:///simulated.db")
        if "--all" in sys.argv:
            measure("simulate on 100 nodes of one core", folder, "simulate", TRACE, "--nodes", "100x1core")
            measure("import the trace", folder, "import", TRACE, "--log", "sqlite:///kth.db")
            for form in ("avro", "jsonl", "parquet"):
                measure(f"export as {form}", folder, "export", f"kth.{form}", "--log", "sqlite:///kth.db")
            measure("import the Avro export", folder, "import", "kth.avro", "--log", "sqlite:///copy.db")


if __name__ == "__main__":
    main()
