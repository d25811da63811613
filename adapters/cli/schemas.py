"""`clew schemas`: writes out the Avro schemas."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from clew.adapters.avro.registry import FOLDER
from clew.adapters.cli.output import show_message


def schemas(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write to.", show_default=False)],
) -> None:
    """Write every version of the Avro schema of every event, request and published topic into one folder.

    `NAME.avsc` is the version of format level 1, and `NAME.vN.avsc` is the one that level N introduced.
    """
    folder.mkdir(parents=True, exist_ok=True)
    sources = list(FOLDER.rglob("*.avsc"))
    for source in sources:
        shutil.copyfile(source, folder / source.name)
    show_message(f"Wrote {len(sources)} schemas to {folder}.")
