"""All processes here get into trouble at once, and each test then looks at what one of them left."""

import os
import re
import signal
import socket
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from fleetprof_workers.agent.flight.deaths import MAX_EXITS, STUCK_SECONDS
from support.browser import chromium
from support.processes import TARGETS, require, script
from support.recording import Recorded, run, tell
from support.waiting import wait_for
from support.web import follow, visit

STALL = {"type": "stall", "for": "2s"}


def start_gunicorn(recorded, *flags):
    """Returns its address and its worker."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = [
            *flags,
            "--bind",
            f"fd://{listener.fileno()}",
            "--timeout",
            2,
            "--chdir",
            TARGETS,
            "--name",
            recorded.name,
        ]
        master = recorded.processes.start(
            [script("gunicorn"), *flags, "slow_site"], pass_fds=[listener.fileno()]
        )
        return listener.getsockname(), wait_for(psutil.Process(master.pid).children, "the worker")[0]


@pytest.fixture(scope="module")
def trouble(fleet, shared_processes):
    deaths, web, stuck, locked, blocked, healthy, job = (Recorded(fleet, shared_processes) for _ in range(7))
    deaths.add_recorder()
    web.add_recorder()
    rules = [
        {"name": each.name, "selector": {"match": each.name}, "condition": STALL}
        for each in (locked, blocked, healthy, job)
    ]
    wall = {"kind": "wall", "duration": 0.2}
    rules.append(
        {
            "name": stuck.name,
            "selector": {"match": stuck.name},
            "condition": STALL,
            "capture": wall,
            "cooldown": 0,
        }
    )
    with fleet.client() as client:
        client.apply_rules(rules)
    address, worker = start_gunicorn(web)
    second = Recorded(fleet, shared_processes).add_recorder()
    grower, crasher, leaver, stopped, hung = (deaths.start() for _ in range(5))
    faulty = deaths.start(second.name, env={"RANK": 3, "WORLD_SIZE": 4}, prefix=["prlimit", "--core=0"])
    tell(stopped, "serve")
    tell(hung, "load_batch")
    stalled = {each: each.start() for each in (stuck, locked, blocked, healthy)}
    ranks = [job.start(env={"RANK": rank, "WORLD_SIZE": 2}) for rank in range(2)]
    run(stalled[healthy], "start_idle_threads")
    deaths.wait(grower.pid, crasher.pid, leaver.pid, faulty.pid)
    web.wait(worker.pid)

    tell(leaver, "leave")
    tell(faulty, "segfault")
    for process, function in [(grower, "grow"), (crasher, "crash"), (ranks[1], "load_batch")]:
        tell(process, function)
    for each, function in [(stuck, "load_batch"), (locked, "lock_up"), (blocked, "block_loop")]:
        tell(stalled[each], function)
    with socket.create_connection(address) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        wait_for(lambda: psutil.Process(grower.pid).memory_info().rss > 120 * 2**20, "the growth")
        grower.kill()
        connection.recv(1)
    return SimpleNamespace(**locals())


def fired(fleet, recorded, collection="profiles"):
    return fleet.http.get(f"/{collection}", params={"tag": f"rule={recorded.name}"}).json()["items"]


def first_firing(fleet, recorded, collection="profiles"):
    record = wait_for(lambda: fired(fleet, recorded, collection), "the firing", pause=0.1)[-1]
    id = record["batch_id" if collection == "batches" else "profiling_id"]
    return fleet.final(id, collection), fleet.summary(id, collection)


def line_of(target, text):
    return next(n for n, line in enumerate((TARGETS / target).read_text().splitlines(), 1) if text in line)


def test_a_worker_that_gunicorn_timed_out_leaves_its_line(trouble):
    record, summary = trouble.web.last_words(trouble.worker.pid)
    finding = summary["findings"][0]

    assert (record["trigger"]["type"], finding["code"]) == ("exit", "process_ended")
    assert (
        f"build_report (targets/slow_site.py:{line_of('slow_site.py', 'sleep(3600)')})" in finding["detail"]
    )
    assert "overran gunicorn's timeout of 2 s" in finding["detail"]
    assert " in `GET /` while it was in build_report" in finding["detail"]
    assert "up from" not in finding["detail"]
    assert record["process"]["labels"]["role"] == "gunicorn-worker"


def test_a_process_that_was_killed_as_it_grew_leaves_its_line_and_its_rss(trouble):
    finding = trouble.deaths.last_words(trouble.grower.pid)[1]["findings"][0]
    evidence = finding["evidence"]

    # Which of the two it says depends on whether the last sample came just before the kill.
    assert re.search(
        r"killed by SIGKILL(\. It was last seen| while it was) in grow \(targets/on_command.py:",
        finding["detail"],
    )
    assert "up from" in finding["detail"]
    assert evidence["frame"]["line"] - line_of("on_command.py", "HELD.append") in (0, 1)
    assert not evidence["oom_killed"]
    assert evidence["rss_bytes"][0] < 50 * 2**20 < evidence["rss_bytes"][-1]


def test_a_crash_is_stored_and_clean_exits_are_not(trouble):
    finding = trouble.deaths.last_words(trouble.crasher.pid)[1]["findings"][0]
    trouble.deaths.last_words(trouble.grower.pid)

    assert "exited with code 3. It was last seen in crash (" in finding["detail"]
    assert trouble.leaver.pid not in trouble.deaths.deaths()


def test_a_recorder_and_the_lists_give_a_deaths_cause(fleet, trouble):
    record = trouble.second.last_words(trouble.faulty.pid)[0]
    name = trouble.second.name
    (death,) = fleet.http.get(f"/recorders/{name}").json()["state"]["last_deaths"]

    assert (death["profiling_id"], death["pid"]) == (record["profiling_id"], trouble.faulty.pid)
    assert "SIGSEGV" in death["detail"]
    assert re.search(" died .*SIGSEGV", fleet.cli("list", "--tag", f"recorder={name}").stdout)


@pytest.mark.long
def test_the_pages_give_a_deaths_cause(fleet, trouble):
    trouble.second.last_words(trouble.faulty.pid)
    with chromium() as browser, visit(browser, fleet) as visitor:
        page = visitor.enter("/recorders")
        card = page.locator(".rules > section").filter(
            has=page.locator(f"[data-key=of-{trouble.second.name}]")
        )
        expect(card.locator(".death")).to_contain_text("SIGSEGV")
        follow(card, "Show deaths")
        expect(page.locator(".pickable")).to_contain_text(re.compile("SIGSEGV.*died"))
        window = fleet.capture("batches", kind="wall", selector={"match": trouble.second.name}, last=120)
        page.goto(window["web_url"])
        expect(page.get_by_role("table", name="Members")).to_contain_text(re.compile("died.*SIGSEGV"))


def test_a_sudden_crash_blames_nothing_and_reaches_both_recorders(fleet, trouble):
    pid = trouble.faulty.pid
    record, summary = trouble.deaths.last_words(pid)
    finding = summary["findings"][0]

    assert finding["detail"].startswith(
        f"Pid {pid} (rank 3) was killed by SIGSEGV. It was last seen in report ("
    )
    assert " before it died. Where it crashed is not known." in finding["detail"]
    assert "PYTHONFAULTHANDLER=1" in finding["detail"]
    assert trouble.second.last_words(pid)[1]["findings"][0]["detail"] == finding["detail"]
    assert fleet.summary(record["profiling_id"], focus="<module>", fold_idle=True)["findings"][0] == finding


def test_a_window_over_a_selector_has_the_processes_that_ended_in_it(fleet, trouble):
    trouble.second.last_words(trouble.faulty.pid)
    selector = {"match": trouble.deaths.name}
    batch = fleet.capture("batches", kind="wall", selector=selector, last=120)["batch_id"]
    summary = fleet.summary(batch, "batches", fold_idle=True)
    findings = summary["findings"]
    faults = {each["evidence"]["pid"]: each["fault"] for each in findings if each["code"] == "process_ended"}
    later = fleet.capture("batches", kind="wall", selector=selector, since=datetime.now(UTC).isoformat())

    assert (faults[trouble.faulty.pid], faults[trouble.leaver.pid]) == (True, False)
    assert summary["headline"].startswith("Died: ")
    assert later["total"] == 2
    listed = fleet.cli("list", "--batch", batch).stdout
    assert re.search(f" died .*:{trouble.faulty.pid} .*SIGSEGV", listed)
    assert re.search(f" exited .*:{trouble.leaver.pid} ", listed)
    assert fleet.final(batch, "batches")["exited"] == len(re.findall(r"wall +(died|exited) ", listed))


def test_a_process_that_has_gone_can_still_be_looked_at(fleet, trouble):
    summary = fleet.summary(fleet.capture(kind="wall", pid=trouble.leaver.pid, last=60)["profiling_id"])

    assert "exited with code 0" in summary["findings"][0]["detail"]


def test_a_stall_fires_once_and_its_profile_has_the_time_before(fleet, trouble):
    record, summary = first_firing(fleet, trouble.stuck)
    wait_for(
        lambda: trouble.stuck.listed()[record["pid"]]["stall"]["seconds"] > record["trigger"]["reading"] + 1,
        "time",
    )

    assert "had been in read_shard (targets/on_command.py:" in summary["findings"][0]["detail"]
    assert summary["quality"]["elapsed"] > 2
    assert len(fired(fleet, trouble.stuck)) == 1


@pytest.mark.parametrize(("name", "place"), [("locked", "updater of pid"), ("blocked", "in checkout (")])
def test_a_lock_and_a_blocked_loop_are_stalls(fleet, trouble, name, place):
    record, summary = first_firing(fleet, getattr(trouble, name))

    assert record["kind"] == "stacks"
    assert place in summary["findings"][0]["detail"]


def test_a_stalled_rank_gets_one_dump_of_the_whole_job(fleet, trouble):
    record, summary = first_firing(fleet, trouble.job, "batches")

    assert (record["kind"], record["total"]) == ("stacks", 2)
    assert "of rank 1 had been in read_shard" in summary["findings"][0]["detail"]
    assert len(fired(fleet, trouble.job, "batches")) == 1


def test_a_healthy_idle_pool_never_stalls(fleet, trouble):
    pid = trouble.stalled[trouble.healthy].pid
    trouble.healthy.wait(pid, seconds=6)

    assert trouble.healthy.listed()[pid]["stall"] is None
    assert not fired(fleet, trouble.healthy)


def test_sigterm_is_stored_only_if_the_work_was_stuck(trouble):
    trouble.deaths.wait(trouble.hung.pid, trouble.stopped.pid, seconds=STUCK_SECONDS + 2)
    trouble.stopped.terminate()
    trouble.stopped.wait()
    trouble.hung.terminate()
    finding = trouble.deaths.last_words(trouble.hung.pid)[1]["findings"][0]

    assert "was killed by SIGTERM while it was in read_shard (" in finding["detail"]
    assert "It had been stuck there for at least" in finding["detail"]
    assert trouble.stopped.pid not in trouble.deaths.deaths()


@pytest.mark.long
def test_last_words_wait_for_the_api_and_a_crash_loop_is_capped(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    targets = [recorded.start() for _ in range(MAX_EXITS + 2)]
    recorded.wait(*(target.pid for target in targets))
    fleet.processes.end(fleet.api)
    for target in targets:
        target.kill()
    fleet.start_api()

    wait_for(lambda: recorded.state()["exits_capped"] == 2, "the cap")
    wait_for(lambda: len(recorded.deaths()) == MAX_EXITS, "the last words")
    assert all("SIGKILL" in recorded.last_words(pid)[1]["findings"][0]["detail"] for pid in recorded.deaths())


@pytest.mark.long
def test_a_rolling_restart_of_gunicorn_stores_nothing(fleet, processes):
    kernel = tuple(map(int, os.uname().release.split(".")[:2]))
    require(kernel >= (6, 15), "Linux 6.15, which keeps an exit status after the parent has collected it")
    recorded = Recorded(fleet, processes).add_recorder()
    _, worker = start_gunicorn(recorded)
    master = worker.parent()
    recorded.wait(worker.pid)
    master.send_signal(signal.SIGHUP)
    (successor,) = wait_for(lambda: worker not in master.children() and master.children(), "the restart")
    recorded.wait(successor.pid)
    successor.kill()
    recorded.last_words(successor.pid)

    assert list(recorded.deaths()) == [successor.pid]


@pytest.mark.long
def test_a_gevent_workers_timeout_is_named_too(fleet, processes):
    recorded = Recorded(fleet, processes).add_recorder()
    address, worker = start_gunicorn(recorded, "--worker-class", "gevent")
    recorded.wait(worker.pid)
    with socket.create_connection(address) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        finding = recorded.last_words(worker.pid)[1]["findings"][0]

    assert "timeout of 2 s" in finding["detail"]
    assert "build_report" in finding["detail"]
