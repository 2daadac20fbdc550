import subprocess
import sys
from contextlib import closing

from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.samplers.builtin.reader.inspected_process import InspectedProcess
from support.recording import run, tell

# A reader moves between cores, so it gets its own process. It takes no report while its target lives.
_FOLLOW_TO_DEATH = """
import sys, time, psutil
from fleetprof_workers.agent.linux import procfs
from fleetprof_workers.agent.linux.cores import Cores
from fleetprof_workers.agent.samplers.builtin.reader.followed import FollowedProcess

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


def test_the_last_report_has_the_rss_from_just_before_the_death(processes):
    grower = processes.target("on_command", stdin=subprocess.PIPE)
    tell(grower, "grow")
    printed = subprocess.check_output([sys.executable, "-c", _FOLLOW_TO_DEATH, str(grower.pid)], timeout=60)

    assert int(printed) >= 60 * 2**20


def test_a_thread_that_is_still_listed_as_it_dies_is_not_taken_for_a_new_one(processes):
    target = processes.target("on_command", stdin=subprocess.PIPE)
    run(target, "lock_up")
    with closing(InspectedProcess(target.pid, procfs.stat(target.pid).start_ticks, None)) as process:
        process.list_threads()
        _, updater = process.threads.values()
        process.forget(updater)

        assert process.list_threads() == []
