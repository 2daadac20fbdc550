import json

from support.pythons import python_of


def start_zoo(processes, build, depth=5000):
    """The process, and its own view: each thread's id and frames, innermost first, by the thread's name."""
    target = processes.target("stack_zoo", depth, python=python_of(build), wait=False)
    with open(target.stdout.fileno(), closefd=False) as output:
        return target, json.loads(output.readline())


def check_locals(found, password='"hunter2"'):
    """Those of the frame of `with_locals`."""
    assert {name: found.pop(name).partition(" at 0x")[0] for name in ("big", "thing", "inner")} == {
        "big": "<int",
        "thing": "<Größe",
        "inner": "<function",
    }
    assert found == {
        "password": password,
        "rest": "()",
        "number": str(-(2**40)),
        "ratio": "0.25",
        "nothing": "None",
        "flag": "True",
        "raw": r"b'\x00a'",
        "items": '[1, "é"]',
        "pair": "(1, [2])",
        "table": '{"a": 1, 2: "b"}',
        "text": f'"{"x" * 127}…"',
        "looped": "[[[[[[…]]]]]]",
    }
