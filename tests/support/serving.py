"""Small servers in a thread of the test."""

import socket
import threading
from contextlib import contextmanager


@contextmanager
def serving(server):
    """For a `socketserver` server. It never polls, which would cost CPU time for as long as it lives."""
    closed = threading.Event()

    def serve():
        while not closed.is_set():
            server.handle_request()

    thread = threading.Thread(target=serve, daemon=True)
    with server:
        thread.start()
        try:
            yield server
        finally:
            closed.set()
            server.socket.shutdown(socket.SHUT_RDWR)
            thread.join()
