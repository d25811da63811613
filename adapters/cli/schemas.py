"""`clew schemas`."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from clew.adapters.avro.registry import FOLDER
from clew.adapters.cli.output import tell


def schemas(folder: Annotated[Path, Argument(metavar="DIR", show_default=False)]) -> None:
    """Write the Avro schema of every event and request into a folder, one `.avsc` file for each."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = list(FOLDER.rglob("*.avsc"))
    for source in sources:
        shutil.copyfile(source, folder / source.name)
    tell(f"Wrote {len(sources)} schemas to {folder}.")
