"""No operation with default options disturbs its target. Each check is also shown to notice a disturbance."""

import mmap
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harm import Family
from support.operations import OPERATIONS
from support.processes import Processes
from support.service import Service
from support.waiting import wait_for

# Each version keeps two workers busy, so the others wait for CI's second run.
VERSIONS = (
    "3.12",
    *(pytest.param(each, marks=pytest.mark.ci) for each in ("3.10", "3.14")),
)
# These read as `cpu` and `stacks` do, and take the longest to see both workers.
_SLOW = ("gil", "repeated stacks", "locals")
NAMES = [pytest.param(name, marks=pytest.mark.ci if name in _SLOW else ()) for name in OPERATIONS]
MIB = 2**20


@pytest.fixture(scope="module")
def fleet():
    with Service() as service:
        service.start(agent=False).start_agent("alpha", "--allow-recording", "--allow-locals")
        yield service
        assert "Traceback" not in service.log("api") + service.log("worker") + service.log("alpha")


@pytest.fixture(scope="module")
def families(request, tmp_path_factory):
    selected = [item for item in request.session.items if "outcomes" in item.fixturenames]
    versions = {item.callspec.params["version"] for item in selected if item.module is request.module}
    folder = tmp_path_factory.mktemp("harm")
    with Processes() as started:
        yield {version: Family(started, version, folder, uuid.uuid4().hex) for version in versions}


@pytest.fixture(scope="module", params=NAMES)
def outcomes(request, fleet, families):
    """One operation on all versions at once, to save time. Each outcome is a future of the harm done."""

    def operate(family):
        with family.new_workers():
            OPERATIONS[request.param](fleet, family)
            return family.harm()

    with ThreadPoolExecutor() as pool:
        return {version: pool.submit(operate, family) for version, family in families.items()}


@pytest.fixture
def family(processes, tmp_path):
    """One that no recorder has selected."""
    family = Family(processes, "3.12", tmp_path, uuid.uuid4().hex)
    with family.new_workers():
        yield family


@pytest.mark.parametrize(
    ("worker", "faults"),
    [
        ("spinner", ["voluntary switches"]),
        ("streamer", ["short writes", "short sends", "EINTR", "tracers seen"]),
    ],
)
@pytest.mark.ci
def test_pausing_is_noticed(fleet, family, worker, faults):
    pid, unseen = getattr(family, worker), {f"{worker}: {fault}" for fault in faults}

    def has_seen_all():
        record = fleet.capture(kind="wall", pid=pid, sampling="pausing", rate=500, duration=0.3)
        assert record["status"] == "finished", record["error"]
        unseen.difference_update(family.harm())
        return not unseen

    wait_for(has_seen_all, "each kind of disturbance", 120)


@pytest.mark.ci
def test_a_careless_reader_is_noticed(family):
    with open(f"/proc/{family.spinner}/mem", "r+b", buffering=0) as memory:
        for address in family.addresses["untouched"].values():
            os.pread(memory.fileno(), 2 * MIB, address)
        for offset in range(0, 256 * MIB, 2 * MIB):
            os.pread(memory.fileno(), 1, family.addresses["untouched"]["reserved"] + offset)
        # Only some kernels copy a page to pin it, and all do when it is written.
        inherited = family.addresses["inherited"]
        for address in range(inherited, inherited + 3 * MIB, mmap.PAGESIZE):
            os.pwrite(memory.fileno(), os.pread(memory.fileno(), 1, address), address)
    # Reading reserved memory maps the kernel's page of zeros, which shows only in the page tables.
    untouched = [f"of the untouched {name}" for name in ("private file", "shared file", "shared memory")]
    expected = {f"spinner: KiB {what}" for what in ("copied", "of RSS", "of page tables", *untouched)}
    assert expected <= set(family.harm())


@pytest.mark.parametrize("version", VERSIONS)
def test_the_target_does_not_notice(outcomes, version):
    harm = outcomes[version].result()
    assert not harm, ", ".join(f"{what} +{more}" for what, more in harm.items())
