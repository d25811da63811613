"""`clew yarn-config`: writes the configuration for Hadoop's clients."""

from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument

from clew.adapters.cli.options import Server
from clew.adapters.cli.output import show_message
from clew.adapters.yarn.rpc.discovery import find_endpoints
from clew.adapters.yarn.rpc.site_files import GENERATED_NOTICE, YARN_SITE, site_files
from clew.core.errors import ConflictError


def yarn_config(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder to write to. It is created if missing.", show_default=False)
    ],
    server: Server = None,
) -> None:
    """Write the site files that point Hadoop's clients, MapReduce and Spark at this cluster.

    The server must run with `--rpc-port`. List every server in `--server`, so that clients can fail over. A
    core-site.xml or mapred-site.xml of your own is left as it is.
    """
    files = {folder / name: content for name, content in site_files(find_endpoints(server)).items()}
    foreign = [path for path in files if path.exists() and GENERATED_NOTICE.encode() not in path.read_bytes()]
    if folder / YARN_SITE in foreign:
        raise ConflictError(f"{folder / YARN_SITE} was not written by Clew. Move it away, or name another folder.")
    for path in foreign:
        show_message(f"{path} was not written by Clew, and is left as it is.")
        del files[path]
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    show_message(f"Written. For Hadoop's clients and Spark: export HADOOP_CONF_DIR={quote(str(folder.absolute()))}")
