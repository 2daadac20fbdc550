"""Our own tests, in an emulated arm64 machine."""

import re

import pytest

from support import arm64

pytestmark = [pytest.mark.long, pytest.mark.alone, pytest.mark.timeout(3600)]

# By file under tests/integration, the tests.
READING = {
    "agent/test_reader.py": """
        a_dump_equals_the_targets_own_view local_variables_are_shown_within_limits
        a_second_interpreter_hides_nothing
    """,
    "agent/test_stacks.py": """
        a_dump_has_each_threads_state_and_what_it_waits_for a_stopped_target_is_read_and_stays_stopped
    """,
    "agent/test_deadlocks.py": """
        a_deadlock_is_found_whatever_the_other_threads_do the_cycle_of_rlocks_is_named
    """,
    "agent/test_old_pythons.py": "threads_in_a_pid_namespace_have_their_own_stacks",
    "agent/test_tasks.py": "a_dump_has_the_tasks_that_asyncio_lists a_dump_has_each_greenlets_own_frames",
    "agent/test_heap.py": "holders_and_counts_are_what_the_target_measured",
    "agent/test_native.py": """
        a_dump_agrees_with_pystack_and_wakes_no_thread a_signal_handler_is_under_what_it_interrupted
        from_another_core_only_long_calls_get_native_frames
        a_thread_in_a_function_that_calls_nothing_has_its_callers
        a_wall_profile_has_sleeping_threads_and_those_without_python
    """,
    "agent/test_discovery.py": "from_a_cgroup_namespace_the_limits_of_other_cgroups_are_read",
}
# These need the samplers' usual rates.
SAMPLING = {
    "agent/test_reader.py": "a_child_forked_in_c_has_its_own_thread_only",
    "agent/test_native.py": "native_frames_stand_under_the_right_python_frames_with_no_stop[3.11]",
    "recorders/test_looking_back.py": "a_spike_is_named_afterwards_and_adds_up_to_the_kernels_count",
    "recorders/test_last_words_and_stalls.py": """
        a_process_that_was_killed_as_it_grew_leaves_its_line_and_its_rss
        a_crash_is_stored_and_clean_exits_are_not a_lock_and_a_blocked_loop_are_stalls
    """,
}


@pytest.mark.parametrize("tests", [READING, SAMPLING], ids=["reading", "sampling"])
def test_the_reader_tasks_the_census_native_frames_and_recorders(tmp_path, tests):
    chosen = [
        f"tests/integration/{file}::test_{name}" for file, names in tests.items() for name in names.split()
    ]
    status, said = arm64.run_inside(
        ["pytest", "--verbose", "--tb=short", "--durations=10", "--all", "-m", "ci or not long", *chosen],
        tmp_path,
        own_clock=tests is SAMPLING,
    )
    print(said)

    assert status == 0 and not re.search(r"\d+ (skipped|failed)", said)
    assert all(name in said for name in chosen)
