"""A real schema registry for tests: Apicurio, which serves Confluent's API and keeps its schemas in memory.

`python -m tools.registry` runs one until it is interrupted, and `--fetch` only downloads it.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.broker import NO_BROKER_EXIT, interruptible, wait_for_exit
from tools.hadoop import QUICK_START, FetchError, cached, run
from tools.jar_cluster import TIMEOUT_SECONDS, free_ports

VERSION = "2.3.1.Final"


class StartError(Exception):
    """The registry could not be started."""


def runner_jar() -> Path:
    def fetch(folder: Path) -> None:
        artifact = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        run("mvn", "-B", "-q", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")
        (download,) = folder.glob("*.tar.gz")
        with tarfile.open(download) as archive:
            archive.extractall(folder, filter="data")
        download.unlink()

    return cached(f"apicurio-{VERSION}", fetch) / f"apicurio-registry-app-{VERSION}-runner.jar"


@contextmanager
def registry(port: int | None = None) -> Iterator[str]:
    """Yield the URL of a new, empty registry on 127.0.0.1."""
    jar, port = runner_jar(), port or next(free_ports())
    with tempfile.TemporaryDirectory(prefix="clew-registry-") as home:
        log = Path(home, "registry.log")
        settings = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}", f"-Djava.io.tmpdir={home}"]
        command = ["java", "-Xmx384m", *QUICK_START, *settings, "-jar", str(jar)]
        with log.open("wb") as sink:
            process = subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while "Listening on" not in (output := log.read_text(errors="replace")):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise StartError(f"The schema registry did not start on port {port}:\n{output[-3000:]}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/apis/ccompat/v6"
        finally:
            process.kill()
            process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.registry", description="Run a schema registry on 127.0.0.1.")
    parser.add_argument("--port", type=int, default=8081, help="0 picks a free one (default: 8081)")
    parser.add_argument("--owner", type=int, metavar="PID", help="stop when this process ends")
    parser.add_argument("--fetch", action="store_true", help="download the registry, and do not run it")
    options = parser.parse_args()
    if not (shutil.which("java") and shutil.which("mvn")):
        print(
            "No schema registry can be run here. Install Maven and Java 17 or newer, "
            "or set CLEW_TEST_REGISTRY to the URL of a registry.",
            file=sys.stderr,
        )
        return NO_BROKER_EXIT
    try:
        if options.fetch:
            print(runner_jar())
            return 0
        with interruptible(), registry(options.port) as url:
            print(url, flush=True)
            print(f"The registry is ready. Use --registry {url}, and stop it with Ctrl-C.", file=sys.stderr)
            wait_for_exit(options.owner)
    except (FetchError, StartError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
