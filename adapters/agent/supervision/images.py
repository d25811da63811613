"""Run a container's command in an image, through Apptainer. This runs in the supervisor's child, as the job's user.

An image is unpacked once into the node's cache, as what Apptainer calls a sandbox. A sandbox needs neither FUSE nor a
setuid helper, and Apptainer mounts it read-only.
"""

import os
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from .cache_entries import cached, current_build, discard, remove
from .messages import COULD_NOT_START, ContainerPaths, ImageSpec, LaunchSpec, StartError
from .processes import read_stat

_ROOT_FILE_SYSTEM, _VERSION = "rootfs", "version"
_LOGIN_VARIABLES = ("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD")
# Apptainer sets the variables that it is given with a shell of its own, which stops at any of these.
_READ_ONLY_VARIABLES = ("UID", "EUID", "GID")


def command_in_image(
    spec: LaunchSpec, image: ImageSpec, blob: IO[bytes] | None, env: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Fetch the image if the cache lacks it, and return the command line and the environment to execute.

    `blob` is the image's file, if it was shipped. `env` is what the command would get without an image.
    """
    sandbox = _sandbox(image, blob, spec.env)
    directory = os.getcwd()
    options = ["--no-eval", "--cwd", directory]
    for path in dict.fromkeys([spec.root, directory, *image.mounts]):
        options += ["--mount", f"type=bind,{_csv_field(f'source={path}')},{_csv_field(f'destination={path}')}"]
    if "HOME" in spec.env:
        options += ["--no-home", "--home", spec.env["HOME"]]
    if spec.desired.resource.get("gpus"):
        options.append("--nv")
    # Apptainer exits with 255 if it cannot execute the program. A shell gives the usual 126 and 127.
    shell = ("/bin/sh", "-c", 'exec "$@"', "sh") if os.path.lexists(f"{sandbox}/bin/sh") else ()
    own = {name: env[name] for name in ("USER", "LOGNAME", "LANG") if name in env} | spec.env
    # Apptainer passes its own variables on, so it gets none of the agent's network settings.
    runtime_env = {"PATH": image.runtime_env["PATH"], "HOME": env.get("HOME", ContainerPaths(spec.root).work)}
    return exec_command(image.runtime, options, sandbox, (*shell, *spec.command)), _passed_through(own) | runtime_env


def exec_command(runtime: str, options: list[str], sandbox: str, command: tuple[str, ...]) -> tuple[str, ...]:
    # Root would otherwise ask for every capability, which fails on a machine that is itself a container.
    as_root = ["--userns"] if os.geteuid() == 0 else []
    return runtime, "--silent", "--nocolor", "exec", *as_root, *options, sandbox, *command


def inside_image(pids: list[int], runtime_pid: int) -> tuple[set[int], int | None]:
    """Of a container's processes, those that are not Apptainer's own, and which of them runs the command.

    Apptainer stays as the command's parent, and passes signals on. Signalling both would deliver each signal twice.
    """
    runtime = _executable(runtime_pid)
    inside = {pid for pid in pids if _executable(pid) != runtime}
    children = [(stat.started, pid) for pid in inside if (stat := read_stat(pid)) and stat.parent == runtime_pid]
    return inside, min(children)[1] if children else None


def _executable(pid: int) -> str | int:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/exe")
    return pid


def _passed_through(env: dict[str, str]) -> dict[str, str]:
    """With the prefix, a variable overrides the image's own, and has no effect on Apptainer itself."""
    return {f"APPTAINERENV_{name}" if _can_be_prefixed(name) else name: value for name, value in env.items()}


def _can_be_prefixed(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _READ_ONLY_VARIABLES


def _csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _sandbox(image: ImageSpec, blob: IO[bytes] | None, job_env: dict[str, str]) -> str:
    is_on_node = not blob and not image.location.startswith("//")
    version = _file_version(image.location) if is_on_node else ""
    build = partial(_build, image, blob, job_env, version)
    known = current_build(image.entry, build)
    if Path(known.tree, _VERSION).read_text() != version:
        discard(image.entry, known)
    return f"{cached(image.entry, build)}/{_ROOT_FILE_SYSTEM}"


def _file_version(path: str) -> str:
    """A file on the node, unlike a shipped one, can be replaced under the same name."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise StartError(COULD_NOT_START, f'Could not read the image "{path}" on the node: {error.strerror}.') from None
    return f"{status.st_size} {status.st_mtime_ns}"


def _build(image: ImageSpec, blob: IO[bytes] | None, job_env: dict[str, str], version: str, tree: str) -> None:
    Path(tree, _VERSION).write_text(version)
    scratch = f"{tree}/scratch"
    os.mkdir(scratch)
    # Only the registry's login is taken from the job, so that it cannot change what a later job gets.
    env = image.runtime_env | {name: job_env[name] for name in _LOGIN_VARIABLES if name in job_env}
    env |= {"TMPDIR": scratch, "APPTAINER_TMPDIR": scratch, "APPTAINER_DISABLE_CACHE": "true"}
    location = image.location
    if blob:
        # The user cannot open the agent's copy by its path.
        location = f"{scratch}/{os.path.basename(image.location)}"
        blob.seek(0)
        with open(location, "wb") as copy:
            shutil.copyfileobj(blob, copy)
    if image.transport == "sif":
        # `build` would take a file that is no image for a definition file, and run it.
        _call(image, env, "inspect", location)
    source = location if image.transport == "sif" else f"{image.transport}:{location}"
    _call(image, env, "build", "--sandbox", "--fix-perms", f"{tree}/{_ROOT_FILE_SYSTEM}", source)
    remove(scratch)


def _call(image: ImageSpec, env: dict[str, str], *arguments: str) -> None:
    command = [image.runtime, "--silent", "--nocolor", *arguments]
    done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace")
    if done.returncode:
        message = done.stderr.strip() or f"It exited with {done.returncode}."
        reason = f"Could not get the image {image.transport}:{image.location}. Apptainer says: {message}"
        raise StartError(COULD_NOT_START, reason)
