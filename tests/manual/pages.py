"""Reads the manual's Markdown: its pages, code blocks, inline code, links and headings."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^(<!-- Not run: .+? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    span: tuple[int, int]
    """Where the code is in the page's text."""
    marked_not_run: bool

    @property
    def file_name(self):
        """A block whose first line is a comment such as `# total.py` is a file for the reader to save."""
        named = re.match(r"# (\w+\.\w+)\n", self.code)
        return named and named[1]

    @property
    def runs(self):
        return self.language in ("sh", "console", "python") and not self.marked_not_run and not self.file_name

    @property
    def transcript(self):
        """A `console` block's commands, each with the output that is shown for it."""
        return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.code, re.MULTILINE)

    @property
    def script(self):
        """The shell commands, without prompts or output."""
        return "\n".join(command for command, _ in self.transcript) if self.language == "console" else self.code


class Page:
    def __init__(self, name, text):
        self.name, self.path, self.text = name, ROOT / name, text
        self.blocks = [Block(each[2], each[3], each.span(3), bool(each[1])) for each in _BLOCK.finditer(self.text)]
        self.prose = _BLOCK.sub(lambda block: block[1] or "", self.text)

    def __str__(self):
        return self.name

    @property
    def inline_code(self):
        return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        """The file and the anchor of each link within the project. The anchor may be empty."""
        found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", self.prose)
        return [((self.path.parent / file).resolve() if file else self.path, anchor) for file, anchor in found]

    @property
    def anchors(self):
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def section(self, heading):
        return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", self.prose, re.MULTILINE | re.DOTALL)[1]


_NAMES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
PAGES = {name: Page(name, (ROOT / name).read_text()) for name in _NAMES}
