import ctypes
import os
from contextlib import closing

import pytest

from fleetprof_workers.agent.kinds.memory.attach.image import C_LIBRARY, Image
from fleetprof_workers.agent.linux import elf


@pytest.fixture
def image():
    with closing(Image(os.getpid())) as own:
        yield own


@pytest.mark.parametrize("name", ["dlopen", "dlerror", "close", "memfd_create", "__errno_location"])
def test_functions_are_found_where_the_loader_finds_them(image, name):
    assert image.function(C_LIBRARY, name) == ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value


def test_so_are_the_interpreters(image):
    expected = ctypes.cast(ctypes.pythonapi.Py_AddPendingCall, ctypes.c_void_p).value
    assert image.function(image.interpreter, "Py_AddPendingCall") == expected


@pytest.mark.parametrize("name", ["no_such_function", "dlope", "environ", ""])
def test_what_is_no_function_is_not_found(image, name):
    assert image.function(C_LIBRARY, name) is None


@pytest.mark.parametrize(
    "content", [b"", b"#!/bin/sh\n", b"\x7fELF\x01" + bytes(100), b"\x7fELF\x02" + bytes(9)]
)
def test_other_files_are_refused(content):
    with pytest.raises(ValueError, match="ELF"):
        elf.segments(lambda at, size: content[at : at + size])
