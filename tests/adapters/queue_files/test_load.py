"""What holds for a queue file in any format."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clew.adapters.queue_files.load import MAX_FILE_MB, load_queue_file
from clew.core.errors import QueueFileError
from clew.core.queues.config import SharingConfig
from clew.core.queues.config_diff import describe_changes
from tests.adapters.queue_files.files import capacity, fair

TOML = (Path(__file__).parents[3] / "examples/queues.toml").read_text()
FAIR = fair("""<queue name="équipe"><weight>2</weight><maxResources>50%</maxResources>
<queue name="a"><schedulingPolicy>fifo</schedulingPolicy><minResources>1024 mb, 2 vcores</minResources></queue></queue>
<queuePlacementPolicy><rule name="specified" create="false"/><rule name="default"/></queuePlacementPolicy>""")
CAPACITY = capacity(
    {
        "root.queues": "équipe,b",
        "root.équipe.capacity": "3w",
        "root.b.capacity": "1w",
        "root.b.maximum-capacity": "[memory=4Gi,vcores=2]",
        "root.b.user-limit-factor": 2,
        "root.b.state": "STOPPED",
        "queue-mappings": "u:ann:b",
    }
)
each_format = pytest.mark.parametrize("text", [TOML, FAIR, CAPACITY], ids=["toml", "fair", "capacity"])


@each_format
def test_a_file_saved_on_windows_loads_the_same(load, text):
    assert load(text.replace("\n", "\r\n").encode("utf-8-sig")) == load(text)


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1"])
def test_xml_may_declare_another_encoding(load, encoding):
    assert load(f'<?xml version="1.0" encoding="{encoding}"?>{FAIR}'.encode(encoding)) == load(FAIR)


@pytest.mark.parametrize(
    ("text", "plain", "typed"),
    [
        (TOML, '"fifo"', '" FIFO "'),
        (TOML, '"64G"', '"64 gib"'),
        (TOML, '"40%"', '"40.0 %"'),
        (FAIR, "fifo", "\n  FIFO\n"),
        (FAIR, "1024 mb, 2 vcores", "2VCores,1024MB"),
        (FAIR, '"false"', '"False"'),
        (CAPACITY, "STOPPED", " stopped "),
        (CAPACITY, "[memory=4Gi,vcores=2]", "[ memory = 4096, vcores = 2 ]"),
        (CAPACITY, "équipe,b", "\n  équipe,\n  b,\n"),
        (CAPACITY, "</name>", "\n  </name>"),
    ],
    ids=lambda text: text[:12],
)
def test_spacing_and_letter_case_in_values_do_not_matter(load, text, plain, typed):
    assert plain in text
    assert load(text.replace(plain, typed)).config == load(text).config


def test_entities_are_never_expanded(refusal, tmp_path):
    other = tmp_path / "weight.txt"
    other.write_text("7")
    body = fair('<queue name="a"><weight>&w;</weight></queue>')

    for definition in ('[<!ENTITY w "7">]', f'[<!ENTITY w SYSTEM "{other.as_uri()}">]', f'SYSTEM "{other.as_uri()}"'):
        assert refusal(f"<!DOCTYPE allocations {definition}>\n{body}").startswith("line 1: XML entities and outside")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "The file is empty."),
        ("<queues/>", "line 1: the top element is <queues>."),
        (fair("<queue>"), "line 3: the XML is malformed: mismatched tag."),
        (fair("<a>" * 100), "line 2: elements are nested more than 64 deep."),
        (fair('<xi:include href="more.xml"/>'), "line 2: <xi:include> is not followed."),
        ('<?xml version="1.0" encoding="ebcdic-9"?><a/>', "line 1: the XML cannot be decoded"),
        ("\n[queues.é]".encode("cp1252"), "line 2: this is not UTF-8"),
        ("[queues.a]\nweight =\u00a03", 'column 9). The line is "weight =\\xa03".'),
        ("a = " + "[" * 5000, "too deeply"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_file_that_cannot_be_parsed_is_refused_with_the_cause(refusal, content, message):
    assert message in refusal(content)


def test_a_missing_file_and_a_huge_one_are_refused(refusal, tmp_path):
    with pytest.raises(QueueFileError, match=r"nowhere\.toml: The file cannot be read: No such file"):
        load_queue_file(tmp_path / "nowhere.toml")
    assert "larger than 16 MiB" in refusal(b"#" * (MAX_FILE_MB * 2**20 + 1))


SLIPS = [
    "",
    " ",
    "-1",
    "0",
    "1e99",
    "9" * 30,
    "nan",
    "true",
    "%",
    "[]",
    "{}",
    "*",
    ".",
    "root",
    "a.b",
    "${x}",
    "{user}",
]


@each_format
@settings(max_examples=150, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_slip_of_the_hand_gives_a_traceback(load, text, data):
    pieces = re.split(r"(\w+)", text)
    words = pieces[1::2]
    pieces[2 * data.draw(st.integers(0, len(words) - 1)) + 1] = data.draw(st.sampled_from(SLIPS + words))

    with suppress(QueueFileError):
        config = load("".join(pieces)).config
        assert describe_changes(SharingConfig(), config)
