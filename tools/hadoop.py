"""Hadoop's jars and Spark, fetched once into the user's cache, for the tests that run YARN's own clients.

`python -m tools.hadoop` fetches them ahead of time.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

HADOOP_VERSION = "3.5.0"
SPARK_VERSION = "4.3.0"
CLIENT = (
    f"org.apache.hadoop:hadoop-client-api:{HADOOP_VERSION}",
    f"org.apache.hadoop:hadoop-client-runtime:{HADOOP_VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
    "org.slf4j:jcl-over-slf4j:1.7.36",
)
CACHE = platformdirs.user_cache_path("clew-tools")
# A short-lived program gains more from a quick start than from the optimising compiler.
QUICK_START = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class FetchError(Exception):
    """Something could not be downloaded or compiled."""


def can_run() -> bool:
    return all(shutil.which(program) for program in ("java", "javac", "mvn"))


def class_path(artifacts: Sequence[str] = CLIENT) -> str:
    """The class path for these Maven `GROUP:ARTIFACT:VERSION` names, and everything that they depend on."""
    pom = _pom(artifacts)

    def fetch(folder: Path) -> None:
        (folder / "pom.xml").write_text(pom)
        run("mvn", "-B", "-q", "-f", folder / "pom.xml", "dependency:copy-dependencies", "-DoutputDirectory=.")

    return f"{cached(f'jars-{_digest(pom.encode())}', fetch)}/*"


def compiled(sources: Sequence[Path], jars: str) -> Path:
    """The folder of classes that some Java files compile to."""
    digest = _digest(b"\0".join([jars.encode(), *(source.read_bytes() for source in sources)]))
    return cached(f"classes-{digest}", lambda folder: run("javac", "-proc:none", "-cp", jars, "-d", folder, *sources))


def spark_home() -> Path:
    return cached(f"spark-{SPARK_VERSION}", lambda folder: pip_install(folder, f"pyspark=={SPARK_VERSION}")) / "pyspark"


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Build a folder once, atomically. Other processes wait while one builds it."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                unfinished = Path(scratch, name)
                unfinished.mkdir()
                build(unfinished)
                unfinished.rename(folder)
    return folder


def jar(artifact: str) -> Path:
    """One jar, without what it depends on. Its name may go on with `:jar:CLASSIFIER`."""

    def fetch(folder: Path) -> None:
        run("mvn", "-B", "-q", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")

    return next(cached(f"jar-{_digest(artifact.encode())}", fetch).glob("*.jar"))


def pip_install(folder: Path, *requirements: str) -> None:
    options = ["--quiet", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check"]
    run(sys.executable, "-m", "pip", "install", *options, "--target", folder, *requirements)


def _pom(artifacts: Sequence[str]) -> str:
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(f"<dependency>{coordinates.format(*name.split(':'))}</dependency>" for name in artifacts)
    own = coordinates.format("clew", "jars", 1)
    return f"<project><modelVersion>4.0.0</modelVersion>{own}<dependencies>{dependencies}</dependencies></project>"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def run(*command: str | os.PathLike[str]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise FetchError(f"{' '.join(map(str, command))} failed:\n{done.stdout.decode(errors='replace')[-3000:]}")


if __name__ == "__main__":
    print(class_path())
    print(spark_home())
