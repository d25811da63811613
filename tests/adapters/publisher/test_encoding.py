"""What the publisher says when the schema registry refuses it."""

from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from clew.adapters.publisher.encoding import encoder
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.adapters.publisher.topics import TRANSITIONS
from clew.core.errors import UnavailableError


@pytest.mark.parametrize(
    ("status", "advice"),
    [(401, "Check CLEW_REGISTRY_USERNAME"), (409, "The subject clew.transitions-value has .* Delete the subject")],
)
def test_a_refusal_by_the_registry_is_an_outage_and_says_what_to_do(status, advice):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as registry, ThreadPoolExecutor() as threads:
        registry.timeout = 60
        threads.submit(registry.handle_request)
        settings = PublishSettings(format=PublishFormat.CONFLUENT, registry=f"http://127.0.0.1:{registry.server_port}")

        with pytest.raises(UnavailableError, match=advice):
            encoder(TRANSITIONS, "clew.transitions", settings)
