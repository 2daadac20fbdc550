import csv
import io
import json
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetprof.cli.inputs import targets_file
from fleetprof.cli.inputs.targets_file import read_targets
from fleetprof.common.errors import FleetprofError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
BOTH = [("web-1", None, 4242), ("web-2", None, 17)]
CSV = "node_id,pid\nweb-1,4242\nweb-2,17\n"


def read(content):
    data = content.encode() if isinstance(content, str) else content
    return [(target.node_id, target.ip, target.pid) for target in read_targets(data, "hosts.csv")]


def refusal(content):
    with pytest.raises(FleetprofError) as refused:
        read(content)
    assert refused.value.code == "invalid_request"
    assert refused.value.remedy
    return refused.value.detail


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        *(CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CSV.replace("\n", "\r\n") + "\x1a",
        CSV.replace("\n", "\r"),
        "node_id;pid;note\nweb-1;4242;café, crème\nweb-2;17;\n".encode("cp1252"),
        "node_id;pid;note\r\nweb-1;4242;Москва ђЃ\r\nweb-2;17;\r\n".encode("cp1251"),
        "web-1:4242 # 東京サーバ\nweb-2:17".encode("cp932"),
        "web-1:4242 # café\r\nweb-2:17\r\n".encode("utf-16-le"),
        "sep=;\nNode ID;PID\nweb-1;4.242\nweb-2;17,00\n;\n",
        "PID\tNODE_ID\n4242\tweb-1\n\n\t\n17\tweb-2",
        "Hosts by node and pid,,\nExported 2026-01-05,,\n,,\nnode_id,pid,\nweb-1,4242,\nweb-2,17,\n",
        "# node_id, pid and why\nnode_id, pid\nweb-1, 4242  # the master\n# web-9,1\nweb-2 , 17\n",
        "# node_id,pid\nweb-1,4242\nweb-2,17\n",
        "#,Node,PID\n1,web-1,4242\n2,web-2,17\n",
        ",node_id,pid\n0,web-1,4242.0\n1,web-2,17.0\n",
        'note,node_id,pid\n"two\n# lines, ""quoted""",web-1,"4,242"\n,"web-2",="17"\n',
        "node_id,pid,note\nweb-1,4242,slow, often\nweb-2,17\n",
        "node_id,ppid,pid,host\nweb-1,1,4242,a\nweb-2,1,17,b\n",
        "node_id,pid\nweb-1,4242\n\ufeffpid,node_id\n17,web-2\n",
        "node_id,pid\nweb-1\u200b,\u00a04242\nweb-2,1.70E+01\nweb-1,4242\n",
        CSV + "Total,4259\n",
        "| Node | PID |\n|---|--:|\n| `web-1` | 4242 |\n| web-2 | 17 |\n",
        "NODE    PID   COMMAND\nweb-1   4242  gunicorn: worker [app]\nweb-2   17    celery -A x\n",
        "web-1:4242\n\n# web-3:1\n  web-2 : 17  # why\n",
        "# each node and its pid\nweb-1:4242\nweb-2:17\n",
        "Targets for 5 January\nnode:pid\nweb-1:4242\nweb-2:17\n",
        "web-1,4242\nweb-2 17\n",
        '[{"node_id": "web-1", "pid": 4242}, {"Node_ID": "web-2", "PID": "17", "note": {"pid": 1}}]',
        '{"kind": "cpu", "targets": [{"node_id": "web-1", "pid": 4242}, "web-2:17"]}',
        '{"items": [["web-1", 4242], {"node_id": "web-2", "ip": null, "pid": 17}], "next_cursor": null}',
        '// why\n{"node_id": "web-1", "pid": 4242}\n\n{\n  "node_id": "web-2",\n  "pid": 17\n}\n',
        '```json\n["web-1:4242", "web-2:17",]\n```\n',
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == BOTH


def test_addresses_are_told_from_node_ids():
    assert read("10.0.0.1:5\n[fd00::1]:6\nfd00::2:7\n") == [
        (None, "10.0.0.1", 5),
        (None, "fd00::1", 6),
        (None, "fd00::2", 7),
    ]
    assert read("node_id,ip,pid\nweb-1,10.0.0.1,5\n,10.0.0.2,6\n") == [
        ("web-1", None, 5),
        (None, "10.0.0.2", 6),
    ]


def test_a_node_may_have_a_name_that_looks_like_something_else():
    assert read("node_id,pid\n007,5\ntotal,9\n") == [("007", None, 5), ("total", None, 9)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Title\n\nnode_id,pid\nweb-1,1\nweb-2,abc\n", "hosts.csv: line 5: 'abc' is not a pid."),
        ('note,node_id,pid\n"a\nb",web-1,1\n,web-2,\n', "line 4: the pid is missing."),
        ("node_id,pid\n,12\n", "line 2: pid 12 has no node_id or ip."),
        ("node_id,pid\nweb 1,12\n", "line 2: 'web 1' is not a node id"),
        ("node_id,pid\nweb-1,0\nweb-1,-4\n", "line 2: '0' is not a pid. Also line 3: '-4'"),
        ("node_id,pid\nweb-1,2147483648\n", "is not a pid"),
        ("node_id,pid\nweb-1,42.5\n", "is not a pid"),
        ("node_id,pid\nweb-1,4.000\n", "can be read in two ways"),
        ("node_id,pid\nweb-1,1.23E+06\n", "may have been rounded"),
        ("node_id,pid\nweb-1,4,242\n", "line 2: it has 3 columns, and the header has 2."),
        ("node_id,pid\nweb-1,42,43\n", "line 2: it has 3 columns, and the header has 2."),
        ("note,node_id,pid\na, b,web-1,5\n", "line 2: it has 4 columns"),
        ('node_id,pid,note\nweb-1,1,"open\nweb-2,2,x\nweb-3,3,"y"\n', "line 2: a quote is opened"),
        ("node_id,pid,pid\nweb-1,1,2\n", "line 1: the header has 2 pid columns."),
        ("node_id,port\nweb-1,80\n", "line 1: the header 'node_id,port' has no pid column."),
        ("pid\n80\n", "has no node_id or ip column"),
        ("web-1,1,2\n", "no header says which is which"),
        ("web-0,1\nnode_id,pid\nweb-1,1\n", "line 1: 'web-0,1' looks like a target"),
        ("web-1\nweb-2:17\n", "line 1: 'web-1' is not node:pid."),
        ("web 1:12\nweb-2:17\n", "line 1: 'web 1' is not a node id"),
        ("web-1:12 web-2:17\n", "line 1: "),
        ("web-1:12,13\n", "line 1: "),
        ("web-1:1\n\x1b[2J:2\n", r"line 2: '\x1b[2J' is not"),
        ('[\n{"node_id": "a", "pid": 1},\n{"node_id": "a", "pid": true}\n]', "line 3: true is not a pid."),
        ('{"targets": [\n\n{"pid": 1}]}', "line 3: pid 1 has no node_id"),
        ('{"node_id": "a", "pid": 1}\n{"node_id": "a", "pid": }\n', "line 2: this is not valid JSON"),
        ('[{"node_id": "a", "pid": 1},\n', "the file ends in the middle of a list"),
        ('{"node_id": "a", "pid": 1, "pid": 2}', "pid is given twice"),
        ('{"node_id": "a", "pid": [1, 2]}', "pid should be a single value"),
        ('{"items": [{"node_id": "a", "pid": 1}], "next_cursor": "x"}', "one page of a longer list"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("", "it has no targets"),
        ("node_id,pid\n", "it has no targets"),
        (b"PK\x03\x04...", "a spreadsheet workbook"),
        (b"\x7fELF\x02\x01\x01\x00abcdefgh", "not a text file"),
        (b"web-1:42" + bytes(512) + b"17\n", "not a text file"),
        ("a:1\r\nb:x\r\n".encode("utf-16-be"), "line 2: 'x' is not a pid."),
    ],
)
def test_a_bad_row_is_named_by_line(content, expected):
    assert expected in refusal(content)


def test_only_the_first_problems_are_named():
    detail = refusal("node_id,pid\n" + "web-1,x\n" * 1000)
    assert detail.count("is not a pid") == 5
    assert detail.endswith("There are more.")


def test_limits(monkeypatch):
    monkeypatch.setattr(targets_file, "MAX_TARGETS", 10)
    assert len(read("".join(f"a:{pid}\n" for pid in range(1, 11)))) == 10
    assert "more than 10 targets" in refusal("".join(f"a:{pid}\n" for pid in range(1, 12)))
    assert "more than 200,000 lines" in refusal("\n" * 200_001)
    assert "line 2: it is longer than" in refusal("a:1\n" + "a" * 100_001)
    assert "larger than 32.0 MiB" in refusal(b" " * (targets_file.MAX_BYTES + 1))


def as_csv(rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("Node_Id", "note", "PID"), *rows])
    return out.getvalue()


WRITERS = [
    *(lambda rows, delimiter=delimiter: as_csv(rows, delimiter) for delimiter in ",;\t"),
    lambda rows: json.dumps([{"node_id": n, "note": note, "pid": p} for n, note, p in rows], indent=1),
    lambda rows: "\n".join(json.dumps({"node_id": n, "note": note, "pid": p}) for n, note, p in rows),
    lambda rows: "\n".join(f"{node}:{pid}" for node, _, pid in rows),
]


@seeded
@given(
    st.lists(
        st.tuples(
            st.text(string.ascii_lowercase + string.digits + ".-", max_size=8).map("w{}".format),
            st.text('ab é,;\t"\n#:', max_size=6),
            st.integers(1, 2**31 - 1),
        ),
        min_size=1,
        max_size=5,
        unique_by=lambda row: row[2],
    ),
    st.sampled_from(WRITERS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_round_trip(rows, write, encoding):
    assert read(write(rows).encode(encoding)) == [(node, None, pid) for node, _, pid in rows]


PIECES = ["node_id", "pid", "ip", "targets", "web-1", "12", "1e9", "²", *',;:\t\n "[]{}#|\\']


@settings(seeded, max_examples=300)
@given(st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_input_gives_targets_or_a_refusal(content):
    try:
        assert all(pid > 0 and (node or ip) for node, ip, pid in read(content))
    except FleetprofError as error:
        assert error.code == "invalid_request"
