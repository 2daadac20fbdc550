"""The names of the files that show a process to be Python, whatever its program is called."""

import re

# Each captures the major and the minor version.
EXECUTABLE = re.compile(r"(?:platform-)?python(?:(\d)(?:\.(\d+))?)?[tdmu]*(?:-dbg)?")
LIBRARY = re.compile(r"/libpython(\d)\.(\d+)[tdmu]*\.so")
EXTENSION = re.compile(r"\.cpython-(\d)(\d+)[tdmu]*-[\w-]+\.so")
