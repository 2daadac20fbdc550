import asyncio
import ctypes
import threading
import time

import pytest
import uvloop

from fleetprof.lag import stalls
from fleetprof.lag.options import LagOptions
from fleetprof.lag.watcher import Watcher


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


class Reports(list):
    def __init__(self):
        self.arrived = threading.Semaphore(0)

    def __call__(self, stall, asked):
        self.append(stall)
        self.arrived.release()

    def block_until_reported(self):
        assert self.arrived.acquire(timeout=30)

    async def next(self):
        await asyncio.to_thread(self.block_until_reported)


def watched(run, scenario, on_lag=0.1, cooldown=600):
    reports = Reports()

    async def main():
        async with Watcher(LagOptions(on_lag, duration=0, cooldown=cooldown), reports):
            await scenario(reports)

    run(main())
    return reports


def test_a_stall_is_reported_while_it_lasts_with_only_its_callbacks_frames(run):
    async def handler(reports):
        reports.block_until_reported()

    (stall,) = watched(run, handler)
    names = [frame.function.rpartition(".")[2] for frame in stall.frames]
    assert names[:5] == ["wait", "acquire", "block_until_reported", "handler", "main"]
    assert not {"_run", "run", "watched"} & set(names)
    assert stall.late_seconds >= 0.1
    assert stall.detail == ""


def test_a_stall_that_held_the_gil_blames_neither_it_nor_what_ran_next(run):
    async def handler(reports):
        ctypes.PyDLL(None).usleep(400_000)
        sum(range(10_000))
        await reports.next()

    (stall,) = watched(run, handler)
    assert stall.frames == []
    assert "held the GIL" in stall.detail
    assert stall.late_seconds >= 0.3


def test_another_thread_that_holds_the_gil_blames_nothing_on_the_loop(run):
    async def handler(reports):
        await asyncio.to_thread(ctypes.PyDLL(None).usleep, 400_000)
        await reports.next()

    assert [stall.frames for stall in watched(run, handler)] == [[]]


def test_a_stall_that_goes_on_after_the_gil_is_free_is_blamed(run):
    async def handler(reports):
        ctypes.PyDLL(None).usleep(300_000)
        reports.block_until_reported()

    (stall,) = watched(run, handler)
    assert "Reports.block_until_reported" in [frame.function for frame in stall.frames]


def test_a_callback_in_c_blames_no_frame_of_the_loop(run):
    async def handler(reports):
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        await reports.next()

    assert [stall.frames for stall in watched(run, handler)] == [[]]


def test_many_short_callbacks_are_not_called_a_block():
    async def handler(reports):
        def step():
            if not reports:
                time.sleep(0.002)

        for _ in range(5000):
            asyncio.get_running_loop().call_soon(step)
        await reports.next()

    (stall,) = watched(asyncio.run, handler)
    assert stall.detail in (stalls._MANY_CALLBACKS, stalls._NO_CALLBACK)


def test_an_endless_stall_is_blamed_again_after_each_cooldown():
    async def handler(reports):
        began = time.monotonic()
        for _ in range(3):
            reports.block_until_reported()
        assert time.monotonic() - began >= 0.1 + 2 * 0.2

    reports = watched(asyncio.run, handler, cooldown=0.2)
    assert all(stall.frames for stall in reports[:3])


def test_a_stall_just_before_the_exit_is_still_reported(run):
    async def handler(reports):
        ctypes.PyDLL(None).usleep(300_000)

    reports = watched(run, handler)
    reports.block_until_reported()
    assert len(reports) == 1


def test_a_loop_that_is_not_running_is_not_stalled():
    reports, loop = Reports(), asyncio.new_event_loop()
    watcher = Watcher(LagOptions(0.2), reports)
    loop.run_until_complete(watcher.__aenter__())
    assert not reports.arrived.acquire(timeout=0.8)
    loop.run_until_complete(asyncio.sleep(0))
    loop.run_until_complete(watcher.__aexit__())
    loop.close()
    assert reports == []


def test_a_report_that_fails_is_logged_and_the_applications_own_error_passes(caplog):
    failed = threading.Event()

    def report(stall, asked):
        failed.set()
        raise KeyError("ours")

    async def main():
        async with Watcher(LagOptions(0.05), report):
            assert failed.wait(30)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
    for thread in threading.enumerate():
        if thread.name.startswith("fleetprof-lag"):
            thread.join(30)
            assert not thread.is_alive()
    assert "KeyError: 'ours'" in caplog.text
