"""`make manual`: runs the pages that show output, and rewrites that output where it has changed."""

import sys
import tempfile
from pathlib import Path

from tests.manual.pages import PAGES
from tests.manual.terminal import comparable, follow


def refresh(page):
    with tempfile.TemporaryDirectory() as folder:
        transcripts = follow(page, Path(folder))
    if all(comparable(block.code) == comparable(transcript) for block, transcript in transcripts):
        return
    # Every block is replaced, so that the page shows the ids and times of one run.
    text = page.text
    for block, transcript in reversed(transcripts):
        start, end = block.span
        text = text[:start] + transcript + text[end:]
    page.path.write_text(text)
    print(f"Rewrote the output in {page}.")


for name in sys.argv[1:] or PAGES:
    if any(block.runs and block.language == "console" for block in PAGES[name].blocks):
        refresh(PAGES[name])
