import bz2
import gzip
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew import InvalidRequestError
from clew.iterative import WorkerContext
from clew.iterative.splits import divide


def lines(shares):
    return [list(WorkerContext(splits=share).lines()) for share in shares]


def folder_of(tmp_path, files):
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return [tmp_path]


def test_each_small_file_gets_a_worker_but_hidden_and_empty_ones(tmp_path):
    files = {"b": b"3\n4", "a": b"1\n2", "deep/c": b"5", ".DS_Store": b"x", "_SUCCESS": b"x", "_tmp/d": b"x"}
    files |= {"empty": b"", "blank": b"\xef\xbb\xbf\r\n \n", "empty.gz": gzip.compress(b"")}

    assert lines(divide(folder_of(tmp_path, files))) == [["1", "2"], ["3", "4"], ["5"]]


def test_files_with_no_last_newline_are_not_run_together(tmp_path):
    assert lines(divide(folder_of(tmp_path, {"a": b"1\n2", "b": b"3\n4"}), workers=1)) == [["1", "2", "3", "4"]]


def test_a_large_file_is_cut_into_blocks_unless_it_is_only_a_little_over(tmp_path):
    paths = folder_of(tmp_path, {"large": b"123456789\n" * 25, "nearly": b"123456789\n" * 11})

    assert [len(share) for share in lines(divide(paths, block=100))] == [10, 10, 5, 11]


def test_compressed_files_are_read_whole(tmp_path):
    paths = folder_of(tmp_path, {"a.gz": gzip.compress(b"1\n" * 99), "b.BZ2": bz2.compress(b"2\n"), "c": b"3\n4\n"})

    assert lines(divide(paths, workers=4)) == [["1"] * 99, ["2"], ["3"], ["4"]]
    with pytest.raises(InvalidRequestError, match="Use 4 at most"):
        divide(paths, workers=5)


@pytest.mark.parametrize("data", [b"\xef\xbb\xbf1\n2\n", b"1\r\n2\r\n", b"1\r2\r", b"\n1\n\n  \n2\n\n"])
def test_a_file_as_people_save_it_gives_the_same_lines(tmp_path, data):
    assert lines(divide(folder_of(tmp_path, {"a": data}))) == [["1", "2"]]


TEXTS = st.lists(st.sampled_from(["", " ", "1", "é2", "x" * 40]), min_size=1, max_size=8).filter(
    lambda texts: "".join(texts).strip()
)


@settings(max_examples=200, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_any_number_of_workers_reads_every_line_once_and_in_order(files, ending, data):
    expected = [text for texts in files for text in texts if text.strip()]
    workers = data.draw(st.integers(1, len(expected)))
    with tempfile.TemporaryDirectory() as folder:
        paths = folder_of(Path(folder), {str(name): ending.join(texts).encode() for name, texts in enumerate(files)})

        read = lines(divide(paths, workers))

    assert len(read) == workers
    assert all(read)
    assert [line for share in read for line in share] == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "does not exist"),
        ("nothing", "is empty"),
        ("nothing/blank", "is empty"),
        ("broken.gz", "cannot be read: Not a gzipped file"),
        ("pipe", "is not a file or folder"),
    ],
)
def test_input_that_cannot_be_used_is_refused(tmp_path, name, message):
    folder_of(tmp_path, {"nothing/blank": b"\n\n", "broken.gz": b"1\n2\n"})
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(InvalidRequestError, match=message):
        divide([tmp_path / name])


def test_text_that_is_not_utf8_is_named_by_its_line(tmp_path):
    with pytest.raises(InvalidRequestError, match="a, line 3 is not UTF-8"):
        lines(divide(folder_of(tmp_path, {"a": "1\n\ncafé\n".encode("cp1252")})))
