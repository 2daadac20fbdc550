import gzip
import json
import uuid
import zlib

import pytest

from support.problems import assert_problem

LIMIT = 2 * 2**20


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, ["pid"]),
        ({"pid": 0}, ["pid"]),
        ({"pid": True}, ["pid"]),
        ({"pid": 2**31}, ["pid"]),
        ({"pid": "abc"}, ["pid"]),
        ({"pid": 1, "duraton": 5}, ["`duraton`", "did you mean `duration`"]),
        ({"pid": 1, "node": "alpha"}, ["did you mean `node_id`"]),
        ({"pid": 1, "match": "x"}, ["`selector`"]),
        ({"pid": 1, "duration": 0.09}, ["duration", "0.1"]),
        ({"pid": 1, "duration": 601}, ["duration", "600"]),
        ({"pid": 1, "duration": float("nan")}, ["duration"]),
        ({"pid": 1, "rate": 0}, ["rate"]),
        ({"pid": 1, "rate": 1001}, ["rate", "1000"]),
        ({"pid": 1, "rate": 10**400}, ["rate"]),
        ({"pid": 1, "kind": "disk"}, ["kind", "memory"]),
        ({"pid": 1, "leaks": True}, ["leaks", "memory"]),
        ({"pid": 1, "kind": "wall", "native": True, "tasks": True}, ["native"]),
        ({"pid": 1, "tags": {"a=b": "c"}}, ["tags"]),
        ({"pid": 1, "tags": {"a": "\ud800"}}, ["tags"]),
        ({"pid": 1, "\ud800\x1b": 1}, []),
        ([1], ["JSON object"]),
    ],
)
def test_a_wrong_field_is_named(service, body, words):
    assert_problem(service.http.post("/profiles", content=json.dumps(body)), 422, "invalid_request", *words)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe\x00", b"pid=1", b"[" * 100_000])
def test_a_body_that_is_not_json(service, body):
    assert_problem(service.http.post("/profiles", content=body), 422, "invalid_request", "JSON")


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ({}, "selector"),
        ({"selector": {}}, "match"),
        ({"selector": {"match": ""}}, "match"),
        ({"selector": {"mach": "x"}}, "mach"),
        ({"targets": []}, "targets"),
        ({"targets": [{"pid": 1}, {"node_id": "a"}]}, "targets.1"),
        ({"targets": [{"pid": 1}], "selector": {"match": "x"}}, "either"),
        ({"selector": {"match": "x"}, "pid": 1}, "pid"),
    ],
)
def test_a_wrong_batch(service, body, word):
    assert_problem(service.http.post("/batches", json=body), 422, "invalid_request", word)


@pytest.mark.parametrize(
    "path",
    [
        "/profiles?limit=0",
        "/profiles?status=done",
        "/profiles?tag=release",
        "/profiles?since=yesterday",
        "/profiles?cursor=abc",
        "/profiles?fields=nope",
        "/profiles?statsu=failed",
        f"/profiles/{uuid.UUID(int=0)}?wait=-1",
        f"/profiles/{uuid.UUID(int=0)}?wait=nan",
        "/nodes?fields=secret",
        "/diff?base=x",
    ],
)
def test_a_wrong_query(service, path):
    assert_problem(service.http.get(path), 422, "invalid_request")


def test_unknown_nodes_ids_routes_and_methods(service):
    assert_problem(
        service.http.post("/profiles", json={"pid": 1, "node_id": "alpah"}), 404, "unknown_node", "alpha"
    )
    assert_problem(service.http.post("/profiles", json={"pid": 1, "ip": "192.0.2.1"}), 404, "unknown_node")
    for id in (uuid.uuid4(), "nonsense", "%00", "x" * 5000):
        for method, path in [
            ("GET", ""),
            ("GET", "/result"),
            ("POST", "/cancel"),
            ("DELETE", ""),
            ("PUT", "/pin"),
        ]:
            assert_problem(service.http.request(method, f"/profiles/{id}{path}"), 404, "not_found")
    assert_problem(service.http.get("/nothing"), 404, "not_found")
    assert_problem(service.http.patch("/profiles"), 405, "method_not_allowed")
    profiling_id = service.submit(pid=2**22 + 1)
    assert_problem(
        service.http.get(f"/batches/{profiling_id}"), 404, "not_found", f"/profiles/{profiling_id}"
    )


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (b'{"pid": 4194305}', {"Content-Type": "application/x-www-form-urlencoded"}),
        (b'\xef\xbb\xbf{"pid": 4194305}\r\n', {}),
        (gzip.compress(b'{"pid": 4194305}'), {"Content-Encoding": "gzip"}),
        (zlib.compress(b'{"pid": 4194305}'), {"Content-Encoding": "deflate"}),
        (b'{"pid": 4194305}'.ljust(LIMIT), {}),
    ],
    ids=["curl", "bom", "gzip", "deflate", "at the limit"],
)
def test_common_body_encodings_are_accepted(service, content, headers):
    assert service.http.post("/profiles", content=content, headers=headers).status_code == 202


def test_a_body_over_the_limit_is_refused_however_it_is_sent(service):
    over = b'{"pid": 1}'.ljust(LIMIT + 1)
    packed = {"Content-Encoding": "gzip"}
    for content, headers in [
        (over, {}),
        (iter([over[:100], over[100:]]), {}),
        (gzip.compress(over * 20), packed),
    ]:
        assert_problem(
            service.http.post("/profiles", content=content, headers=headers), 413, "too_large", "2.0 MiB"
        )
    assert_problem(
        service.http.post("/profiles", content=gzip.compress(b"{}")[:-4], headers=packed),
        422,
        "invalid_request",
    )
    assert_problem(
        service.http.post("/profiles", content=b"{}", headers={"Content-Encoding": "br"}),
        422,
        "invalid_request",
    )


def test_too_many_targets(service):
    targets = [{"node_id": "alpha", "pid": 2**22 + number} for number in range(10_001)]
    assert_problem(service.http.post("/batches", json={"targets": targets}), 413, "too_large", "10,000")


@pytest.mark.parametrize(
    "body",
    [
        {"targets": [{}] * 100_000},
        {"targets": [{"pid": 1}], "tags": dict.fromkeys(map(str, range(50_000)), 1)},
        {"selector": {"nodes": [1] * 100_000}},
        {"selector": {"nodes": [f"{number}*" for number in range(33)]}},
        {"targets": [{"pid": 1}], "trigger": {"type": "lag", "frames": [1] * 100_000}},
        dict.fromkeys(map(str, range(50_000))),
    ],
)
def test_validation_of_a_huge_body_stops_at_the_first_mistake(service, body):
    reply = service.http.post("/batches", json=body)
    assert_problem(reply, 422, "invalid_request")
    assert ";" not in reply.json()["detail"]
