"""Runs luacheck on the store's Lua as Redis gets it, one script, and reports each finding in its own file."""

import re
import subprocess
import sys
from pathlib import Path

import fleetprof.store
from fleetprof.store.scripts import SOURCE

FROM_REDIS = ["ARGV", "KEYS", "redis.call", "redis.pcall", "cjson.decode", "cjson.encode", "cjson.null"]


def main() -> int:
    # The first line declares the tables `K` and `op`. luacheck checks the fields of globals only, so it is
    # told of them as globals instead.
    declaration, rest = SOURCE.split("\n", 1)
    constants = [f"K.{name}" for name in re.findall(r"\b([A-Z_]+) = ", declaration)]
    operations = re.findall(r"^function (op\.\w+)", rest, re.MULTILINE)
    options = ["--no-config", "--std=lua51", "--formatter=plain", "--max-line-length=120"]
    names = ["--read-globals", *FROM_REDIS, *constants, "--globals", *operations]
    checked = subprocess.run(
        ["luacheck", "-", *options, *names], input=f"\n{rest}", stdout=subprocess.PIPE, text=True
    )

    files = (Path(fleetprof.store.__file__).parent / "lua").glob("*.lua")
    lines_before = {SOURCE[: SOURCE.index(file.read_text())].count("\n"): file for file in files}

    def place(found: re.Match[str]) -> str:
        line = int(found[1])
        start = max(each for each in lines_before if each < line)
        return f"{lines_before[start]}:{line - start}"

    print(re.sub(r"(?:^stdin:|(?<=on )line )(\d+)", place, checked.stdout, flags=re.MULTILINE), end="")
    return checked.returncode


if __name__ == "__main__":
    sys.exit(main())
