import pytest

from fleetprof.common.errors import FleetprofError
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.preflight import policy
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.process.target import TargetProcess

TARGET = TargetProcess(pid=42, start_ticks=1, uid=54321, arguments=["python", "web.py"], interpreter=None)


@pytest.mark.parametrize(
    ("rights", "obstacle", "remedy"),
    [
        (Rights(54321, False, 1), "ptrace_scope is 1", "fleetprof exec"),
        (Rights(54321, False, 2), "ptrace_scope is 2", "CAP_SYS_PTRACE"),
        (Rights(0, True, 3), "ptrace_scope is 3", "reboot"),
        (Rights(54320, False, 1), "another user", "fleetprof exec"),
        (Rights(0, False, 0), "lacks the capability", "cap_add"),
        (Rights(0, True, 0), "kernel refused", "seccomp"),
        (Rights(54321, False, 0), "undumpable", "fleetprof exec"),
    ],
)
def test_a_refusal_names_the_real_obstacle(rights, obstacle, remedy):
    error = explain_refusal(TARGET, rights)

    assert error.code == "permission_denied"
    assert obstacle in error.detail
    assert remedy in error.remedy


def settings(**limits):
    return AgentSettings(url="http://127.0.0.1:1", token="t", **limits)


@pytest.mark.parametrize(
    ("limits", "flag"),
    [
        ({"allow_user": ["root"]}, "--allow-user"),
        ({"allow_command": ["*train.py*"]}, "--allow-command"),
        ({"allow_command": ["*"], "deny_command": ["*web*"]}, "--deny-command"),
    ],
)
def test_the_policy_names_the_flag_that_refuses_the_target(limits, flag):
    with pytest.raises(FleetprofError, match=f"target_not_allowed.*{flag}"):
        policy.check_target(settings(**limits), TARGET)


def test_the_policy_admits_what_it_lists():
    assert policy.allows(settings(allow_user=["root", "54321"], allow_command=["a", "* web.py"]), TARGET)
