import gzip
import json

import pytest

from fleetprof.common.text import printable
from fleetprof.formats.catalog import RENDERERS
from fleetprof.formats.report import Report
from fleetprof.formats.text import summary_text
from fleetprof.model.summary import MissingMember, Summary
from fleetprof.profile.fleet.merge import Merger
from support.fleet_profiles import ALL_REDUCE, app, counted, dumped, hung_job
from support.profiles import AWKWARD_NAMES, dump, merge, weights_by_stack

GONE = [
    MissingMember(
        node_id="node-9", pid=77, profiling_id="x", code="no_such_process", detail="It has exited."
    ),
    MissingMember(node_id="node-8", code="agent_unreachable"),
]
WITH_WORDS = sorted(set(RENDERERS) - {"collapsed", "speedscope", "trace"})


def hung(missing=GONE):
    return Report(merge("stacks", hung_job()), "the-id", merged=True, missing=missing)


def busy(**limits):
    merger = Merger("cpu", **limits)
    for pid in range(1, 9):
        merger.add(counted({"serve": 500, "rebuild" if pid == 8 else "log": 500}, pid=pid))
    return Report(merger.result(), "the-id", merged=True, missing=GONE)


def readable(name, report):
    output = RENDERERS[name](report)
    return gzip.decompress(output).decode(errors="ignore") if name == "pprof" else output.decode()


def test_text_gives_the_answer_then_each_stack_once():
    assert readable("text", hung()) == (
        "63 wait in all_reduce; rank 17 on node-4 is in load_batch.\n"
        f"{hung().summary.outliers[0].detail}\n"
        "    Next: fleetprof stacks --pid 1017 --node node-4 --repeat 3\n"
        "\n"
        "No result from pid 77 on node-9. no_such_process: It has exited.\n"
        "No result from node-8. agent_unreachable\n"
        "\n"
        "Where the ranks' stacks part\n"
        "  rank 17 [odd]: train (app/main.py:28) > load_batch (app/main.py:12) > "
        "SocketIO.readinto (socket.py:707)\n"
        "  ranks 0-16, 18-63: train (app/main.py:30) > "
        "all_reduce (torch/distributed/distributed_c10d.py:2050)\n"
        "\n"
        "1 process (training-rank) waiting in load_batch [odd]\n"
        "  rank 17 on node-4 (pid 1017)\n"
        "    SocketIO.readinto (socket.py:707)\n"
        "    load_batch (app/main.py:12)\n"
        "    train (app/main.py:28)\n"
        "\n"
        "63 processes (training-rank) waiting in all_reduce\n"
        "  rank 0 on node-0 (pid 1000), rank 1 on node-0 (pid 1001), rank 2 on node-0 (pid 1002), "
        "rank 3 on node-0 (pid 1003) and 59 more\n"
        "    all_reduce (torch/distributed/distributed_c10d.py:2050)\n"
        "    train (app/main.py:30)\n"
        "\n"
        "stacks of 64 processes (2 missing)\n"
        "64 threads at one moment.\n"
        "Id: the-id\n"
    )


@pytest.mark.parametrize("name", WITH_WORDS)
def test_formats_with_text_name_outliers_and_missing_members(name):
    assert "63 wait in all_reduce; rank 17 on node-4 is in load_batch" in readable(name, hung())
    output = readable(name, busy())
    assert "pid 8 on node-1 spends 50% of its time in rebuild" in output
    assert all(word in output for word in ("node-9", "no_such_process", "node-8", "agent_unreachable"))


def test_speedscope_can_say_only_how_many_are_missing():
    assert json.loads(readable("speedscope", busy()))["name"] == "cpu profile of 8 processes (2 missing)"


@pytest.mark.parametrize("report", [hung, busy])
def test_a_client_gets_the_same_text_from_the_json(report):
    summary = Summary.model_validate_json(readable("summary", report()))
    assert summary_text(summary, "the-id") == readable("text", report())


def test_with_no_outlier_the_text_leads_with_the_profile_and_one_command_for_a_role():
    counts = {"serve": 990, **{f"rare{number}": 1 for number in range(10)}}
    members = [
        counted(counts, pid=pid, labels={"role": "worker"}, command=f"spawn {pid}") for pid in (1, 2, 3)
    ]
    text = readable("text", Report(merge("cpu", members), merged=True))
    title, command = text[text.index("cpu profile") :].splitlines()[:2]
    assert (title, command) == ("cpu profile of 3 processes", "3 workers: spawn 1")
    assert text.index("serve") < text.index("Note: None of the 3 processes stands out from its peers.")
    assert text.partition("Top functions")[2].count(" rare") == 4


def test_locals_are_not_hidden_by_groups():
    assert "rows: [1, 2]" in readable("text", Report(merge("stacks", [dump(), dump()]), merged=True))


@pytest.mark.parametrize("name", RENDERERS)
def test_a_pooled_merge_loses_nothing(name):
    pooled, whole = busy(max_runs=4), busy()
    assert weights_by_stack(pooled.profile) == weights_by_stack(whole.profile)
    if name in ("viewer", "html", "pprof", "trace"):
        assert "rebuild" in readable(name, pooled)
    else:
        assert readable(name, pooled) == readable(name, whole)


@pytest.mark.parametrize("name", RENDERERS)
@pytest.mark.parametrize("kind", ["cpu", "stacks", "memory"])
def test_a_batch_with_no_result_renders(name, kind):
    output = readable(name, Report(merge(kind, []), merged=True, missing=GONE))
    assert ("node-9" in output) == (name in WITH_WORDS)


def awkward_batch(text):
    options = {"node": text, "labels": {"role": text, "rank": text}}
    members = [dumped([app(text)] if pid == 1 else ALL_REDUCE, pid=pid, **options) for pid in range(1, 5)]
    missing = [MissingMember(node_id=text, code=text, detail=text)]
    return Report(merge("stacks", members), merged=True, missing=missing)


@pytest.mark.parametrize("name", sorted(set(RENDERERS) - {"pprof"}))
def test_members_names_are_safe_on_a_terminal(name):
    output = readable(name, awkward_batch("".join(AWKWARD_NAMES))).replace("\n", "")
    assert printable(output) == output
