import asyncio
import socket
import subprocess
import sys
import threading

import pytest

from fleetprof import watch_lag
from fleetprof.lag.capturer import _retention_group, describe_stall
from fleetprof.lag.stalls import LoopStall, StalledFrame
from support.waiting import wait_for


@pytest.mark.parametrize(
    "invalid",
    [
        {"on_lag": 0},
        {"on_lag": float("nan")},
        {"on_lag": "1"},
        {"duration": -1},
        {"cooldown": float("inf")},
        {"keep": 0},
        {"keep": True},
        {"tags": {"release": 1}},
    ],
)
def test_a_wrong_argument_is_named_at_once(invalid):
    with pytest.raises(ValueError, match=f"`{next(iter(invalid))}`"):
        watch_lag(**invalid)


def test_importing_it_loads_nothing_heavy_and_starts_no_thread():
    code = (
        "import sys, threading; from fleetprof import watch_lag\n"
        "heavy = {'httpx', 'pydantic', 'grpc', 'redis', 'fastapi'}\n"
        "print(threading.active_count(), heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 set()\n"


def test_without_a_service_the_stall_is_logged_with_its_cause(caplog, monkeypatch, tmp_path):
    monkeypatch.delenv("FLEETPROF_URL", raising=False)
    monkeypatch.setenv("FLEETPROF_DATA_DIR", str(tmp_path))

    async def main():
        async with watch_lag(on_lag=0.05):
            wait_for(lambda: "No profile was taken: no_service" in caplog.text, "the log")

    asyncio.run(main())
    assert "held up in wait_for" in caplog.text


def test_a_service_that_hangs_holds_up_neither_the_loop_nor_the_exit(caplog):
    async def main(listener):
        async with watch_lag(on_lag=0.05, url=f"http://127.0.0.1:{listener.getsockname()[1]}", token="t"):
            connection, _ = listener.accept()
        return connection

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        connection = asyncio.run(main(listener))
        with connection:
            assert connection.recv(100).startswith(b"POST /api/v1/profiles")
            # The block was left while the request was still waiting for its reply.
            assert "fleetprof-lag-report" in [thread.name for thread in threading.enumerate()]
            assert "No profile was taken" not in caplog.text
            connection.sendall(b"HTTP/1.1 400 No\r\ncontent-length: 0\r\n\r\n")


def test_an_applications_workers_share_keep_and_other_applications_do_not(monkeypatch, tmp_path):
    def group(argv, orig_argv):
        monkeypatch.setattr(sys, "argv", argv)
        monkeypatch.setattr(sys, "orig_argv", orig_argv)
        return _retention_group()

    shop = group(["uvicorn", "shop:app"], ["python", "-c", "spawn_main(pipe_handle=7)"])
    assert group(["uvicorn", "shop:app"], ["python", "-c", "spawn_main(pipe_handle=9)"]) == shop
    assert group(["uvicorn", "blog:app"], ["python", "-c", "spawn_main(pipe_handle=7)"]) != shop
    assert group(["-c"], ["python", "-c", "one"]) != group(["-c"], ["python", "-c", "two"])
    monkeypatch.chdir(tmp_path)
    assert group(["uvicorn", "shop:app"], []) != shop


def test_a_stall_in_a_library_names_the_applications_caller_and_any_name_is_safe():
    frames = [
        StalledFrame("recv", "/v/site-packages/db/wire.py", 5),
        StalledFrame("load\x1b\udcff" + "x" * 600, "/srv/app.py", 9),
    ]
    words = describe_stall(LoopStall(0.3, frames))
    assert "held up in recv (db/wire.py:5), called from load\\x1b?x" in words
    assert "(/srv/app.py:9), and was already 0.30 s late." in words
