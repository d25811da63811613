"""A gateway in front of a real schema registry, which can demand a login, fail or hang."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class Gateway:
    def __init__(self, registry_url):
        self.login = None
        """`USER:PASSWORD`, if one is required."""
        self.fault = None
        """None, "hang", "drop", or the status and the body with which to answer."""
        self.next_fault = None
        """A fault for one request only."""
        self.paths = []
        self._closed = threading.Event()
        self._registry = httpx.Client(base_url=registry_url, trust_env=False, timeout=60)
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if reply := gateway._answer(self.path, self.headers.get("Authorization")):
                    self.send_response(reply[0])
                    self.end_headers()
                    self.wfile.write(reply[1])

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()

    def _answer(self, path, authorization):
        fault, self.next_fault = self.next_fault or self.fault, None
        self.paths.append(path)
        if fault == "hang":
            self._closed.wait()
        if fault:
            return None if isinstance(fault, str) else fault
        if self.login and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return 401, b'{"error_code": 401, "message": "Unauthorized"}'
        reply = self._registry.get(path)
        return reply.status_code, reply.content

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
        self._registry.close()
