import asyncio
from types import SimpleNamespace

from fleetprof_workers.probe.kinds.memory import injection
from fleetprof_workers.probe.kinds.memory.channel import TracerMessage


def test_a_target_that_dies_just_after_it_started_tracing_keeps_its_capture(monkeypatch):
    """On a crowded node, a wait for the message can time out in the same moment that it arrives."""
    messages = iter([None, TracerMessage("started", "now", "")])

    async def attach(*_):
        return "injected"

    async def next_message(_):
        return next(messages)

    monkeypatch.setattr(injection, "_attach", attach)
    monkeypatch.setattr(injection.safety, "check_state", lambda _: None)
    capture = SimpleNamespace(
        target=SimpleNamespace(pid=7, is_alive=lambda: False),
        node=SimpleNamespace(settings=SimpleNamespace(attach_timeout=60)),
        stop=asyncio.Event(),
        in_batch=False,
    )
    channel = SimpleNamespace(connected=True, next_message=next_message)

    assert asyncio.run(injection.inject(capture, channel, 0)).event == "started"
