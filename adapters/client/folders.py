"""Packs a folder as a tar archive, so that it can be shipped as one file."""

import hashlib
import stat
import tarfile
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO

from clew.adapters.client.ignore_rules import IGNORE_FILE, IgnoreRules
from clew.core.errors import InvalidRequestError

_SELDOM_MEANT = (".git", ".env")


def pack(folder: Path, out: IO[bytes], require_size: Callable[[int], None], exclude: Sequence[str] = ()) -> str:
    """Write the archive, and return a hash of everything in it except the files' dates.

    The hash identifies a retry, which may come after the same files were checked out or generated again. `require_size`
    is called with the size that the archive is about to reach, and raises if that is too large.
    """
    contents = hashlib.sha256()
    top, doubtful = folder.resolve(), list[str]()
    for pattern in exclude:
        _require_relative_to(folder, pattern)
    entries = list(_walk(top, ".", IgnoreRules.above(top, exclude), doubtful))
    if doubtful:
        _warn(folder, doubtful)
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for path, name in entries:
            if not (member := _describe(archive, path, name)):
                continue
            require_size(out.tell() + member.size)
            contents.update(ascii((name, member.type, member.mode & stat.S_IXUSR, member.linkname)).encode())
            if member.isfile():
                with path.open("rb") as file:
                    contents.update(hashlib.file_digest(file, "sha256").digest())
                    file.seek(0)
                    archive.addfile(member, file)
            else:
                archive.addfile(member)
    require_size(out.tell())
    return contents.hexdigest()


def _require_relative_to(folder: Path, pattern: str) -> None:
    """A shell completes a path from the current directory. As a pattern, it would silently exclude nothing."""
    prefix = f"{folder.as_posix()}/"
    if pattern.startswith(prefix) and not (folder / prefix.lstrip("/")).exists():
        raise InvalidRequestError(
            f"--exclude: the pattern {pattern[:80]!r} matches nothing, because it is relative to the shipped folder. "
            f"Write {pattern[len(prefix) - 1 :][:80]!r}."
        )


def _walk(path: Path, name: str, rules: IgnoreRules, doubtful: list[str]) -> Iterator[tuple[Path, str]]:
    """Adds to `doubtful` the names of what is seldom meant to be shipped, unless a rule asks for it."""
    yield path, name
    if _is_folder(path):
        rules = rules.inside(path)
        for child in sorted(path.iterdir()):
            child_name = f"{name}/{child.name}".removeprefix("./")
            excluded = rules.verdict(child, _is_folder(child))
            if excluded is None and child.name in _SELDOM_MEANT:
                doubtful.append(child_name)
            if not (child.name == "__pycache__" if excluded is None else excluded):
                yield from _walk(child, child_name, rules, doubtful)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _warn(folder: Path, names: list[str]) -> None:
    import logging

    shown = " and ".join(names) if len(names) <= 2 else f"{names[0]}, {names[1]} and {len(names) - 2:,} others"
    options = " ".join(f"--exclude {each}" for each in sorted({name.rpartition("/")[2] for name in names}))
    logging.getLogger("clew").warning(
        "Warning: %s holds %s, which will be shipped, and may be large or secret. To prevent it, use %s or a %s file.",
        *(folder, shown, options, IGNORE_FILE),
    )


def _describe(archive: tarfile.TarFile, path: Path, name: str) -> tarfile.TarInfo | None:
    """The archive entry for a path, or None for a socket, which tar leaves out."""
    member: tarfile.TarInfo | None = archive.gettarinfo(path, name)
    if member is None:
        return None
    if member.isdev():
        raise InvalidRequestError(f"{path} is a pipe or a device. Ship a folder without it.")
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    # The container may change its own copy, even of a folder that is read-only here.
    member.mode |= stat.S_IRWXU if member.isdir() else stat.S_IRUSR | stat.S_IWUSR
    # make compares dates to the nanosecond, which a float cannot hold.
    member.pax_headers = {"mtime": f"{Decimal(path.lstat().st_mtime_ns).scaleb(-9):f}"}
    return member
