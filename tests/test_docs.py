"""The manual's examples are run as a reader would run them, and its links are followed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from clew import LocalCluster
from tests.processes import clean_env, run_clew

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The examples on the other pages need more of a setting, and are run beside the tests of their subjects.
SELF_CONTAINED = ["README.md", "docs/running/jobs.md", "docs/operating/access.md", "docs/running/python.md"]


def examples(page):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in blocks if not code.startswith(("make ", "clew up"))]


@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_the_examples_run(page, tmp_path):
    assert examples(page)
    with LocalCluster() as cluster:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = clean_env(CLEW_HOME=str(cluster.home), CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token, PATH=path)
        for language, code in examples(page):
            command = ["bash", "-eu", "-c", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")

    assert broken == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []


def test_the_demo_runs_its_jobs_and_replays_them(tmp_path):
    done = subprocess.run([sys.executable, "-m", "tools.demo"], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "\nurgent work done\n" in done.stdout
    assert done.stdout.count("It needs 4 GiB, 1 vcore") >= 2


def test_a_wheel_holds_all_that_the_commands_need(tmp_path):
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    subprocess.run(["cp", "-P", "--parents", *listed.strip("\0").split("\0"), tmp_path], cwd=ROOT, check=True)
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, tmp_path], check=True)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    for part in ("core", "adapters", "schemas"):
        assert files(site / "clew" / part) == files(tmp_path / part)
    run_clew("schemas", tmp_path / "out", env=clean_env(PYTHONPATH=str(site)), cwd=site)
    assert (tmp_path / "out" / "ContainerGranted.avsc").exists()
