"""Questions about the log itself, and about long stretches of it."""

from clew.adapters.server.service import Service


class History:
    def __init__(self, service: Service) -> None:
        self._service = service
