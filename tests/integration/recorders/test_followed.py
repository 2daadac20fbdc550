import subprocess
import sys

from support.inspected import inspected
from support.recording import run, tell

# A reader moves between cores, so it gets its own process. It takes no report while its target lives.
_FOLLOW_TO_DEATH = """
import sys, time, psutil
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.samplers.builtin.reader.followed import FollowedProcess

target = psutil.Process(int(sys.argv[1]))
followed = FollowedProcess(target.pid, procfs.stat(target.pid).start_ticks, Cores(), 19)
while target.memory_info().rss < 60 * 2**20:
    time.sleep(0.02)
followed.is_due(time.monotonic())
target.kill()
while not followed.has_ended:
    time.sleep(0.02)
    if followed.is_due(now := time.monotonic()):
        followed.tick(now, now, 0.01, is_late=False)
print(followed.take_messages(now)[-1]["rss_bytes"])
"""
# Its second tick comes too soon for a survey, and its target then stays asleep, so no later tick is taken.
_FOLLOW_TO_SLEEP = """
import os, signal, sys, time
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.cores import Cores
from fleetprof_workers.probe.samplers.builtin.reader.followed import FollowedProcess

pid = int(sys.argv[1])
followed = FollowedProcess(pid, procfs.stat(pid).start_ticks, Cores(), 19)
followed.tick(now := time.monotonic(), now + 0.05, 0.01, is_late=False)
print(followed.take_messages(now)[-1]["threads"][0]["activity"])
os.kill(pid, signal.SIGUSR1)
while procfs.stat(pid).state != "S":
    time.sleep(0.01)
followed.tick(now, now + 0.1, 0.01, is_late=False)
print(followed.take_messages(now)[-1]["threads"][0]["activity"])
"""


def test_a_thread_that_falls_asleep_between_surveys_is_not_left_as_running(processes):
    code = (
        "import os, signal\nsignal.signal(10, lambda *_: os.read(0, 1))\nprint(flush=True)\nwhile True: pass"
    )
    target = processes.start([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    target.stdout.readline()
    printed = subprocess.check_output([sys.executable, "-c", _FOLLOW_TO_SLEEP, str(target.pid)], timeout=60)

    assert printed.split() == [b"running", b"other"]


def test_the_last_report_has_the_rss_from_just_before_the_death(processes):
    grower = processes.target("on_command", stdin=subprocess.PIPE)
    tell(grower, "grow")
    printed = subprocess.check_output([sys.executable, "-c", _FOLLOW_TO_DEATH, str(grower.pid)], timeout=60)

    assert int(printed) >= 60 * 2**20


def test_a_thread_that_is_still_listed_as_it_dies_is_not_taken_for_a_new_one(processes):
    target = processes.target("on_command", stdin=subprocess.PIPE)
    run(target, "lock_up")
    with inspected(target.pid) as process:
        process.list_threads()
        _, updater = process.threads.values()
        process.forget(updater)

        assert process.list_threads() == []
