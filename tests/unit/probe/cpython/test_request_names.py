"""A request's name has its route's template, and none of its path's values."""

import pytest

from fleetprof_workers.probe.cpython.requests.names import RequestNames
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts


def name_of(facts, *earlier):
    names = RequestNames()
    for each in (*earlier, facts):
        names.learn(each)
    return names.name_of(facts)[0]


@pytest.mark.parametrize(
    ("route", "template"),
    [
        ("orders/<int:order_id>/", "/orders/{order_id}/"),
        (r"^orders/(?P<pk>[^/.]+)\.(?P<format>[a-z0-9]+)/?$", "/orders/{pk}.{format}/"),
        ("/files/<int(min=1):id>/<path:rest>", "/files/{id}/{rest}"),
        ("/files/{rest:path}", "/files/{rest}"),
        ("", "/"),
    ],
)
def test_every_framework_s_template_reads_alike(route, template):
    assert name_of(RequestFacts("GET", route=route)) == f"GET {template}"


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/account/17", "/account/{id}"),
        ("/api/v2/users/alice/orders", "/api/v2/users/{id}/orders"),
        ("/reset/9f86d081884c7d65", "/reset/{id}"),
        ("/alice@example.com", "/{id}"),
        ("/a/" + "b/" * 500, "/a" + "/{id}" * 7),
    ],
)
def test_without_a_template_the_values_are_replaced(path, name):
    assert name_of(RequestFacts("GET", path)) == f"GET {name}"


def test_before_routing_a_request_gets_a_route_that_was_seen_or_no_word_at_all():
    routed = RequestFacts("GET", route="<slug:user>/feed")

    assert name_of(RequestFacts("GET", "/alice/feed"), routed) == "GET /{user}/feed"
    assert name_of(RequestFacts("GET", "/alice"), routed) == "GET /{id}"


def test_a_mounted_route_gets_its_prefix_without_values():
    facts = RequestFacts("GET", "/shops/acme/items/3", "/items/{id}", route_values=("acme",))

    assert name_of(facts) == "GET /shops/{id}/items/{id}"


def test_the_parts_of_a_value_with_slashes_are_no_prefix():
    facts = RequestFacts("GET", "/old/docs/alice/tax/", "/docs/{name:path}", route_values=("alice/tax/",))
    assert name_of(facts) == "GET /old/docs/{name}"


def test_a_request_at_a_mount_gets_a_route_that_was_seen_only_if_that_is_inside_the_mount():
    at_mount = RequestFacts("GET", "/users/alice", "/users/{path}", route_values=(), mounted_at="/users")
    inside = RequestFacts("GET", "/users/bob", "/{name}", route_values=("bob",))
    outside = RequestFacts("GET", route="/{shop}/{item}")

    assert name_of(at_mount, inside, outside) == "GET /users/{name}"
    assert name_of(at_mount, outside) == "GET /users/{path}"


def test_a_client_cannot_invent_methods():
    assert name_of(RequestFacts("\x1b[2J", "/ping")) == "OTHER /ping"
