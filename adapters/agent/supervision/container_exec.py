"""The steps of the supervisor's child before exec: join cgroups, change user, unpack files and run the command."""

import errno
import os
import pwd
import signal
import warnings  # noqa: F401  (os.execvpe loads it, when the container's user may be unable to read Python's files.)
from typing import IO, NoReturn

import msgspec

from . import cache_entries
from .archive_copies import provide
from .container_cgroups import ContainerCgroups
from .images import command_in_image
from .messages import (
    COULD_NOT_START,
    DISK_ERRORS,
    NOT_EXECUTABLE,
    NOT_FOUND,
    CachedFile,
    ContainerPaths,
    ExitInfo,
    LaunchSpec,
    StartError,
    exit_info,
    monotonic_ms,
)
from .output_copy import copy_output_to
from .processes import MARK_VARIABLE
from .remote_resources import fetch_remote_resources
from .yarn_resources import lend_archives

EXECUTING = b"!"
"""Just before exec, the child sends the supervisor this byte and its clock. If it fails, it sends an `ExitInfo`."""
CLOCK_BYTES = 8


def start_failure(error: Exception, action: str, node_fault: bool = False) -> ExitInfo:
    """The exit for a failed step. Pass `node_fault` if the step used nothing that the submitter chose.

    A full disk is never the node's fault, since any job may have filled it.
    """
    if isinstance(error, StartError):
        return error.exit
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return exit_info("DISKS_FAILED", f"Could not {action}, because the node's disk failed: {error.strerror}.")
    return exit_info(COULD_NOT_START, f"Could not {action}: {error}.", node_fault and isinstance(error, OSError))


def other_account(user: str | None) -> pwd.struct_passwd | None:
    """The account to change to, unless it is the agent's own."""
    if user is None:
        return None
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise StartError(
            COULD_NOT_START,
            f'This node has no account "{user}" to run the container as. '
            "Create it, or start the agent with --run-as and an account that exists.",
            node_fault=True,
        ) from None
    return account if account.pw_uid != os.geteuid() else None


def exec_container(
    spec: LaunchSpec, account: pwd.struct_passwd | None, cgroups: ContainerCgroups, exec_pipe: int
) -> NoReturn:
    """Runs in the child. It drops the agent's privileges before it acts on anything that the submitter chose."""
    node_fault = True
    try:
        os.setsid()
        for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        env = dict(spec.inherited_env)
        if account:
            env.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
        if any(each.download for each in spec.resources):
            _fetch_in_child(spec, account, env, exec_pipe)
        cgroups.join()
        for entry in spec.cache_entries():
            cache_entries.create(entry, account)
        # From here on a failure can come from the submission, such as a tiny memory limit or very many files.
        node_fault = False
        blobs = [open(file.blob, "rb") for file in spec.files]  # noqa: SIM115  (Closed by exec.)
        image_blob = open(spec.image.blob, "rb") if spec.image and spec.image.blob else None  # noqa: SIM115
        if account:
            change_account(account)
        work = ContainerPaths(spec.root).work
        _enter(work, "Give the agent a --work-dir that the container's user can reach.", node_fault=True)
        for index, (file, blob) in enumerate(zip(spec.files, blobs, strict=True)):
            _localize(file, blob, work, spec.loan(index))
        env |= lend_archives(spec)
        if spec.chdir:
            _enter(spec.chdir, "Give --chdir a directory that this user can enter on every node.")
        command, env = spec.command, env | spec.env
        if spec.image:
            command, env = command_in_image(spec, spec.image, image_blob, env)
        if spec.output:
            _copy_output(spec.output, spec.mark)
        os.write(exec_pipe, EXECUTING + monotonic_ms().to_bytes(CLOCK_BYTES))
        _execute(command, env)
    except Exception as error:
        os.write(exec_pipe, msgspec.msgpack.encode(start_failure(error, "start the container", node_fault)))
    finally:
        os._exit(COULD_NOT_START)


def _fetch_in_child(spec: LaunchSpec, account: pwd.struct_passwd | None, env: dict[str, str], exec_pipe: int) -> None:
    """As in YARN, this is outside the container's limits, since Hadoop's client may need more memory than it has."""
    for entry in filter(None, (each.download for each in spec.resources)):
        cache_entries.create(entry, account)
    if (child := os.fork()) == 0:
        try:
            if account:
                change_account(account)
            fetch_remote_resources(spec, env)
            os._exit(0)
        except Exception as error:
            os.write(exec_pipe, msgspec.msgpack.encode(start_failure(error, "fetch the local resources")))
        finally:
            os._exit(COULD_NOT_START)
    if os.waitpid(child, 0)[1]:
        os._exit(COULD_NOT_START)


def change_account(account: pwd.struct_passwd) -> None:
    try:
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    except OSError as error:
        reason = f'The agent could not change to the account "{account.pw_name}": {error.strerror}.'
        raise StartError(COULD_NOT_START, reason, node_fault=error.errno in (errno.EPERM, errno.EINVAL)) from None


def _enter(directory: str, advice: str, node_fault: bool = False) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        reason = f'Could not enter "{directory}": {error.strerror}. {advice}'
        raise StartError(COULD_NOT_START, reason, node_fault) from None


def _copy_output(path: str, mark: str) -> None:
    try:
        copy_output_to(path, {MARK_VARIABLE: mark})
    except OSError as error:
        advice = "Give --output a path that this user can write on every node."
        raise StartError(COULD_NOT_START, f'Could not write to "{path}": {error.strerror or error}. {advice}') from None


def _localize(file: CachedFile, blob: IO[bytes], work: str, loan: str) -> None:
    try:
        provide(file, blob, work, loan)
    except Exception as error:  # Each decompressor has errors of its own.
        action = "unpack the archive" if file.unpack else "write the file"
        failed = start_failure(error, f'{action} "{file.name}"')
        raise StartError(failed.status, failed.diagnostics) from None


def _execute(command: tuple[str, ...], env: dict[str, str]) -> NoReturn:
    program = command[0]
    try:
        os.execvpe(program, command, env)
    except OSError as error:
        raise _explain(program, env, error) from None


def _explain(program: str, env: dict[str, str], error: OSError) -> StartError:
    search = os.get_exec_path(env)
    candidates = [program] if "/" in program else [os.path.join(directory, program) for directory in search]
    if not any(map(os.path.exists, candidates)):
        where = "" if "/" in program else f" in PATH ({os.pathsep.join(search)})"
        advice = f'Write it as "./{program}".' if os.path.isfile(program) else "Install it there, or ship it."
        return StartError(NOT_FOUND, f'The program "{program}" was not found on the node{where}. {advice}')
    if error.errno == errno.ENOENT:
        return StartError(
            NOT_FOUND,
            f'The interpreter that "{program}" names was not found on the node. '
            "Check its #! line, and that its lines do not end in CRLF.",
        )
    advice = {
        errno.EACCES: " It must be a file with execute permission (chmod +x).",
        errno.ENOEXEC: " A script needs a first line such as #!/bin/sh.",
    }.get(error.errno or 0, "")
    return StartError(NOT_EXECUTABLE, f'The program "{program}" cannot be executed: {error.strerror}.{advice}')
