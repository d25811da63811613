"""Which files a path or a pattern selects, and how they are divided into pages."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from clew.core.containers.file_listing import (
    MAX_DEPTH,
    MAX_PAGE_ENTRIES,
    FileEntry,
    FileSelection,
    KnownFiles,
    list_page,
)
from clew.core.errors import InvalidRequestError

FILES = ["a.txt", ".hidden", "out/1.csv", "out/2.csv", "out/deep/3.csv", "out-2/x", "run[1]/m", "run1/m"]


def pages(files, selection):
    tree = KnownFiles(map(FileEntry, files))
    yield (page := list_page(tree, selection))
    while page.more_after is not None:
        yield (page := list_page(tree, replace(selection, after=page.more_after)))


def listed(files, *selection, **options):
    return [entry.path for page in pages(files, FileSelection(*selection, **options)) for entry in page.entries]


@pytest.mark.parametrize("limit", [1, 2, MAX_PAGE_ENTRIES])
@pytest.mark.parametrize(
    ("path", "recursive", "expected"),
    [
        ("", False, ".hidden a.txt out out-2 run1 run[1]"),
        ("./out/", False, "out/1.csv out/2.csv out/deep"),
        ("out", True, "out/1.csv out/2.csv out/deep out/deep/3.csv"),
        ("a.txt", True, "a.txt"),
        ("out/*.csv", True, "out/1.csv out/2.csv"),
        ("**/*.csv", False, "out/1.csv out/2.csv out/deep/3.csv"),
        ("out/d*", False, "out/deep"),
        ("out/d*", True, "out/deep out/deep/3.csv"),
        ("run[1]", False, "run[1]/m"),
        ("run[0-9]/?", False, "run1/m"),
        ("missing", True, ""),
        ("a.txt/*", True, ""),
    ],
)
def test_a_path_or_a_pattern_selects_the_same_files_in_pages_of_any_size(path, recursive, expected, limit):
    assert listed(FILES, path, recursive, limit=limit) == expected.split()


folders = st.lists(st.sampled_from(["a", "b", "a-b"]), max_size=3)


@settings(max_examples=60, deadline=None)
@given(
    files=st.sets(st.builds(lambda path, name: "/".join([*path, name]), folders, st.sampled_from(["x", "y.x"]))),
    pattern=st.lists(st.sampled_from(["a", "*", "**", "?", "a*"]), max_size=3),
    last=st.sampled_from(["*", "*x", "[xb]"]),
    limit=st.integers(1, 4),
)
def test_patterns_match_what_pathlib_matches(files, pattern, last, limit):
    path = "/".join([*pattern, last])
    with TemporaryDirectory() as folder:
        for file in (Path(folder, each) for each in files):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        expected = [str(each.relative_to(folder)) for each in sorted(set(Path(folder).glob(path)))]

    assert listed(files, path, limit=limit) == expected


def test_a_page_ends_after_looking_at_many_files_even_if_none_matches():
    files = [f"{number:05}" for number in range(MAX_PAGE_ENTRIES + 1)] + ["z.pt"]

    assert [len(page.entries) for page in pages(files, FileSelection("*.pt"))] == [0, 1]


def test_a_page_of_long_names_is_short():
    files = [f"{number:04}" + "\1" * 250 for number in range(2000)]

    sizes = [len(page.entries) for page in pages(files, FileSelection())]

    assert sum(sizes) == 2000 and 6 * 254 * max(sizes) < 1.5 * 2**20


@pytest.mark.parametrize("path", ["/etc", "..", "out/../..", "a\0", "x/" * (MAX_DEPTH + 1)])
def test_a_path_that_leaves_the_folder_or_is_too_deep_is_refused(path):
    with pytest.raises(InvalidRequestError):
        FileSelection(path).require_valid()


def test_folders_that_are_nested_too_deeply_are_refused():
    with pytest.raises(InvalidRequestError, match="nested over"):
        listed(["d/" * 2000 + "f"], "", True)
