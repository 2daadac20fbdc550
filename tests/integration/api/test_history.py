import uuid

import pytest

NO_SUCH_PID = 2**22 + 1


@pytest.fixture(scope="module")
def history(service):
    """Seven records under a tag of their own, newest first."""
    run = uuid.uuid4().hex
    records = [
        service.capture(kind=("cpu", "wall")[n % 2], pid=NO_SUCH_PID, tags={"run": run, "n": f"={n}"})
        for n in range(7)
    ]
    return f"run={run}", records[::-1]


def ids(records):
    return [record["profiling_id"] for record in records]


def test_pages_run_newest_first_without_gaps(service, history):
    tag, records = history
    pages, cursor = [], {}
    while True:
        page = service.http.get("/profiles", params={"tag": tag, "limit": 3, **cursor}).json()
        pages.append(page["items"])
        # A record that is added meanwhile doesn't shift the later pages.
        service.submit(pid=NO_SUCH_PID)
        if not page["next_cursor"]:
            break
        cursor = {"cursor": page["next_cursor"]}
    assert pages == [records[:3], records[3:6], records[6:]]


def test_filters_combine(service, history):
    tag, records = history

    def found(*tags, **params):
        return ids(service.http.get("/profiles", params={"tag": [tag, *tags], **params}).json()["items"])

    assert found(kind="wall") == ids(records[1::2])
    assert found(status="failed", node_id="alpha", label="env=test") == ids(records)
    assert found("n==6") == ids(records[:1])
    assert found(status="finished") == found(label="env=prod") == found(node_id="beta") == []
    assert found(since=records[4]["created_at"], until=records[2]["created_at"]) == ids(records[2:5])
    assert found(since=records[1]["created_at"].replace("Z", " 00:00")) == ids(records[:2])
    assert found(since="0001-01-01T00:00:00", until="9999-12-31T00:00:00Z") == ids(records)


def test_fields_trims_the_items(service, history):
    page = service.http.get(
        "/profiles", params={"tag": history[0], "fields": "status, pid", "limit": 1}
    ).json()
    assert page["items"] == [{"status": "failed", "pid": NO_SUCH_PID}]


def test_pinned_ones_and_members_of_batches_can_be_told_apart(service):
    tags = {"run": uuid.uuid4().hex}
    pinned, plain = (service.submit(pid=NO_SUCH_PID, tags=tags) for _ in range(2))
    service.http.put(f"/profiles/{pinned}/pin")
    batch = service.capture("batches", targets=[{"pid": NO_SUCH_PID}], tags=tags)["batch_id"]

    def found(**params):
        return ids(
            service.http.get("/profiles", params={"tag": f"run={tags['run']}", **params}).json()["items"]
        )

    assert (found(pinned=True), found(pinned=False, in_batch=False)) == ([pinned], [plain])
    assert found(in_batch=True) == found(batch_id=batch) != []
    service.http.delete(f"/profiles/{pinned}")
    assert found(pinned=True) == []
