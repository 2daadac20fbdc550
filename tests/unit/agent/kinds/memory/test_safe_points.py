import pytest

from fleetprof_workers.agent.kinds.memory.attach.safe_points import _FUTEX, ThreadRegisters

PRIVATE, REALTIME = 128, 256


@pytest.mark.parametrize(
    ("syscall", "operation", "value", "may_hold"),
    [
        pytest.param(_FUTEX, PRIVATE, 2, True, id="one of the C library's locks"),
        pytest.param(_FUTEX, 6 | PRIVATE, 0, True, id="a priority-inheriting mutex"),
        pytest.param(_FUTEX, 9 | PRIVATE | REALTIME, 0, False, id="a semaphore, as Python's locks are"),
        pytest.param(_FUTEX, PRIVATE, 0, False, id="an older glibc's condition variable"),
        pytest.param(_FUTEX + 1, PRIVATE, 2, False, id="another system call"),
        pytest.param(-1, 0, 0, True, id="a page fault"),
    ],
)
def test_which_sleeps_are_safe(syscall, operation, value, may_hold):
    assert (
        ThreadRegisters(syscall, [0x1000, operation, value, 0, 0, 0], sp=1, pc=2).may_hold_a_lock == may_hold
    )
