import pytest

from clew.core.errors import InvalidRequestError
from clew.core.values.units import (
    DAY,
    HOUR,
    format_duration,
    format_progress,
    format_size,
    format_time,
    parse_duration,
    parse_size,
)


def test_sizes_are_binary_and_round_up_to_a_megabyte():
    sizes = {"512M": 512, "2g": 2048, " 1.5 GiB ": 1536, "4Gi": 4096, "1TB": 2**20, "300": 300, "1k": 1, ".1G": 103}

    assert {text: parse_size(text) for text in sizes} == sizes


def test_durations_add_their_parts():
    durations = {"90s": 90_000, "90": 90_000, "1H 30min": 5_400_000, "1.1s": 1100, "250ms": 250, "2 weeks": 14 * DAY}

    assert {text: parse_duration(text) for text in durations} == durations


def test_durations_may_be_written_as_on_a_clock_with_days_in_front():
    durations = {"02:00:00": "2h", "0:01:05": "65s", "48:00:00": "2d", "1-00:00:00": "1d", "2-3:30": "2d3h30m"}

    assert list(map(parse_duration, durations)) == list(map(parse_duration, durations.values()))


def test_a_duration_with_one_colon_and_no_days_is_ambiguous():
    with pytest.raises(InvalidRequestError, match="Write 2h30m for hours and minutes, or 2m30s for minutes and"):
        parse_duration("02:30")


@pytest.mark.parametrize("text", ["1-12", "00:60:00", "1:2:3", "1:00:00:00", "-1:00:00", "1d 02:00:00"])
def test_other_clock_forms_are_refused(text):
    with pytest.raises(InvalidRequestError, match="Write it as"):
        parse_duration(text)


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "-1m", "1,5m", "1e3", "m", "1x", "1m2", "9" * 16])
def test_anything_else_is_refused_with_an_example(parse, text):
    with pytest.raises(InvalidRequestError, match="Write it as"):
        parse(text)


def test_amounts_are_written_in_their_largest_units():
    assert [format_size(n) for n in (0, 1023, 1536, 10240, 2**20)] == [
        "0 MiB",
        "1023 MiB",
        "1.5 GiB",
        "10 GiB",
        "1 TiB",
    ]
    assert [format_duration(n) for n in (5, 1500, 90_000, HOUR + 1000)] == ["5ms", "1.5s", "1m30s", "1h"]
    assert format_time(1_700_000_000_999) == "2023-11-14T22:13:20Z"


def test_progress_is_100_percent_only_when_all_is_done():
    assert [format_progress(each) for each in (0, 0.29, 0.99999, 1)] == ["0%", "29%", "99%", "100%"]
