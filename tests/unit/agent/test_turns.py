import asyncio
import random

from fleetprof_protos.v1 import reporter_pb2 as pb
from fleetprof_workers.agent.ledger import Ledger
from fleetprof_workers.agent.turns import Slots, Stopped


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
