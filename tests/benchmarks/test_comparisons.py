import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import versus_release
from benchmarks.table import Results, render
from benchmarks.versus_batch.__main__ import rows as batch_rows
from benchmarks.versus_yarn.rows import rows as yarn_rows
from tests.shared_data import unavailable
from tools import hadoop


def test_a_missed_target_and_a_missing_figure_are_shown_as_such():
    results = {
        "clew": Results("Clew", "all", {"launch": 10, "batches": 1_500, "query_p99": 40}, []),
        "yarn": Results("YARN", "some", {"launch": 50, "submissions": 500}, ["large_cluster was cut short"]),
    }

    table = render(yarn_rows(1), results)

    assert "(ms) | 10 | 50 | Clew is 0.200 of YARN (target 0.067): MISSED |" in table
    assert "| 1,500 |  | Clew is 3.000 of YARN (target 1.5): met |" in table
    assert "| 40 |  | 100 for Clew: met |" in table
    assert "- YARN: large_cluster was cut short." in table


def require_every_row(rows, benchmark, *options):
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *options]

    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    assert [row.title for row in rows if row.title not in table] == []
    assert "cut short" not in table


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_small_comparison_with_yarn_measures_every_row():
    if not hadoop.can_run():
        unavailable("Hadoop needs Java and Maven")
    require_every_row(yarn_rows(0.05), "versus_yarn", "--scale=0.05", "--sides", "clew", "tuned")


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root is sure to be allowed a network namespace.")
def test_a_small_comparison_with_hyperqueue_measures_every_row():
    require_every_row(batch_rows(50), "versus_batch", "--scale=0.05", "--rounds=1", "--sides", "clew", "hyperqueue")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_small_comparison_with_the_first_release_measures_every_row():
    require_every_row(versus_release.rows(10_000), "versus_release", "--scale=0.1")
