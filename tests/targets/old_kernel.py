"""Runs a command for which PIDFD_GET_INFO fails, as it does on a kernel that lacks it."""

import ctypes
import errno
import os
import platform
import struct
import sys

IOCTL = {"x86_64": 16, "aarch64": 29}[platform.machine()]
LOAD, SKIP_UNLESS, RETURN = 0x20, 0x15, 0x06
STEPS = [
    (LOAD, 0, 0, 0),
    (SKIP_UNLESS, 0, 3, IOCTL),
    # The second argument.
    (LOAD, 0, 0, 24),
    (SKIP_UNLESS, 0, 1, 0xC040FF0B),
    (RETURN, 0, 0, 0x50000 | errno.ENOTTY),
    (RETURN, 0, 0, 0x7FFF0000),
]
NO_NEW_PRIVS, SECCOMP, FILTER = 38, 22, 2

steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(SECCOMP, FILTER, struct.pack("HP", len(STEPS), ctypes.addressof(steps)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
