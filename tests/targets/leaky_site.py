"""A WSGI application that leaks BLOCK bytes for each request to /leak, and answers with its pid."""

import os

BLOCK = 200_000
cache = []


def remember():
    cache.append(bytearray(BLOCK))  # the leaking line


def render():
    return len(bytearray(10 * BLOCK))


def application(environ, start_response):
    if environ["PATH_INFO"] == "/leak":
        remember()
        render()
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [str(os.getpid()).encode()]
