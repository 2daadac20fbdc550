import pytest

from fleetprof_workers.probe.linux.system_calls import SystemCall

PRIVATE, REALTIME = 128, 256


@pytest.mark.parametrize(
    ("syscall", "operation", "value", "may_hold"),
    [
        pytest.param("futex", PRIVATE, 2, True, id="one of the C library's locks"),
        pytest.param("futex", 6 | PRIVATE, 0, True, id="a priority-inheriting mutex"),
        pytest.param("futex", 9 | PRIVATE | REALTIME, 0, False, id="a semaphore, as Python's locks are"),
        pytest.param("futex", PRIVATE, 0, False, id="an older glibc's condition variable"),
        pytest.param("read", PRIVATE, 2, False, id="another system call"),
        pytest.param("", 0, 0, True, id="a page fault"),
    ],
)
def test_which_sleeps_are_safe(syscall, operation, value, may_hold):
    arguments = (0x1000, operation, value, 0, 0, 0) if syscall else ()
    assert SystemCall(syscall, arguments, stack_pointer=1, program_counter=2).may_hold_a_lock == may_hold
