import json
import subprocess

import pytest

from fleetprof_workers.probe.cpython.layout import table
from fleetprof_workers.probe.cpython.line_tables import line_ranges
from support.pythons import builds, python_of

# Prints each code object's table, with the line that CPython gives each instruction.
OWN_VIEW = """
import ctypes, json, json.decoder
line_of = ctypes.pythonapi.PyCode_Addr2Line
line_of.argtypes = ctypes.py_object, ctypes.c_int
long_steps = "f(" + "a, " * 200 + "\\n" * 700 + "b)\\nx = [" + "a + 1, " * 200 + "]"
codes, found = [compile(open(json.decoder.__file__).read() + long_steps, "", "exec")], []
for code in codes:
    codes += [each for each in code.co_consts if isinstance(each, type(code))]
    lines = [max(line_of(code, at), 0) for at in range(0, len(code.co_code), 2)]
    table = code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab
    found.append([table.hex(), code.co_firstlineno, lines])
print(json.dumps(found))
"""


@pytest.mark.parametrize("version", builds(free_threaded=False))
def test_each_instruction_has_the_line_that_cpython_gives_it(version):
    codes = json.loads(subprocess.check_output([python_of(version), "-c", OWN_VIEW]))

    assert len(codes) > 10
    for data, first_line, expected in codes:
        lines = []
        for end, line in line_ranges(
            int(table()[version]["line_table_format"]), bytes.fromhex(data), first_line
        ):
            lines += [line] * (min(end, len(expected)) - len(lines))
        assert lines == expected
