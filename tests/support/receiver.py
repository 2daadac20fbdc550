"""An HTTP server on loopback that plays a webhook's receiver, or Slack."""

import json
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.serving import serving
from support.waiting import wait_for

SECRET_PATH = "/services/T0/B0/never-shown"


class Reply(NamedTuple):
    status: int = 200
    headers: tuple = ()
    body: bytes = b""


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int
    time: float

    def json(self):
        return json.loads(self.body)


class Receiver:
    """It gives each of `replies` once, and then `otherwise`. While `answering` is clear, it hangs."""

    def __init__(self):
        self.replies, self.otherwise, self.received = [], Reply(), []
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = receiver.replies.pop(0) if receiver.replies else receiver.otherwise
                headers = {name.lower(): value for name, value in self.headers.items()}
                receiver.received.append(Received(self.path, headers, body, reply.status, time.monotonic()))
                receiver.answering.wait()
                self.send_response(reply.status)
                for header in (*reply.headers, ("Content-Length", len(reply.body))):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.body)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._open = ExitStack()
        server = self._open.enter_context(serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)))
        self.host = f"127.0.0.1:{server.server_port}"
        self.url = f"http://{self.host}{SECRET_PATH}"

    def accepted(self):
        return [request for request in self.received if request.status == 200]

    def wait(self, count=1):
        wait_for(lambda: len(self.accepted()) >= count, "a message", 60)
        return self.accepted()[count - 1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._open.close()
