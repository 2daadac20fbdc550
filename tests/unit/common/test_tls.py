"""Finding a TLS error among the causes of another."""

import ssl

import pytest

from fleetprof.common import tls


def caused_by(cause):
    error = ConnectionError()
    error.__cause__ = cause
    return error


def test_the_cause_is_found_at_any_depth():
    plain = ssl.SSLError()
    plain.reason = "WRONG_VERSION_NUMBER"
    assert tls.explain(caused_by(caused_by(plain)), "Redis", "--ca").detail == "Redis doesn't speak TLS."


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_causes_that_form_a_circle_explain_nothing(link):
    first = OSError()
    setattr(first, link, second := caused_by(first))
    assert tls.explain(caused_by(second), "Redis", "--ca") is None
