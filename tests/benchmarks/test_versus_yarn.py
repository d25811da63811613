import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.versus_yarn.table import Results, render, rows
from tests.shared_data import unavailable
from tools import hadoop


def test_a_missed_target_and_a_missing_figure_are_shown_as_such():
    results = {
        "clew": Results("Clew", "all", {"launch": 10, "submissions": 1_500, "query_p99": 40}, []),
        "yarn": Results("YARN", "some", {"launch": 50, "submissions": 500}, ["large_cluster was cut short"]),
    }

    table = render(results, scale=1)

    assert "(ms) | 10 | 50 | 0.20 of YARN (target 0.1): MISSED |" in table
    assert "| 1,500 | 500 | 3.00 of YARN (target 2): met; 2,000 for Clew: MISSED |" in table
    assert "| 40 | not measured | 100 for Clew: met |" in table
    assert "- YARN: large_cluster was cut short." in table


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_small_run_measures_every_row_on_both_sides():
    if not hadoop.can_run():
        unavailable("Hadoop needs Java and Maven")
    command = [
        sys.executable,
        "-m",
        "benchmarks.versus_yarn",
        "--scale=0.05",
        "--minutes=20",
        "--sides",
        "clew",
        "tuned",
    ]

    table = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True, check=True).stdout

    assert [row.title for row in rows(0.05) if row.title not in table] == []
    assert "not measured" not in table and "cut short" not in table
