import os
from itertools import cycle, islice

import pytest

from fleetprof_workers.agent.flight.stalls import StallWatch
from fleetprof_workers.probe.process.target import TargetProcess
from support.flight_messages import Messages

LIB, SITE = "/usr/lib/python3.12/", "/opt/venv/lib/python3.12/site-packages/"
MODULE, MAIN = ("<module>", "/app/job.py", 90), ("main", "/app/job.py", 80)
SERVER = ("SyncWorker.handle", f"{SITE}gunicorn/workers/sync.py", 141)
VIEW, RECV = ("checkout", "/app/views.py", 7), ("SocketIO.readinto", f"{LIB}socket.py", 708)
FIT = ("Trainer.fit", f"{SITE}lightning/trainer.py", 500)
RESULT = ("Future.result", f"{LIB}concurrent/futures/_base.py", 451)
REQUEST = ("SyncWorker.handle_request", SERVER[1], 184)
POOL = [("_ExecutorManagerThread.run", f"{LIB}concurrent/futures/process.py", 9)]
WAIT = ("Condition.wait", f"{LIB}threading.py", 355)


def library(function):
    return function, f"{SITE}some/library.py", 1


def seconds_stalled(stacks, command="python job.py", silence=0):
    """Over 12 s in which the thread goes through the stacks in turn, one each second."""
    watch, messages = StallWatch(TargetProcess(2**31 - 1, 0, 0, command.split(), None)), Messages()
    for second, frames in enumerate(islice(cycle(stacks), 12)):
        watch.add(messages.at(second, frames, restarts=second % 5 == 0))
        stall = watch.longest(second + 1)
    stall = watch.longest(12 + silence)
    return stall.seconds if stall else 0


@pytest.mark.parametrize(
    "stacks",
    [
        [[SERVER, VIEW]],
        [[SERVER, VIEW, RECV]],
        [[SERVER, VIEW, library("retry")], [SERVER, VIEW, library("retry"), RECV]],
        [[MODULE, MAIN, ("all_reduce", f"{SITE}torch/distributed/distributed_c10d.py", 2900)]],
        [[MODULE, MAIN, ("_Iter._get_data", f"{SITE}torch/utils/data/dataloader.py", 1400), WAIT]],
        [[MODULE, MAIN, RESULT, WAIT]],
        [[MODULE, MAIN, ("Semaphore.acquire", WAIT[1], 507), WAIT]],
        [
            [
                MODULE,
                MAIN,
                ("Popen.communicate", f"{LIB}subprocess.py", 9),
                ("select", f"{LIB}selectors.py", 9),
            ]
        ],
        [[REQUEST, VIEW, ("Queue.get", f"{LIB}queue.py", 171), WAIT]],
    ],
    ids=[
        "a view sleeps",
        "a view reads",
        "a library retries",
        "a collective",
        "a data loader",
        "a future",
        "a semaphore",
        "a child",
        "a queue in a request",
    ],
)
def test_stalls(stacks):
    assert seconds_stalled(stacks) == 12


@pytest.mark.parametrize(
    "stacks",
    [
        [[MODULE, MAIN]],
        [[MODULE, MAIN, VIEW, ("Queue.get", f"{LIB}queue.py", 171), WAIT]],
        [[SERVER, RECV]],
        [[SERVER, VIEW, RECV], [("SyncWorker.wait", SERVER[1], 30)]],
        [[SERVER, VIEW], [SERVER, ("checkout", "/app/views.py", 8)]],
        [[MODULE, MAIN, FIT, library("forward")], [MODULE, MAIN, FIT, library("backward")]],
    ],
    ids=[
        "main sleeps",
        "a queue",
        "a library's thread",
        "request after request",
        "line after line",
        "training",
    ],
)
def test_not_stalls(stacks):
    assert seconds_stalled(stacks) <= 1


def test_an_installed_application_stalls_too_and_a_process_without_news_stays_stalled():
    installed = [[SERVER, ("checkout", f"{SITE}shop/views.py", 7), RECV]]

    assert seconds_stalled(installed, "gunicorn shop.wsgi", silence=8) == 20


@pytest.mark.parametrize(("others", "cpu_seconds"), [([POOL], 0.0), ([], 0.001)], ids=["a pool", "served"])
def test_a_wait_for_results_that_come_is_no_stall(others, cpu_seconds):
    watch, messages = StallWatch(TargetProcess(2**31 - 1, 0, 0, ["python"], None)), Messages()
    for second in range(5):
        message = messages.at(second, [MODULE, MAIN, RESULT, WAIT], others=others)
        message["threads"][0]["cpu_seconds"] = cpu_seconds
        watch.add(message)
    stall = watch.longest(5)

    assert not stall or stall.seconds <= 1


def test_a_pool_whose_workers_wait_for_it_stalls():
    worker = ("_WorkItem.run", f"{LIB}concurrent/futures/thread.py", 58)
    assert seconds_stalled([[worker, VIEW, RESULT, WAIT]]) == 12


def test_a_launcher_is_not_stalled_while_its_child_works(processes):
    child = processes.target("split")
    watch, messages = StallWatch(TargetProcess(os.getpid(), 0, 0, ["python"], None)), Messages()
    for second in range(5):
        watch.add(messages.at(second, [MODULE, MAIN, ("Popen._try_wait", f"{LIB}subprocess.py", 9)]))

    assert child.poll() is None and watch.longest(5) is None
