"""What `--exclude` and `.clewignore` leave out of a shipped folder."""

import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew import InvalidRequestError
from clew.adapters.client import folders

FILES = [
    *("a.log", "keep.log", "b.txt", "#note", "!bang", "space ", "café.txt", "run1.out", ".hidden"),
    *("data/a.log", "data/raw/x.csv", "data/raw/keep.log", "src/data", "src/b.txt", "src/build/o", "build/src/b.txt"),
]
PATTERNS = [
    *("*.log", "keep.log", "/b.txt", "b.txt", "data", "data/", "/data/", "data/*", "data/**", "data/**/", "data/raw"),
    *("**/raw", "**/raw/*.csv", "src/**/o", "*", "*/", "**", "/*", "*/b.txt", "build/", "src", "src/", "*.txt", ".*"),
    *(
        "#note",
        r"\#note",
        r"\!bang",
        "space ",
        r"space\ ",
        "caf*",
        "run[0-9].out",
        "[!a]*.log",
        "?.txt",
        "raw/",
        "",
        "/",
    ),
]
patterns = st.lists(st.builds(str.__add__, st.sampled_from(["", "!"]), st.sampled_from(PATTERNS)), max_size=4)


def make_tree(root):
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.fixture
def project(tmp_path):
    return make_tree(tmp_path / "project")


def shipped(folder, *exclude):
    packed = io.BytesIO()
    folders.pack(folder, packed, lambda size: None, exclude)
    packed.seek(0)
    with tarfile.open(fileobj=packed) as archive:
        return {each.name for each in archive if each.isfile()} - {".clewignore", "data/.clewignore"}


@pytest.mark.skipif(not shutil.which("git"), reason="Install git.")
def test_it_leaves_out_what_git_ignores(tmp_path):
    ours, theirs = make_tree(tmp_path / "ours"), make_tree(tmp_path / "theirs")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q"], cwd=theirs, env=env, check=True)

    @settings(max_examples=200, deadline=None)
    @given(top=patterns, nested=patterns)
    def compare(top, nested):
        for root, name in ((ours, ".clewignore"), (theirs, ".gitignore")):
            (root / name).write_text("\n".join(top))
            (root / "data" / name).write_text("\n".join(nested))
        command = ["git", "check-ignore", "--stdin", "-z"]
        ignored = subprocess.run(command, cwd=theirs, env=env, input="\0".join(FILES), capture_output=True, text=True)

        assert ignored.returncode in (0, 1), ignored.stderr
        assert shipped(ours) == set(FILES) - set(ignored.stdout.split("\0"))

    compare()


def test_the_command_overrides_the_file(project):
    (project / ".clewignore").write_text("*.log\n!b.txt\n")

    assert set(FILES) - shipped(project, "!/keep.log", "/b.txt") == {
        "a.log",
        "b.txt",
        "data/a.log",
        "data/raw/keep.log",
    }


def test_the_current_directorys_file_applies_to_a_folder_inside_it(project, monkeypatch):
    (project / ".clewignore").write_text("/data/raw/*.csv\ndata/\n")
    monkeypatch.chdir(project)

    assert shipped(project / "data") == {"a.log", "raw/keep.log"}


def test_a_pattern_that_repeats_the_folders_own_path_is_refused_unless_it_can_match(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    for folder in (project, Path("project")):
        with pytest.raises(InvalidRequestError, match="Write '/data/raw'"):
            shipped(folder, f"{folder}/data/raw")

    (project / "project").mkdir()
    (project / "project" / "secret").touch()
    assert shipped(Path("project"), "project/secret") == set(FILES)


def test_bytecode_is_left_out_unless_it_is_asked_for(tmp_path):
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__" / "a.pyc").touch()

    assert (shipped(tmp_path), shipped(tmp_path, "!__pycache__")) == (set(), {"__pycache__/a.pyc"})


def test_a_file_from_windows_reads_the_same(project):
    (project / ".clewignore").write_bytes("café.txt\r\ndata/\r\n".encode("utf-8-sig"))

    assert shipped(project) == shipped(project, "café.txt", "data/") != set(FILES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("*.log\n".encode("utf-16"), "not UTF-8"),
        (b"a\ndata\\\n", "line 2.*ends with a backslash"),
        (b"./data\n", "start it with /"),
        (b"run[[:digit:]].out\n", "named character class"),
        (b"[z-a]\n", "not valid"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(project, content, message):
    (project / ".clewignore").write_bytes(content)

    with pytest.raises(InvalidRequestError, match=message):
        shipped(project)


def test_a_repository_or_a_secrets_file_is_pointed_out_until_it_is_decided_on(project, caplog):
    (project / ".git").mkdir()
    (project / "src" / ".env").touch()

    shipped(project)
    (warning,) = caplog.messages
    assert "holds .git and src/.env" in warning
    assert "--exclude .env --exclude .git" in warning

    caplog.clear()
    assert "src/.env" in shipped(project, ".git", "!.env")
    assert not caplog.messages
