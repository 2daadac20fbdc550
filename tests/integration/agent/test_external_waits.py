"""What threads and tasks wait for outside their process, read from real sockets, locks and libraries."""

import fcntl
import json
import subprocess
import time

import psycopg
import pytest
import trustme

from support.ordinary import world_writable_folder
from support.postgres import postgres
from support.processes import Processes, require_program, require_root
from support.pythons import builds, python_of

SECRET = b"planted_literal"
LOCKED = "select pg_advisory_lock(?), ?, ?"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    trustme.CA().issue_cert("vault.example").private_key_and_cert_chain_pem.write_to_path(path)
    return path


@pytest.fixture
def folder():
    """Its path is short enough for a Unix socket."""
    with world_writable_folder() as path:
        yield path


def right_answers(target, folder):
    """By thread: the type of its wait, its peer, and the process at the other end."""
    truth = json.loads(target.ready)
    return {
        **{
            name: ("socket", f"127.0.0.1:{truth[name]}", None) for name in ("blocking", "with_timeout", "tls")
        },
        "serving": ("client", "127.0.0.1", None),
        "connecting": ("connect", f"127.0.0.1:{truth['connecting']}", None),
        "connecting_with_timeout": ("connect", f"127.0.0.1:{truth['connecting']}", None),
        "unix": ("unix_socket", f"{folder}/app.sock", truth["unix"]),
        "pipe": ("pipe", "", truth["pipe"]),
        "child": ("child", "", truth["child"]),
        "fifo": ("file", f"{folder}/fifo", None),
        "flock": ("file_lock", f"{folder}/a.lock", truth["flock"]),
        "lockf": ("file_lock", f"{folder}/b.lock", truth["lockf"]),
        "sqlite": ("statement", "", None),
    }


def waits_by_thread(captured):
    threads = captured.summary.threads
    return {each.name: (each.wait.type, each.wait.peer, each.wait.pid) for each in threads if each.wait}


def settled(agent, pid, is_settled, kind="stacks", **options):
    """Captures until every wait has begun. The last capture is returned even if one hasn't."""
    deadline = time.monotonic() + 40
    while (
        not is_settled(captured := agent.capture(kind, pid, 0.3, **options)) and time.monotonic() < deadline
    ):
        time.sleep(0.1)
    return captured


@pytest.mark.parametrize("version", builds())
def test_each_thread_has_its_peer_and_its_exception(agent, processes, folder, certificate, version):
    target = processes.target("outside_waits", folder, certificate, python=python_of(version))
    expected = right_answers(target, folder)
    captured = settled(agent, target.pid, lambda each: waits_by_thread(each) == expected)
    threads = {each.name: each for each in captured.summary.threads}

    assert waits_by_thread(captured) == expected
    assert threads["tls"].wait.detail == f"{expected['tls'][1]} (vault.example)"
    assert threads["with_timeout"].wait.detail == f"{expected['with_timeout'][1]} (localhost)"
    assert threads["child"].wait.detail == f"a child process, pid {expected['child'][2]} (sleep)"
    assert threads["sqlite"].wait.statement == "insert into entries values (?)"
    handled = {name: each.exception for name, each in threads.items() if each.exception}
    assert [(n, e.type, e.raised_at.function) for n, e in handled.items()] == [
        ("handling", "KeyError", "lookup_fails")
    ]
    assert SECRET not in captured.result.attachment("profile")


def test_waiting_times_messages_and_a_wall_profile(agent, locals_agent, processes, folder, certificate):
    started_at = time.monotonic()
    target = processes.target("outside_waits", folder, certificate)
    expected = right_answers(target, folder)
    settled(agent, target.pid, lambda each: waits_by_thread(each) == expected)
    settled_at = time.monotonic()
    wall = agent.capture("wall", target.pid, 0.7)
    least = time.monotonic() - settled_at
    threads = {
        each.name: each for each in locals_agent.capture("stacks", target.pid, locals=True).summary.threads
    }

    assert {(each.type, each.peer, each.pid) for each in wall.summary.waits} == set(expected.values())
    assert [each.type for each in wall.summary.exceptions] == ["KeyError"]
    assert SECRET not in wall.result.attachment("profile")
    # It was watched for a second of that. A virtual machine's host can take time off the kernel's clock.
    assert 0.7 * least + 0.5 < threads["flock"].waited_seconds < time.monotonic() - started_at
    assert (threads["flock"].waited_is_exact, threads["with_timeout"].waited_is_exact) == (True, False)
    assert threads["handling"].exception.message == '"planted_literal"'


@pytest.mark.ci
def test_in_other_namespaces(agent, processes, folder, certificate):
    require_root()
    inside = ["sh", "-c", f'{require_program("ip")} link set lo up && exec "$@"', "sh"]
    prefix = [require_program("unshare"), "--net", "--pid", "--fork", "--mount-proc", *inside]
    target = processes.target("outside_waits", folder, certificate, prefix=prefix)
    pid = int(subprocess.check_output(["cat", f"/proc/{target.pid}/task/{target.pid}/children"]))
    expected = {name: wait[:2] for name, wait in right_answers(target, folder).items()}
    # The kernel tells a Unix socket's peer only to its own network namespace.
    expected["unix"] = ("unix_socket", "")

    def found(captured):
        return {name: wait[:2] for name, wait in waits_by_thread(captured).items()}

    captured = settled(agent, pid, lambda each: found(each) == expected)
    programs = {each.name: each.wait.program for each in captured.summary.threads if each.wait}

    assert found(captured) == expected
    assert (programs["child"], programs["pipe"], programs["lockf"][:6]) == ("sleep", "sleep", "python")


@pytest.mark.ci
def test_a_program_that_the_policy_excludes_is_not_named(start_agent, processes, folder, certificate):
    target = processes.target("outside_waits", folder, certificate)
    agent, expected = start_agent("--deny-command", "sleep *"), right_answers(target, folder)
    captured = settled(agent, target.pid, lambda each: waits_by_thread(each) == expected)
    programs = {each.name: each.wait.program[:6] for each in captured.summary.threads if each.wait}

    assert (programs["child"], programs["flock"]) == ("", "python")


HTTP, SQL = ("socket", "silent", "localhost", ""), ("socket", "database", "", LOCKED)
# By case: the type of its wait, its peer, the host's name, and the statement.
THREAD_CASES = {
    "with_urllib": HTTP,
    "with_requests": HTTP,
    "with_tls": HTTP,
    "with_psycopg": SQL,
    # Dialects differ on where a string with an escaped quote ends, so the rest is dropped.
    "with_pymysql": ("socket", "silent", "localhost", "update users set note = ? where name = …"),
}
TASK_CASES = {
    "with_streams": ("socket", "silent", "", ""),
    "with_tls_streams": ("socket", "secure", "", ""),
    "with_aiohttp": HTTP,
    "with_async_httpx": HTTP,
    "with_asyncpg": ("socket", "database", "127.0.0.1", LOCKED + "::text"),
    "with_async_psycopg": SQL,
    "with_subprocess": ("child", "", "", ""),
}
MODES = {
    "threads": THREAD_CASES
    | {
        "with_httpx": HTTP,
        "with_sqlalchemy": SQL,
        "with_django": SQL,
        "with_filelock": ("file_lock", "lock", "", ""),
    },
    "gevent": THREAD_CASES,
    "asyncio": TASK_CASES
    | {"with_async_sqlalchemy": ("socket", "database", "127.0.0.1", LOCKED[:-1] + "cast(? as text)")},
    "uvloop": TASK_CASES,
}


@pytest.fixture(scope="module")
def clients(tmp_path_factory, certificate):
    """By mode, the process and its peers by name."""
    lock = tmp_path_factory.mktemp("locks") / "cache.lock"
    with postgres() as url, psycopg.connect(url) as holder, Processes() as started, open(lock, "w") as file:
        holder.execute("select pg_advisory_lock(424242)")
        fcntl.flock(file, fcntl.LOCK_EX)
        env = {"DATABASE_URL": url, "LOCK_FILE": lock, "CERTIFICATE": certificate, "no_proxy": "*"}
        targets = started.targets(
            "client_libraries", [(mode, *cases) for mode, cases in MODES.items()], env=env
        )
        shared = {"database": f"127.0.0.1:{holder.info.port}", "lock": str(lock), "": ""}
        yield {
            mode: (
                each.pid,
                shared | {"silent": f"127.0.0.1:{each.ready}", "secure": f"127.0.0.2:{each.ready}"},
            )
            for (mode, *_), each in targets.items()
        }


def facts(wait):
    return wait.type, wait.peer, wait.host.partition(":")[0], wait.statement


@pytest.mark.ci
@pytest.mark.parametrize("mode", MODES)
def test_through_real_client_libraries(agent, clients, mode):
    pid, peers = clients[mode]
    expected = {case: (type, peers[peer], *rest) for case, (type, peer, *rest) in MODES[mode].items()}

    def in_dump(captured):
        stacks = [(each.frames, [each.wait] if each.wait else []) for each in captured.summary.threads]
        stacks += [(each.frames, each.waits) for each in captured.summary.tasks]
        return {
            frame.function: facts(waits[0])
            for frames, waits in stacks
            for frame in frames
            if waits and frame.function in expected
        }

    def in_profile(captured):
        return set(map(facts, captured.summary.waits))

    # A case without a host's name adds up with one that has the same peer and statement.
    def merged(waits):
        return {(type, peer, statement) for type, peer, _, statement in waits}

    dump = settled(agent, pid, lambda each: in_dump(each) == expected)
    wall = agent.capture("wall", pid, 0.5, tasks=mode != "threads")

    assert in_dump(dump) == expected
    assert merged(in_profile(wall)) == merged(expected.values())
    assert SECRET not in dump.result.attachment("profile") + wall.result.attachment("profile")
