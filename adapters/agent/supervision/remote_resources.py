"""Fetch a YARN container's local resources from HDFS, or any other file system of Hadoop's, into the node's cache.

This runs as the container's user. The node's own `hadoop fs` does the reading, with the container's credentials and
none of its environment. Each run of it starts a JVM, so all that is missing from the cache is fetched together.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from base64 import b64decode
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from .cache_entries import cached, is_built
from .messages import COULD_NOT_START, CacheEntry, ContainerPaths, LaunchSpec, StartError, YarnResource
from .yarn_launch import CREDENTIALS_VARIABLE, FETCHED_FOLDER, TOKENS_PREFIX

_GLOB_CHARACTERS = re.compile(r"[][{}*?\\]")
_CONTENT = "content"


def fetch_remote_resources(spec: LaunchSpec, node_env: dict[str, str]) -> None:
    """Leave a link to each in `FETCHED_FOLDER`, from where it is copied or unpacked like any local file."""
    work = ContainerPaths(spec.root).work
    wanted = {each.download: each for each in spec.resources if each.download}
    batch = hashlib.sha256("".join(entry.path for entry in wanted).encode()).hexdigest()[:16]
    os.mkdir(links := f"{work}/{FETCHED_FOLDER}")
    with (
        tempfile.NamedTemporaryFile(prefix=f"{TOKENS_PREFIX}{os.urandom(16).hex()}", dir=work) as credentials,
        open(f"{next(iter(wanted)).path}/lock-{batch}", "wb") as lock,
    ):
        credentials.write(b64decode(spec.env.get(CREDENTIALS_VARIABLE, "")))
        credentials.flush()
        identity = {
            "HADOOP_TOKEN_FILE_LOCATION": credentials.name,
            "HADOOP_USER_NAME": spec.env.get("CLEW_APPLICATION_USER", ""),
        }
        client = _HadoopClient(node_env | identity, links)
        if not all(map(is_built, wanted)):
            # A job's containers often start together. Of those that list the same resources, one fetches for all.
            fcntl.flock(lock, fcntl.LOCK_EX)
            client.download([each for entry, each in wanted.items() if not is_built(entry)])
        trees: dict[CacheEntry, str] = {
            entry: cached(entry, partial(client.move, each)) for entry, each in wanted.items()
        }
    for number, each in enumerate(spec.resources):
        if each.download:
            os.symlink(f"{trees[each.download]}/{_CONTENT}", f"{links}/{number}")


class _HadoopClient:
    def __init__(self, env: dict[str, str], scratch: str) -> None:
        self._env, self._scratch = env, scratch
        self._downloaded: dict[YarnResource, str] = {}

    def download(self, resources: Sequence[YarnResource]) -> None:
        """Timestamps are checked afterwards, which also catches a file that was replaced while it was read."""
        by_name = defaultdict(list)
        for each in resources:
            by_name[_file_name(each)].append(each)
        # Files arrive under their own names, so those that share a name are fetched in separate runs.
        for turn in zip_longest(*by_name.values()):
            folder, batch = tempfile.mkdtemp(prefix="get", dir=self._scratch), list(filter(None, turn))
            self._run(["-get", *map(_pattern, batch), "."], folder)
            self._downloaded |= {each: f"{folder}/{_file_name(each)}" for each in batch}
        if dated := [each for each in resources if each.timestamp]:
            output = self._run(["-stat", "%Y", *map(_pattern, dated)], self._scratch)
            for each, found in zip(dated, map(int, re.findall(rb"(?m)^\d+$", output)), strict=True):
                if found != each.timestamp:
                    raise StartError(
                        COULD_NOT_START,
                        f"The local resource {each.source} has changed since it was submitted: its timestamp is "
                        f"{found}, and not {each.timestamp}. Submit it again, with its present timestamp.",
                    )
                os.utime(self._downloaded[each], ns=(found * 10**6, found * 10**6))

    def move(self, resource: YarnResource, tree: str) -> None:
        if resource not in self._downloaded:  # Its copy in the cache was damaged.
            self.download([resource])
        os.rename(self._downloaded.pop(resource), f"{tree}/{_CONTENT}")

    def _run(self, arguments: list[str], folder: str) -> bytes:
        own_bin = [f"{self._env['HADOOP_HOME']}/bin"] if "HADOOP_HOME" in self._env else []
        program = shutil.which("hadoop", path=os.pathsep.join([*own_bin, *os.get_exec_path(self._env)]))
        if program is None:
            raise StartError(
                COULD_NOT_START,
                "This node has no Hadoop client with which to fetch the local resources. "
                "Start its agent with HADOOP_HOME set, or with `hadoop` on its PATH.",
                node_fault=True,
            )
        done = subprocess.run([program, "fs", *arguments], cwd=folder, env=self._env, capture_output=True)
        if done.returncode:
            problem = done.stderr.decode(errors="replace").strip()
            raise StartError(COULD_NOT_START, f"`hadoop fs {arguments[0]}` could not read a local resource. {problem}")
        return done.stdout


def _file_name(resource: YarnResource) -> str:
    return resource.source.rpartition("/")[2]


def _pattern(resource: YarnResource) -> str:
    """`hadoop fs` reads every path as a pattern."""
    return _GLOB_CHARACTERS.sub(r"\\\g<0>", resource.source)
