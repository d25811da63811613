"""Writes fetched files beneath one folder. Their names come from a node or a store, so they are not trusted."""

import os
import re
import secrets
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from clew.adapters.file_names import from_text
from clew.core.errors import ConflictError, InvalidRequestError

_NOT_A_NAME = re.compile(r"\A\.{0,2}\Z|[/\0]")
# Separators, drives and streams, characters that Windows refuses or drops, and the names of its devices.
_NOT_A_WINDOWS_NAME = re.compile(
    r'[\\:<>"|?*\x00-\x1f]|[. ]\Z|\A(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|\Z)', re.IGNORECASE
)


class TargetFolder:
    """The folder itself may be a link, since the user named it. No link beneath it is followed."""

    def __init__(self, root: Path, *, windows: bool = os.name == "nt") -> None:
        self._root, self._windows = root, windows

    def path_of(self, names: Sequence[str]) -> Path:
        for name in names:
            if _NOT_A_NAME.search(name) or (self._windows and _NOT_A_WINDOWS_NAME.search(name)):
                raise InvalidRequestError(
                    f'"{"/".join(names)}" is not a valid name on this machine. Fetch it alone, to a name of your own.'
                )
        # Windows stores names as UTF-16, so it keeps the escapes of bytes that are not UTF-8.
        return self._root.joinpath(*(names if self._windows else map(from_text, names)))

    def make_folder(self, names: Sequence[str]) -> None:
        self.path_of(names)
        self._root.mkdir(parents=True, exist_ok=True)
        for depth in range(len(names)):
            folder = self.path_of(names[: depth + 1])
            with suppress(FileExistsError):
                folder.mkdir()
            found = folder.lstat()
            # A Windows junction is a link that passes for a folder.
            if not stat.S_ISDIR(found.st_mode) or getattr(found, "st_reparse_tag", None):
                raise ConflictError(f"{folder} is a link or a file, so nothing is written beneath it. Move it away.")

    def write(self, names: Sequence[str], contents: Iterable[bytes], executable: bool) -> None:
        target = self.path_of(names)
        self.make_folder(names[:-1])
        replace_file(target, contents, executable)


def replace_file(target: Path, contents: Iterable[bytes], executable: bool) -> None:
    """The file takes its name only once it is whole. A link of that name is replaced, and not followed."""
    partial = target.with_name(f".clew-{secrets.token_hex(8)}.part")
    mode = 0o777 if executable else 0o666
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            file.writelines(contents)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)
