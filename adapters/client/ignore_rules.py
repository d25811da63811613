"""What to leave out of a shipped folder: `--exclude` patterns and `.clewignore` files, in gitignore's syntax."""

import codecs
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from clew.core.errors import InvalidRequestError

IGNORE_FILE = ".clewignore"
_END = "/\0"
"""Added to patterns and to paths. pathspec would otherwise match everything inside a matching folder, which git does
only by not entering it."""
_BEFORE_TRAILING_SPACES = re.compile(r"((?:\\.|[^\\])*?) *", re.DOTALL)
_CHARACTER_CLASS = re.compile(r"\[[^]]*\[:\w+:]")


class _Rule(NamedTuple):
    base: str
    """The folder to which the pattern is relative, with a slash at its end."""
    matches: Callable[[str], object]
    only_folders: bool
    excludes: bool


class IgnoreRules(NamedTuple):
    """The rules for the entries of one folder. As in git, the last match decides, and the command's come last."""

    from_files: tuple[_Rule, ...]
    from_command: tuple[_Rule, ...]

    @classmethod
    def above(cls, folder: Path, exclude: Iterable[str]) -> "IgnoreRules":
        """The patterns, and the ignore files from the current directory down to the parent of a resolved folder."""
        rules = cls((), tuple(rule for each in exclude if (rule := _rule(each, folder, "--exclude"))))
        try:
            start = Path.cwd()
        except FileNotFoundError:
            return rules
        for parent in reversed(folder.parents):
            if parent.is_relative_to(start):
                rules = rules.inside(parent)
        return rules

    def inside(self, folder: Path) -> "IgnoreRules":
        """These rules, and those of the folder's own ignore file."""
        file = folder / IGNORE_FILE
        if not file.is_file():
            return self
        content = file.read_bytes().removeprefix(codecs.BOM_UTF8)
        if b"\0" in content:
            raise InvalidRequestError(f"{file} is not UTF-8 text. It may be UTF-16. Save it as UTF-8.")
        # Decoded as the names of files are, so that the two match in any locale.
        lines = map(os.fsdecode, content.splitlines())
        rules = (_rule(line, folder, f"{file}, line {number}") for number, line in enumerate(lines, 1))
        return self._replace(from_files=(*self.from_files, *filter(None, rules)))

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """Whether the path is excluded. None if no rule matches it."""
        text = path.as_posix() + _END
        for rule in reversed(self.from_files + self.from_command):
            if (is_folder or not rule.only_folders) and rule.matches(text.removeprefix(rule.base)):
                return rule.excludes
        return None


def _rule(line: str, folder: Path, source: str) -> _Rule | None:
    """None for a blank line or a comment."""
    from pathspec import GitIgnoreSpec

    def refuse(problem: str) -> InvalidRequestError:
        return InvalidRequestError(f"{source}: the pattern {line[:80]!r} {problem}")

    if line.startswith("#"):
        return None
    if not (trimmed := _BEFORE_TRAILING_SPACES.fullmatch(line)):
        raise refuse("ends with a backslash. Separate folders with /.")
    if _CHARACTER_CLASS.search(line):
        raise refuse("has a named character class, which is not supported. Write a range, such as [0-9].")
    pattern = trimmed[1].removeprefix("!")
    glob = pattern.removesuffix("/")
    if not glob:
        return None
    if glob.startswith("./"):
        raise refuse("can match nothing. To match only at the top of the folder, start it with / and not ./")
    glob = f"/{glob.removeprefix('/')}" if "/" in glob else f"**/{glob}"
    try:
        spec = GitIgnoreSpec.from_lines([(f"{glob}/*" if glob.endswith("/**") else glob) + _END])
    except (ValueError, re.error):
        raise refuse("is not valid in gitignore's syntax.") from None
    base = folder.as_posix().removesuffix("/") + "/"
    return _Rule(base, spec.match_file, pattern.endswith("/"), not line.startswith("!"))
