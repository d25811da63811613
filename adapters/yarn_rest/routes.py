"""YARN's REST API."""

from starlette.routing import BaseRoute

from clew.adapters.server.service import Service


def routes(service: Service) -> list[BaseRoute]:
    return []
