"""What a newcomer tries first: the demo, and installing the package."""

import subprocess
import sys
from pathlib import Path

from tests.processes import clean_env, run_clew

ROOT = Path(__file__).parents[1]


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
