"""The manual's examples work, and print what it shows. `make manual` rewrites output that has changed."""

import shutil

import pytest

from tests.manual.pages import PAGES, Page
from tests.manual.terminal import comparable, follow
from tests.shared_data import unavailable

ON_KAFKA = PAGES["docs/building/producers.md"]
ON_SQLITE = [page for page in PAGES.values() if page is not ON_KAFKA and any(block.runs for block in page.blocks)]


def check(page, folder, log_url=None):
    for program in ("curl", "jq"):
        if any(f"{program} " in block.code for block in page.blocks) and not shutil.which(program):
            unavailable(f"{program} is not installed.")
    for block, transcript in follow(page, folder, log_url):
        assert comparable(transcript) == comparable(block.code)


@pytest.mark.parametrize("page", ON_SQLITE, ids=str)
def test_the_examples_work(page, tmp_path):
    check(page, tmp_path)


@pytest.mark.kafka
def test_the_examples_for_producers_work(tmp_path, kafka_url):
    check(ON_KAFKA, tmp_path, kafka_url)


@pytest.mark.parametrize(
    "example",
    ["```sh\nfalse\ntrue\n```", "```python\nraise SystemExit(1)\n```", "```console\n$ echo 2 GiB\n1 GiB\n```"],
    ids=["sh", "python", "console"],
)
def test_a_wrong_example_is_noticed(example, tmp_path):
    with pytest.raises(AssertionError, match=r"This example failed|2 GiB"):
        check(Page("wrong.md", example), tmp_path)
