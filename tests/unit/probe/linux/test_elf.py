"""The ELF reader, on real programs and libraries and on damaged copies of them."""

import ctypes
import mmap
import os
import re
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from fleetprof_workers.probe.linux import elf
from fleetprof_workers.probe.linux.address_space import AddressSpace
from support.compiler import compile_c, compile_library
from support.processes import read_line
from support.pythons import python_of, versions

C_LIBRARY = re.compile(r"/lib(?:c|dl)[.-]")
LIBRARY = """
    long in_data = 42, in_bss, copied = 7;
    const long in_rodata = 43;
    __thread long per_thread;
    static long hidden;
    long function(void) { return hidden++; }
    void *address_of(int index) {
        return (void *[]) {&in_data, &in_bss, (void *) &in_rodata, &copied, function}[index];
    }"""
# It uses `copied` directly, so the linker may give it its own copy.
PROGRAM = """
    #include <stdio.h>
    extern long copied;
    long own_variable = 44;
    void *address_of(int);
    int main(void) {
        for (int index = 0; index < 5; index++) printf("%p ", address_of(index));
        printf("%p %p\\n", &own_variable, main);
        copied = fflush(stdout);
        return getchar();
    }"""


@pytest.fixture
def own_memory():
    with closing(AddressSpace(os.getpid())) as memory:
        yield memory


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(LIBRARY, tmp_path_factory.mktemp("elf"))


@pytest.mark.parametrize("name", ["dlopen", "dlerror", "close", "memfd_create", "__errno_location"])
def test_functions_are_found_where_the_loader_finds_them(own_memory, name):
    expected = ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value
    assert own_memory.function_address(C_LIBRARY, name) == expected


@pytest.mark.parametrize("name", ["no_such_function", "dlope", "environ", ""])
def test_a_name_that_is_not_a_function_is_not_found(own_memory, name):
    assert own_memory.function_address(C_LIBRARY, name) is None


@pytest.mark.parametrize("flags", [("-fPIE", "-pie"), ("-fno-pie", "-no-pie")], ids=["PIE", "non-PIE"])
def test_symbols_are_found_in_an_executable_and_its_library(processes, tmp_path, library, flags):
    program = compile_c(PROGRAM, tmp_path / "program", library, "-rdynamic", *flags)
    process = processes.start([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    expected = [int(word, 16) for word in read_line(process).split()]
    # As after a package upgrade, only the memory is left.
    program.unlink()
    in_library, in_program = re.compile("/libsample"), re.compile("/program")

    with closing(AddressSpace(process.pid)) as memory:
        names = ("in_data", "in_bss", "in_rodata", "copied")
        assert expected == [
            *(memory.variable_address(in_library, name) for name in names),
            memory.function_address(in_library, "function"),
            memory.variable_address(in_program, "own_variable"),
            memory.function_address(in_program, "main"),
        ]
        for name in ("function", "hidden", "per_thread"):
            assert memory.variable_address(in_library, name) is None
        # The program only imports this one.
        assert memory.function_address(in_program, "address_of") is None


@pytest.mark.parametrize("version", versions())
def test_the_interpreters_symbols_are_found(processes, version):
    code = """import ctypes, sys
names = "_PyRuntime", "Py_AddPendingCall"
print(sys.hexversion, *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in names))
input()"""
    argv = [python_of(version), "-uc", code]
    process = processes.start(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    hexversion, runtime, function = map(int, read_line(process).split())

    with closing(AddressSpace(process.pid)) as memory:
        assert memory.variable_address(memory.interpreter, "_PyRuntime") == runtime
        assert memory.function_address(memory.interpreter, "Py_AddPendingCall") == function
        address = memory.variable_address(memory.interpreter, "Py_Version")
        found = address and int.from_bytes(memory.read(address, 8), sys.byteorder)
        assert found == (hexversion if hexversion >= 0x030B0000 else None)


def test_a_library_that_is_mapped_as_plain_data_is_ignored(own_memory, library, tmp_path):
    # Its offsets equal its addresses, so the mapping parses like a loaded library.
    path = tmp_path / "libdata.so"
    path.write_bytes(loaded_copy(library))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
        own_memory.refresh()
        assert own_memory.variable_address(re.compile("/libdata"), "in_data") is None
        assert own_memory.function_address(re.compile("/libdata"), "function") is None


def reader_of(content):
    return lambda at, size: bytes(content[at : at + size]) if at >= 0 else b""


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"#!/bin/sh\n",
        b"\x7fELF\x01" + bytes(100),
        b"\x7fELF\x02" + bytes(9),
        b"\x7fELF\x02" + b"\xff" * 99,
    ],
)
def test_other_files_are_refused(content):
    with pytest.raises(ValueError, match="ELF"):
        elf.segments(reader_of(content))


def loaded_copy(path):
    """The file as a loader would lay it out at address 0."""
    content, memory = Path(path).read_bytes(), bytearray(2**18)
    for one in elf.segments(reader_of(content)):
        memory[one.address : one.address + one.file_bytes] = content[one.offset : one.offset + one.file_bytes]
    return memory


def test_damage_to_any_field_that_is_read_gives_an_answer_or_a_value_error(library):
    memory, offsets = loaded_copy(library), set()

    def recording_read(at, size):
        offsets.update(range(at, at + size))
        return reader_of(memory)(at, size)

    address = elf.LoadedFile(recording_read, 0).symbol_address("in_data", elf.STT_OBJECT)
    assert struct.unpack_from("q", memory, address) == (42,)
    outcomes = set()
    for offset in offsets:
        for value in (0, 1, 0x80, 0xFF):
            original, memory[offset] = memory[offset], value
            try:
                outcomes.add(elf.LoadedFile(reader_of(memory), 0).symbol_address("in_data", elf.STT_OBJECT))
            except ValueError:
                outcomes.add(ValueError)
            memory[offset] = original
    assert {address, None, ValueError} <= outcomes


def test_a_hash_chain_without_an_end_is_abandoned(library):
    read = Mock(side_effect=reader_of(loaded_copy(library)))
    file = elf.LoadedFile(read, 0)
    # From here on, all memory is readable, and no chain entry has the end bit.
    read.side_effect = lambda at, size: b"\x02" * size
    assert file.symbol_address("in_data", elf.STT_OBJECT) is None
    assert read.call_count < 1000
