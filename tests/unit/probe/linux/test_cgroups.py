import pytest

from fleetprof_workers.probe.linux.cgroups import (
    CgroupMemory,
    MemoryReader,
    Mount,
    is_frozen,
    labels_in,
)

ID = "0123456789ab" + "c" * 52


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (f"0::/system.slice/docker-{ID}.scope\n", {"container": ID[:12]}),
        (f"4:memory:/docker/{ID}\n1:cpu:/\n", {"container": ID[:12]}),
        ("0::/system.slice/web.service\n", {"unit": "web.service"}),
        ("0::/user.slice/user@1000.service/app.slice/job.service\n", {"unit": "job.service"}),
        ("3:cpuset:/slurm/uid_1000/job_42/step_0\n", {"slurm_job": "42"}),
        ("0::/\n", {}),
    ],
)
def test_labels_from_control_groups(groups, expected):
    assert labels_in(groups) == expected


def test_memory_comes_from_the_cgroup_with_the_lowest_limit(tmp_path):
    for folder, limit, used in (("pod", 1000, 900), ("pod/app", "max", 500)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "memory.max").write_text(f"{limit}\n")
        (tmp_path / folder / "memory.current").write_text(f"{used}\n")
        (tmp_path / folder / "memory.stat").write_text("anon 1\ninactive_file 200\n")
    reader = MemoryReader(Mount("cgroup2", "/", str(tmp_path)))

    assert reader.of("0::/pod/app\n") == CgroupMemory(1000, 700)
    assert reader.of("0::/elsewhere\n") == reader.of("0::/../pod\n") == CgroupMemory()


@pytest.mark.parametrize(
    ("file", "state", "expected"),
    [
        ("v1/pod/app/freezer.state", "FROZEN", True),
        ("v1/pod/freezer.state", "FREEZING", True),
        ("v1/pod/app/freezer.state", "THAWED", False),
        ("v1/other/freezer.state", "FROZEN", False),
        ("v2/unit/cgroup.freeze", "1", True),
        ("v2/unit/cgroup.freeze", "0", False),
    ],
)
def test_either_version_can_freeze_a_process(tmp_path, file, state, expected):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{state}\n")
    mounts = [Mount("cgroup", "/", f"{tmp_path}/v1"), Mount("cgroup2", "/", f"{tmp_path}/v2")]

    assert is_frozen("7:freezer:/pod/app\n4:memory:/other\n0::/unit/main\n", mounts) == expected
