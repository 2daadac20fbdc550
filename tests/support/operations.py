"""Every operation that is safe by default, on both workers of a `harm.Family`.

Each checks its own answer, so that one that failed or read nothing can't pass as harmless.
"""

from functools import partial

from support.waiting import wait_for

_SECONDS = 0.4


def _finished(service, id):
    record = service.final(id)
    assert record["status"] == "finished", record["error"]
    return id


def _sampled_functions(service, id):
    reply = service.http.get(f"/profiles/{id}/result", params={"format": "collapsed"}).raise_for_status()
    return {frame.split()[0] for stack in reply.text.splitlines() for frame in stack.split(";")}


def _on_each(service, pids, **options):
    ids = {pid: service.submit(pid=pid, **options) for pid in pids}
    return {pid: _finished(service, id) for pid, id in ids.items()}


def _sample(service, family, function=None, **options):
    """On crowded cores a short profile may find a thread running at none of its ticks, so it takes more."""
    unseen = set(family.functions)

    def has_seen_all():
        for pid, id in _on_each(service, unseen, **options).items():
            if (function or family.functions[pid]) in _sampled_functions(service, id):
                unseen.discard(pid)
        return not unseen

    wait_for(has_seen_all, "samples of both workers", 60)


def _dump(service, family, **options):
    for pid, id in _on_each(service, family.functions, kind="stacks", **options).items():
        summary = service.summary(id)
        frames = {frame["function"]: frame for thread in summary["threads"] for frame in thread["frames"]}
        assert family.functions[pid] in frames, (list(frames)[:5], summary["warnings"])
        task_types = {group["type"] for group in summary["tasks"]}
        assert task_types == {"asyncio", "greenlet"}, (task_types, summary["warnings"])
        if options.get("locals"):
            assert "a local" in frames[family.functions[pid]]["locals"]["marker"]


def _count_heap(service, family):
    for id in _on_each(service, family.functions, kind="heap").values():
        holders = {holder["path"]: holder for holder in service.summary(id)["holders"]}
        assert holders["__main__.PRELOADED"]["bytes"] > 8000 * 4000


def _sample_subprocesses(service, family):
    def has_seen_all():
        id = _finished(service, service.submit(kind="wall", pid=family.pid, subprocesses=True, duration=0.8))
        return set(family.functions.values()) <= _sampled_functions(service, id)

    wait_for(has_seen_all, "samples of both children", 60)


def _listed(service, family):
    items = service.http.get("/processes", params={"match": family.tag}).raise_for_status().json()["items"]
    return [item for item in items if item["pid"] in family.functions]


def _list_processes(service, family):
    wait_for(lambda: len(_listed(service, family)) == 2, "both workers to be listed")
    assert all(item["python"].startswith(family.version) for item in _listed(service, family))


def _diagnose(service, family):
    for pid in family.functions:
        diagnosis = service.http.get("/doctor", params={"pid": pid}).raise_for_status().json()
        assert diagnosis["ok"], diagnosis
        assert any(family.version in check["detail"] for check in diagnosis["checks"]), diagnosis


def _record(service, family):
    def is_recorded():
        return [(item["recorded_seconds"] or 0) >= 2 for item in _listed(service, family)] == [True, True]

    def has_samples(pid):
        """On crowded cores a recording can be older than its first sample."""
        record = service.capture(kind="wall", pid=pid, last=60)
        assert record["status"] == "finished" or record["error"]["code"] == "not_recorded", record["error"]
        return record["has_result"] and family.functions[pid] in _sampled_functions(
            service, record["profiling_id"]
        )

    with service.client() as client:
        client.add_recorder(family.tag, match=family.tag)
        try:
            wait_for(is_recorded, "2 s of recording", pause=0.25)
            wait_for(lambda: all(map(has_samples, family.functions)), "recorded samples", pause=0.25)
        finally:
            client.delete_recorder(family.tag)


OPERATIONS = {
    "cpu": partial(_sample, kind="cpu", duration=_SECONDS),
    "wall": partial(_sample, kind="wall", duration=_SECONDS),
    "gil": partial(_sample, kind="gil", duration=_SECONDS),
    "wall with tasks": partial(_sample, function="wait_in_task", kind="wall", tasks=True, duration=_SECONDS),
    "subprocesses": _sample_subprocesses,
    "stacks": _dump,
    "repeated stacks": partial(_dump, repeat=3, interval=0.05),
    "locals": partial(_dump, locals=True),
    "heap": _count_heap,
    "processes": _list_processes,
    "doctor": _diagnose,
    # It goes last, since the agent records on until its next heartbeat.
    "recorder": _record,
}
