"""A real S3 server for tests: SeaweedFS on 127.0.0.1, with one bucket and one account.

`python -m tools.seaweedfs` runs one until it is interrupted, and prints the variables that reach it.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tools.broker import NO_BROKER_EXIT, interruptible, wait_for_exit
from tools.jar_cluster import TIMEOUT_SECONDS, free_ports

BUCKET = "clew"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
MISSING = (
    "SeaweedFS is missing. Put `weed` on PATH, or run: micromamba create -p .cache/seaweedfs conda-forge::seaweedfs"
)
_PORT_OPTIONS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def program() -> str | None:
    return shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".cache/seaweedfs/bin")


def environment(endpoint: str) -> dict[str, str]:
    """The variables with which boto3 uses this endpoint, and asks no other host for anything."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class SeaweedFs:
    """After `stop`, `start` brings it back with the same ports and data."""

    def __init__(self, home: Path) -> None:
        self._home, self._ports = home, dict(zip(_PORT_OPTIONS, free_ports(), strict=False))
        self._process: subprocess.Popen[bytes] | None = None
        self.endpoint = f"http://127.0.0.1:{self._ports['-s3.port']}"
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        account = {"name": "clew", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (home / "s3.json").write_text(json.dumps({"identities": [account]}))

    def start(self) -> None:
        if self._process:
            return
        command = [
            *(program() or "weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-master.electionTimeout=500ms"),
            *("-master.raftHashicorp", "-volume.max=32", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
            *("-s3", "-s3.ip.bind=127.0.0.1", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *(f"{option}={port}" for option, port in self._ports.items()),
        ]
        log = self._home / "weed.log"
        with log.open("ab") as sink:
            self._process = subprocess.Popen(
                command, cwd=self._home, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self._takes_writes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            for port in self._ports.values():  # It has no option that moves these.
                for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket.unlink(missing_ok=True)

    def _takes_writes(self) -> bool:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=5),
        )
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
            return True
        return False


@contextmanager
def seaweedfs() -> Iterator[SeaweedFs]:
    with tempfile.TemporaryDirectory(prefix="clew-seaweedfs-") as home:
        server = SeaweedFs(Path(home))
        try:
            server.start()
            yield server
        finally:
            server.stop()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.seaweedfs", description="Run an S3 server on 127.0.0.1.")
    parser.add_argument("--port", type=int, choices=[0], help="every port is a free one")
    parser.add_argument("--owner", type=int, metavar="PID", help="stop when this process ends")
    options = parser.parse_args()
    if not program():
        print(MISSING, file=sys.stderr)
        return NO_BROKER_EXIT
    with interruptible(), seaweedfs() as server:
        print(server.endpoint, flush=True)
        variables = " ".join(f"{name}={value}" for name, value in environment(server.endpoint).items())
        print(f"It is ready. Use --store s3://{BUCKET}, after: export {variables}", file=sys.stderr)
        wait_for_exit(options.owner)
    return 0


if __name__ == "__main__":
    sys.exit(main())
