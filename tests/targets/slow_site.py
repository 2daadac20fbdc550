"""A WSGI application whose only view outlasts any timeout."""

import ctypes


def build_report():
    # gevent can't patch this one.
    ctypes.CDLL(None).sleep(3600)


def application(environ, start_response):
    build_report()
