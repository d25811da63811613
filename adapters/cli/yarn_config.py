"""`clew yarn-config`: writes the configuration for Hadoop's clients."""

from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument

from clew.adapters.cli.options import Server
from clew.adapters.cli.output import show_message
from clew.adapters.yarn.rpc.discovery import find_endpoints
from clew.adapters.yarn.rpc.site_files import GENERATED_NOTICE, site_files
from clew.core.errors import ConflictError


def yarn_config(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder to write to. It is created if missing.", show_default=False)
    ],
    server: Server = None,
) -> None:
    """Write the yarn-site.xml and core-site.xml that point Hadoop's clients and Spark at this cluster.

    The server must run with `--rpc-port`. List every server in `--server`, so that clients can fail over.
    """
    files = {folder / name: content for name, content in site_files(find_endpoints(server)).items()}
    for path in files:
        if path.exists() and GENERATED_NOTICE.encode() not in path.read_bytes():
            raise ConflictError(f"{path} was not written by Clew, and is left as it is. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    show_message(f"Written. For Hadoop's clients and Spark: export HADOOP_CONF_DIR={quote(str(folder.absolute()))}")
