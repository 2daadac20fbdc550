import pytest

from support.compiler import compile_library
from support.pythons import python_of
from support.recording import Recorded, run
from support.waiting import wait_for

pytestmark = pytest.mark.ci

# Preloaded, it delays each new thread before CPython's own code, as a crowded node does.
SLOW_THREAD_START = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
static void *(*start)(void *);
static void *start_late(void *argument) { usleep(500000); return start(argument); }
int pthread_create(void *thread, void *attributes, void *function, void *argument) {
    int (*create)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
    start = function;
    return create(thread, attributes, start_late, argument);
}
"""


@pytest.fixture(scope="module")
def targets(fleet, shared_processes, tmp_path_factory):
    """Each has started a thread while it was recorded."""
    recorded = Recorded(fleet, shared_processes).add_recorder()
    slow = {"LD_PRELOAD": compile_library(SLOW_THREAD_START, tmp_path_factory.mktemp("preload"))}
    # Until a thread starts, its state has its parent's id on 3.11, and none from 3.12 on.
    targets = {version: recorded.start(python=python_of(version), env=slow) for version in ("3.11", "3.12")}
    targets["renamed"] = recorded.start()
    recorded.wait(*(target.pid for target in targets.values()), seconds=0.1)
    for name, target in targets.items():
        run(target, "start_worker" if name == "renamed" else "lock_up")
    return targets


def wait_for_thread(fleet, target, name, function):
    def is_shown():
        id = fleet.capture(kind="wall", pid=target.pid, last=5)["profiling_id"]
        query = {"format": "collapsed", "thread": name}
        return f"{function} (" in fleet.http.get(f"/profiles/{id}/result", params=query).text

    wait_for(is_shown, f"thread {name} in {function}", 10, pause=0.3)


@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_a_thread_that_is_slow_to_start_gets_its_stack_and_its_name(fleet, targets, version):
    wait_for_thread(fleet, targets[version], "updater", "take_lock")


def test_a_thread_that_renames_itself_has_its_new_name(fleet, targets):
    wait_for_thread(fleet, targets["renamed"], "job 7", "read_shard")
