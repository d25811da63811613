"""Snakemake and Dask, installed once into a virtual environment in the user's cache, for the tests of their recipes."""

import hashlib
import sys
import venv
from pathlib import Path

from tools.hadoop import cached, run

REQUIREMENTS = (
    "snakemake==9.27.2",
    "snakemake-executor-plugin-cluster-generic==1.0.9",
    "dask-jobqueue==0.9.0",
    "distributed==2026.11.0",
)


def python() -> Path:
    """The environment's interpreter. The folder is moved once it is built, so run the tools with `-m`."""

    def install(folder: Path) -> None:
        venv.create(folder, symlinks=True)
        pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
        run(*pip, "install", "--quiet", "--disable-pip-version-check", *REQUIREMENTS)

    digest = hashlib.sha256(" ".join([sys.version, *REQUIREMENTS]).encode()).hexdigest()[:12]
    return cached(f"recipe-tools-{digest}", install) / "bin" / "python"
