"""Ranks, groups and steps: always on a stand-in, and with --all on real PyTorch and MPI."""

import json
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest

from fleetprof.formats.report import Report
from fleetprof.formats.shared.answer import statements
from support.processes import TARGETS, read_line, require_program
from support.profiles import merge
from support.pythons import python_of
from support.training import real_environment, stand_in
from support.waiting import wait_for


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return stand_in(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def job(processes, packages):
    def start(*ranks, libraries="libtorch_python.so", env=None, **options):
        env = {"PYTHONPATH": str(packages), "LIBRARIES": libraries, **(env or {})}
        return processes.target("stand_in_job", *ranks, env=env, **options).pid

    return start


def report(agent, pid, kind="stacks", duration=1.0, **options):
    return Report(agent.capture(kind, pid, duration, subprocesses=True, **options).profile).summary


def first_line(summary):
    return statements(summary)[0].text


def faults(summary):
    return [finding.code for finding in summary.findings if finding.fault]


@pytest.mark.parametrize("version", [pytest.param("3.10", marks=pytest.mark.ci), "3.14"])
def test_ranks_and_groups_are_read_from_the_processes_whatever_their_variables_say(agent, job, version):
    misleading = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
    calls = "dist.recv(0, 2)", "dist.all_reduce(0, groups[0])", "dist.all_reduce(0, group=groups[1])"
    summary = report(agent, job(*calls, env=misleading, python=python_of(version)))

    assert [process.labels["rank"] for process in summary.processes[1:]] == ["0", "1", "2"]
    assert faults(summary) == ["ranks_waiting"]
    assert "Rank 0 on lone (pid" in first_line(summary) and "in recv with rank 2" in first_line(summary)
    assert "in all_reduce on the group 1 of ranks 0-1" in first_line(summary)


def test_a_short_wait_for_a_stage_is_named_but_is_no_fault(agent, job):
    summary = report(
        agent, job("dist.recv(0, 1)", "read_shard()", "dist.recv(0, group=groups[1], group_src=0)")
    )

    assert (faults(summary), summary.outliers) == ([], [])
    assert "is in read_shard" in first_line(summary) and "Ranks 0, 2 wait for it in recv" in first_line(
        summary
    )


def test_ranks_that_spin_in_different_calls_of_mpi_have_not_moved(agent, processes, packages):
    ranks = []
    for rank, call in enumerate(["Allreduce", "Barrier"]):
        env = {"PYTHONPATH": str(packages), "LIBRARIES": "libmpi.so.12", "PMI_RANK": str(rank)}
        ranks.append(
            processes.target("stand_in_job", "--rank", rank, 2, f"torch.libmpi.MPI_{call}()", env=env)
        )
    profiles = [agent.capture("stacks", each.pid, repeat=2, interval=0.2).profile for each in ranks]
    summary = Report(merge("stacks", profiles), merged=True).summary

    assert len(summary.movement.unmoved) == 2
    assert {call["collective"] for call in summary.findings[0].evidence["calls"]} == {
        "MPI_Allreduce",
        "MPI_Barrier",
    }


def test_a_spin_in_a_devices_driver_is_a_wait(agent, job):
    (rank,) = psutil.Process(
        job("torch.libcuda.cudaStreamSynchronize()", libraries="libcuda.so.1")
    ).children()
    captured = agent.capture("stacks", rank.pid, repeat=2, interval=0.2)

    assert "waited for the GPU" in first_line(captured.summary)
    assert "cudaStreamSynchronize" in first_line(captured.summary)


def test_a_step_with_accumulation_is_timed_and_split(agent, job):
    (rank,) = psutil.Process(job("train()", favoured=True)).children()
    summary = agent.capture("wall", rank.pid, 1.5).summary
    steps = summary.processes[0].steps

    # A sleep takes longer on a busy machine, but a step has two rounds however long they take.
    assert steps.seconds > 0.14 and steps.count <= 9
    assert next(iter(steps.phases)) == "backward" and steps.phases.keys() >= {"forward", "optimizer"}
    assert first_line(summary).startswith("A step takes")


@pytest.fixture(params=["3.10", "3.14"])
def environment(request):
    return real_environment(request.param)


@pytest.fixture
def torchrun(processes, environment, tmp_path):
    def start(ranks, *arguments):
        argv = [
            environment / "torchrun",
            "--standalone",
            f"--nproc-per-node={ranks}",
            TARGETS / "training.py",
        ]
        env = {"OMP_NUM_THREADS": "1", "TIMERS": str(tmp_path / "timers")}
        launcher = processes.start([*argv, *map(str, arguments)], stdout=subprocess.PIPE, bufsize=0, env=env)
        assert read_line(launcher, 120) == "ready"
        return launcher.pid

    return start


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "root", "phrase"), [("stuck-stage", 1, "is in load_next"), ("wrong-group", 3, "on the group 3")]
)
def test_the_root_of_a_real_hang_is_named(agent, torchrun, mode, root, phrase):
    take = partial(report, agent, torchrun(4, mode))
    summary = wait_for(lambda: faults(summary := take()) and summary, "a fault", 60)

    assert first_line(summary).startswith(f"Rank {root} on lone") and phrase in first_line(summary)


@pytest.mark.long
@pytest.mark.parametrize("seconds", [0.1, 1, 5])
@pytest.mark.parametrize(("mode", "ranks"), [("ddp", 2), ("fsdp", 2), ("pipeline", 3), ("subgroups", 4)])
def test_a_healthy_job_raises_no_fault(agent, torchrun, mode, ranks, seconds):
    pid = torchrun(ranks, mode, seconds)

    assert [faults(report(agent, pid)) for _ in range(9)] == [[]] * 9


@pytest.mark.long
def test_real_steps_agree_with_the_jobs_own_timers(agent, torchrun, tmp_path):
    pid = torchrun(3, "slow-data", 0.3)
    captured = agent.capture("wall", pid, 10, subprocesses=True)

    assert (
        captured.findings["slow_rank"].evidence["rank"],
        captured.findings["slow_rank"].evidence["phase"],
    ) == (1, "data")
    for process in captured.summary.processes[1:]:
        timers = json.loads((tmp_path / f"timers.{process.labels['rank']}").read_text().splitlines()[-1])
        timers["waiting"] = timers.pop("backward and waiting") - timers["backward"]
        whole, steps = sum(timers.values()), process.steps
        assert steps.seconds == pytest.approx(whole, rel=0.1)
        for phase, seconds in timers.items():
            assert steps.phases.get(phase, 0) / steps.seconds == pytest.approx(seconds / whole, abs=0.05)


@pytest.mark.long
def test_a_deadlock_in_real_mpi_is_a_mismatch(agent, processes, environment, tmp_path):
    # mpi4py's wheel wants the name that MPICH's own builds have.
    (tmp_path / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    code = (
        "from mpi4py.MPI import COMM_WORLD as c; import numpy as n; one = n.ones(4); c.Barrier(); "
        "print('ready', flush=True)\nc.Barrier() if c.rank == 1 else c.Allreduce(one, one.copy())"
    )
    argv = [require_program("mpiexec.mpich"), "-n", "3", environment / "python", "-c", code]
    read_line(
        launcher := processes.start(
            argv, stdout=subprocess.PIPE, bufsize=0, env={"LD_LIBRARY_PATH": str(tmp_path)}
        )
    )
    summary = report(agent, launcher.pid, repeat=2)

    assert "rank 1 in MPI_Barrier" in first_line(summary)
    assert len(summary.movement.unmoved) == 3


@pytest.mark.long
def test_a_tensors_storage_counts_once(agent, processes, environment):
    code = "import torch; kept = [torch.ones(2**18) for _ in range(100)]\n"
    code += "views = [each[1:] for each in kept]; print(); input()"
    target = processes.start(
        [environment / "python", "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    target.stdout.readline()
    holders = agent.capture("heap", target.pid).summary.holders

    assert sum(h.bytes for h in holders if h.path in ("__main__.kept", "__main__.views")) == pytest.approx(
        100 * 2**20, rel=0.02
    )
