"""Joins the pages in which a server sends the changes to an application's containers."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from clew.core.containers.reports import ApplicationChanges, ContainerReport
from clew.core.masters.reports import MasterChanges

P = TypeVar("P", ApplicationChanges, MasterChanges)


def all_changes(page_after: Callable[[int], P], position: int) -> P:
    """Fetch every page, and return the last with the containers of all, oldest first and in their latest state."""
    page = page_after(position)
    if not page.more:
        return page
    containers = {each.container_id: each for each in page.containers}
    while page.more:
        page = page_after(page.position)
        containers.update((each.container_id, each) for each in page.containers)
    return replace(page, containers=sorted(containers.values(), key=_age))


def _age(container: ContainerReport) -> tuple[int, int, str]:
    return container.start_time, len(container.container_id), container.container_id
