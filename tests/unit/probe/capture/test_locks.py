import asyncio
import random

import pytest

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.rpc.ledger import Ledger
from fleetprof_workers.probe.capture.locks import Slots, Stopped


def test_single_requests_go_ahead_of_batch_members_and_the_stopped_give_up_their_place():
    async def scenario():
        slots, order = Slots(1), []
        stops = {name: asyncio.Event() for name in ("member-1", "stopped", "member-2", "single")}

        async def take(name):
            async with slots.hold(stops[name], in_batch=name.startswith("member")):
                order.append(name)

        async with slots.hold(asyncio.Event(), in_batch=False):
            tasks = [asyncio.create_task(take(name)) for name in stops]
            await asyncio.sleep(0)
            stops["stopped"].set()
            await asyncio.wait([tasks[1]])
        await asyncio.wait(tasks)
        assert isinstance(tasks[1].exception(), Stopped)
        return order

    assert asyncio.run(scenario()) == ["single", "member-1", "member-2"]


@pytest.mark.parametrize(
    ("in_batch", "expected"),
    [([True, True, True, False, False], [0, 1, 3]), ([False, False, False, True], [0, 1])],
)
def test_spare_slots_are_for_single_requests_behind_a_batch(in_batch, expected):
    async def scenario():
        slots, running, over = Slots(2, spare=1), [], asyncio.Event()

        async def take(index):
            async with slots.hold(asyncio.Event(), in_batch=in_batch[index]):
                running.append(index)
                await over.wait()

        tasks = [asyncio.create_task(take(index)) for index in range(len(in_batch))]
        await asyncio.sleep(0)
        assert running == expected
        over.set()
        await asyncio.gather(*tasks)
        assert len(running) == len(in_batch)

    asyncio.run(scenario())


def test_a_large_result_is_spooled_until_it_is_released():
    result = random.Random(1).randbytes(3 * 2**20 + 1)
    runs = []

    async def capture(stop):
        runs.append(stop)
        return pb.GetProfilingStatsReply(), result

    async def scenario():
        ledger = Ledger()
        first, second = await asyncio.gather(*(ledger.capture_once("id", capture) for _ in range(2)))
        assert first is second
        assert (first.result, first.result_bytes) == (b"", len(result))
        ledger.sweep()
        assert b"".join(ledger.get("id").chunks()) == result
        ledger.release("id")
        assert await ledger.capture_once("id", capture) is None
        assert not ledger.unclaimed()

    asyncio.run(scenario())
    assert len(runs) == 1


def test_an_id_is_not_captured_again_after_its_entry_is_swept(monkeypatch):
    monkeypatch.setattr("fleetprof_workers.agent.rpc.ledger._KEEP_SECONDS", -1)
    monkeypatch.setattr("fleetprof_workers.agent.rpc.ledger._MAX_RETIRED", 1)

    async def capture(stop):
        return pb.GetProfilingStatsReply(), b"result"

    async def scenario():
        ledger = Ledger()
        for profiling_id in ("forgotten", "retired"):
            assert await ledger.capture_once(profiling_id, capture, age_seconds=7200)
            ledger.sweep()
        assert await ledger.capture_once("retired", capture) is None
        assert await ledger.capture_once("forgotten", capture, age_seconds=7200) is None
        assert await ledger.capture_once("new", capture)

    asyncio.run(scenario())
